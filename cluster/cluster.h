/* How the processes of one command, on several boxes, find each other and talk. Those processes are the
 * command's "members". The doctor, the launcher (`arx run --boxes`) and the benchmark use this code. */
#ifndef ARX_CLUSTER_CLUSTER_H
#define ARX_CLUSTER_CLUSTER_H

#include "base/clock.h"
#include "topology/cabling.h"
#include "transport/datagram.h"

/* ---- Membership (members.c) ----
 * The processes that run the same command, such as all doctors, share the job's fabric, so ranks and relays
 * forward the members' messages. There is no coordinator, and members may come and go. */

typedef enum cluster_service { CLUSTER_DOCTORS = 1, CLUSTER_LAUNCHERS } cluster_service;

#define CLUSTER_REFRESH_EVERY (20 * ARX_MS)
#define CLUSTER_REPEAT_EVERY (250 * ARX_MS) /* messages can be lost, so members repeat their state */

/* In every release of arx, each message and each TCP greeting starts with this struct, so that any
 * two releases can report that they differ. */
typedef struct cluster_sender {
  char version[32], name[64];
} cluster_sender;

enum { CLUSTER_MESSAGE_BYTES = ARX_DATAGRAM_BYTES - sizeof(cluster_sender) };

cluster_sender cluster_this_sender(void);

/* Fails if the sender runs another version of arx. The error names both boxes and both versions. */
arx_status cluster_check_version(cluster_sender *sender, arx_error *error);

/* Takes a box-wide lock by name. Returns a socket whose closing frees the lock, or -1 if the lock is held. */
int cluster_claim(const char *name);

/* What this member knows of the fabric. `new_lane_at` is when `cabling` last gained a lane. */
typedef struct cluster_view {
  cluster_service service;
  arx_cabling *cabling;
  uint64_t refreshed_at, new_lane_at;
  bool met_other_version; /* ARX_EVENT_PEER_HAS_OTHER_RELEASE has been emitted */
  arx_map map;
} cluster_view;

/* Starts the fabric and joins the service, whose datagrams only this command's members get. Sets ARX_LINGER_S
 * to 0, so the process does not delay its exit to relay for others. Pass a zeroed `view` and `cabling`. */
arx_status cluster_join(cluster_view *view, cluster_service service, arx_cabling *cabling, arx_error *error);

/* Reads the fabric's map (topology/map.h) again, and adds it to the cabling. */
void cluster_refresh(cluster_view *view);

/* Whether no lane has come up lately, so that the cabling is probably complete. */
bool cluster_is_settled(const cluster_view *view);

/* Whether the map's node runs this command, can be reached, and is not about to exit. */
bool cluster_is_member(const cluster_view *view, int node);

void cluster_send(const cluster_view *view, uint64_t to, const void *message, size_t bytes);

/* Takes the next message of exactly `bytes`, and returns its sender's index in the map, or ARX_NO_NODE.
 * Messages of another version are dropped, and the first of them emits ARX_EVENT_PEER_HAS_OTHER_RELEASE. */
int cluster_receive(cluster_view *view, void *message, size_t bytes);

/* ---- Non-blocking TCP, and probes of whether one box reaches another over TCP (tcp.c) ---- */

typedef enum cluster_outcome { CLUSTER_PENDING, CLUSTER_DONE, CLUSTER_BROKEN } cluster_outcome;

/* Both return a socket, or -1 with errno set. A port of 0 in `at` is replaced by the kernel's choice. */
int cluster_listen(arx_endpoint *at);
int cluster_dial(const arx_endpoint *to);

/* Closes the socket unless it is -1, sets it to -1, and keeps errno. */
void cluster_close(int *fd);

/* These write and read a message that fits one TCP segment, and so arrives whole or not at all. After
 * CLUSTER_BROKEN, errno gives the cause, which is ECONNRESET if the far end has closed. */
cluster_outcome cluster_write(int fd, const void *message, size_t bytes);
cluster_outcome cluster_read(int fd, void *message, size_t bytes);

/* Makes the connection fail once the far box is silent for `seconds`. A frozen process is not silent, since
 * its kernel still answers. */
void cluster_limit_silence(int fd, int seconds);

/* A probe's result: `tried` is set once it has finished, and `error` is 0 or an errno. It crosses the
 * wire. */
typedef struct cluster_reach {
  uint16_t tried, error;
} cluster_reach;

/* One attempt to connect. Start with a zeroed one. */
typedef struct cluster_probe {
  uint64_t began;
  int socket;
  cluster_reach reach;
} cluster_probe;

/* Advances the probe without blocking; call it until `reach.tried` is set. Once connected, the probe sends
 * `greeting`, which tells the far end who has reached it. With a NULL `greeting`, the far end need not call
 * accept. Such a probe fails if this box has the address `far` too, since it would reach only itself. */
void cluster_probe_advance(cluster_probe *probe, const arx_endpoint *far, const void *greeting, size_t bytes);
void cluster_probe_reset(cluster_probe *probe);

static inline bool cluster_is_reached(cluster_reach reach) { return reach.tried && !reach.error; }
const char *cluster_why_unreached(cluster_reach reach);

/* ---- The variables that tell PyTorch, Gloo, vLLM and SGLang where to meet (variables.c) ----
 * An error names a variable and its problem and, after a semicolon, the fix. It never repeats the value. */

/* Whether a host name or an address is this box's. */
bool cluster_is_this_box(const char *host);

/* An IPv4 address of this box at which a variable makes a framework listen. */
typedef struct cluster_named_address {
  const char *variable;
  struct in_addr address;
  bool for_all; /* every box connects to it; otherwise only connections with the head use it */
} cluster_named_address;

enum { CLUSTER_MAX_NAMED = 4, CLUSTER_MASTER_PORT = 29500 /* PyTorch's usual one */ };

typedef struct cluster_named_addresses {
  int count;
  cluster_named_address list[CLUSTER_MAX_NAMED];
} cluster_named_addresses;

/* Reads GLOO_SOCKET_IFNAME, VLLM_HOST_IP and SGLANG_HOST_IP. Fails if one names what this box lacks. */
arx_status cluster_read_named_addresses(cluster_named_addresses *named, arx_error *error);

/* Advances a probe of MASTER_ADDR. A host that refuses the connection counts as reached, since the framework
 * may not listen yet. Returns CLUSTER_BROKEN with `error` set if the host is not reached. */
cluster_outcome cluster_probe_master(cluster_probe *probe, const char *host, int port, arx_error *error);

/* ---- The star: a TCP connection from each member to the head, which needs no fabric (star.c) ----
 * One member is the head. Each other member dials it and sends a greeting. Once all have, the head sends each
 * a "welcome": one message, whose contents the caller defines. */

enum { CLUSTER_MAX_MEMBERS = 16, CLUSTER_MAX_CALLERS = 256, CLUSTER_NOBODY = -1 };

/* The first bytes on a connection. It crosses the wire. */
typedef struct cluster_greeting {
  cluster_sender sender;
  uint64_t magic, key;     /* a constant that marks a greeting, and the `key` of the sender's star */
  uint16_t from, to, size; /* the sender's and receiver's indexes, and the number of members */
  uint16_t joins;          /* 1 to join the star; 0 if the sender only probes the dialled address */
} cluster_greeting;

typedef struct cluster_listener {
  arx_endpoint at;
  int fd;
  size_t accepted;                  /* connections so far */
  int callers[CLUSTER_MAX_CALLERS]; /* a ring of the latest connections; -1 once one has greeted or left */
} cluster_listener;

/* Returns a connection whose greeting has arrived, which the caller must close; or -1 if there is none. */
int cluster_accept(cluster_listener *listener, cluster_greeting *greeting);

typedef struct cluster_star {
  int size, self, head;
  uint64_t key;                     /* the same on all members; it identifies the star */
  bool joined;                      /* this member has greeted the head, which may welcome it at any time */
  int sockets[CLUSTER_MAX_MEMBERS]; /* by peer: on the head, one to each member; elsewhere, one to the head */
} cluster_star;

cluster_star cluster_star_new(int size, int self, int head, uint64_t key);
void cluster_star_close(cluster_star *star);
cluster_greeting cluster_star_greeting(const cluster_star *star, int to, bool joins);

/* On the head: the first member that has no connection, or CLUSTER_NOBODY. */
int cluster_star_missing(const cluster_star *star);

/* On a member other than the head: takes the next step of joining, without blocking. Returns CLUSTER_DONE
 * once the welcome has come. After CLUSTER_BROKEN, the next call dials again. */
cluster_outcome cluster_star_join(cluster_star *star, const arx_endpoint *head, void *welcome, size_t bytes);

/* Sends a short message from the head to all other members, or from another member to the head. */
void cluster_star_send(const cluster_star *star, const void *message, size_t bytes);

/* An in-place all-gather of `bytes` from each member. Blocks until `deadline` at most. Returns CLUSTER_NOBODY
 * on success, and otherwise the member that was lost, with errno set. */
int cluster_star_gather(const cluster_star *star, void *all, size_t bytes, uint64_t deadline);

/* ---- The bandwidth test between two processes, from host memory to host memory (bandwidth.c) ---- */

/* A fast lane's test takes CLUSTER_TEST_WINDOWS times `window`: one for latency, and three bursts a round. */
enum { CLUSTER_ALL_LANES = -1, CLUSTER_TEST_ROUNDS = 2, CLUSTER_TEST_WINDOWS = 1 + 3 * CLUSTER_TEST_ROUNDS };

typedef struct cluster_test {
  int lane_id;     /* this node's id for the lane, or CLUSTER_ALL_LANES */
  uint64_t window; /* how long each burst lasts */
  uint64_t deadline;
  const char *(*poll)(void *context); /* called about every millisecond; returns NULL, or a reason to abort */
  void *context;
} cluster_test;

/* Runs the test. Each end passes its own flow from arx_listen with ARX_FLOW_BATCH_CTS, which this call
 * closes, and the handle that arx_listen gave the other end. The end that leads the test passes `figures`,
 * and the other passes NULL. one_way_gbps[0] is the rate at which the leader sends. Not reentrant. */
arx_status cluster_test_run(const cluster_test *test, arx_flow *listener, const void *peer_handle,
                            arx_lane_figures *figures, arx_error *error);

#endif
