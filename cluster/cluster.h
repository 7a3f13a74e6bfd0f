/* How the processes of one command, on several boxes, find each other and talk. The doctor, the launcher and
 * the benchmark share it. */
#ifndef ARX_CLUSTER_CLUSTER_H
#define ARX_CLUSTER_CLUSTER_H

#include "base/clock.h"
#include "topology/cabling.h"
#include "transport/datagram.h"

/* ---- Membership (members.c) ----
 * The processes that run the same command, such as all doctors, share the job's fabric, so ranks and
 * `arx relay` pass their messages on. There is no coordinator, and members may come and go. */

typedef enum cluster_service { CLUSTER_DOCTORS = 1, CLUSTER_LAUNCHERS } cluster_service;

#define CLUSTER_REFRESH_EVERY (20 * ARX_MS)
#define CLUSTER_REPEAT_EVERY (250 * ARX_MS) /* messages can be lost, so members repeat their state */

/* In every release, each message and each TCP greeting begins with this. */
typedef struct cluster_sender {
  char version[32], name[64];
} cluster_sender;

enum { CLUSTER_MESSAGE_BYTES = ARX_DATAGRAM_BYTES - sizeof(cluster_sender) };

cluster_sender cluster_this_sender(void);

/* Fails for any other version of arx, and names both boxes and both versions. */
arx_status cluster_check_version(cluster_sender *sender, arx_error *error);

/* A named lock among this box's processes, held until the returned socket is closed. -1 if it is taken. */
int cluster_claim(const char *name);

typedef struct cluster_view {
  cluster_service service;
  arx_cabling *cabling;
  uint64_t refreshed_at, new_lane_at;
  bool met_other_version;
  arx_map map;
} cluster_view;

/* Starts the fabric, which will not stay as a relay at exit. `view` and `cabling` begin all zero. */
arx_status cluster_join(cluster_view *view, cluster_service service, arx_cabling *cabling, arx_error *error);

/* Reads the map again, and adds it to the cabling. */
void cluster_refresh(cluster_view *view);

/* Whether no lane has come up lately, so that the cabling is probably complete. */
bool cluster_is_settled(const cluster_view *view);

/* Whether the map's node runs this command, can be reached, and is not about to exit. */
bool cluster_is_member(const cluster_view *view, int node);

void cluster_send(const cluster_view *view, uint64_t to, const void *message, size_t bytes);

/* Takes the next message of exactly `bytes`, and returns its sender's node in the map; or ARX_NO_NODE.
 * Messages of another version are dropped, and the first of them emits ARX_EVENT_PEER_HAS_OTHER_RELEASE. */
int cluster_receive(cluster_view *view, void *message, size_t bytes);

/* ---- Non-blocking TCP, and the probe of whether one box reaches another by it (tcp.c) ---- */

typedef enum cluster_outcome { CLUSTER_PENDING, CLUSTER_DONE, CLUSTER_BROKEN } cluster_outcome;

/* These return a socket, or -1 with errno. A port of 0 in `at` becomes the one that the kernel picks. */
int cluster_listen(arx_endpoint *at);
int cluster_dial(const arx_endpoint *to);

/* Closes the socket unless it is -1, sets it to -1, and keeps errno. */
void cluster_close(int *fd);

/* For a message that fits one TCP segment, and so comes whole or not at all. After CLUSTER_BROKEN, errno says
 * why, and is ECONNRESET if the far end has closed. */
cluster_outcome cluster_write(int fd, const void *message, size_t bytes);
cluster_outcome cluster_read(int fd, void *message, size_t bytes);

/* Breaks the connection once the far box has been silent so long. Its kernel answers for a frozen process. */
void cluster_limit_silence(int fd, int seconds);

/* The result of a probe: whether there is one yet, and its errno. It crosses the wire. */
typedef struct cluster_reach {
  uint16_t tried, error;
} cluster_reach;

/* One attempt to connect. It begins all zero. */
typedef struct cluster_probe {
  uint64_t began;
  int socket;
  cluster_reach reach;
} cluster_probe;

/* Call it until `reach.tried` is set. Once connected it sends `greeting`, which tells the far end who has
 * reached it. With no greeting the far end need not accept, and an address that is also this box's fails. */
void cluster_probe_advance(cluster_probe *probe, const arx_endpoint *far, const void *greeting, size_t bytes);
void cluster_probe_reset(cluster_probe *probe);

static inline bool cluster_is_reached(cluster_reach reach) { return reach.tried && !reach.error; }
const char *cluster_why_unreached(cluster_reach reach);

/* ---- The star: a TCP connection from each member to the head, which needs no fabric (star.c) ----
 * Each member dials the head and sends a greeting. Once all have, the head sends them one welcome. */

enum { CLUSTER_MAX_MEMBERS = 16, CLUSTER_MAX_CALLERS = 256, CLUSTER_NOBODY = -1 };

/* The first bytes on a connection. It crosses the wire. */
typedef struct cluster_greeting {
  cluster_sender sender;
  uint64_t magic, key;
  uint16_t from, to, size; /* two members' indexes, and the number of members */
  uint16_t joins;          /* 0 if the sender only probes the address that it has dialled */
} cluster_greeting;

typedef struct cluster_listener {
  arx_endpoint at;
  int fd;
  size_t accepted;                  /* connections so far */
  int callers[CLUSTER_MAX_CALLERS]; /* a ring of the latest, or -1 for one that has greeted or left */
} cluster_listener;

/* Returns a connection whose greeting has come, or -1. The caller owns it. */
int cluster_accept(cluster_listener *listener, cluster_greeting *greeting);

typedef struct cluster_star {
  int size, self, head;
  uint64_t key;                     /* equal on all members */
  bool joined;                      /* this member has greeted the head, which may welcome it at any time */
  int sockets[CLUSTER_MAX_MEMBERS]; /* on the head, to each other member; on those, to the head; or -1 */
} cluster_star;

cluster_star cluster_star_new(int size, int self, int head, uint64_t key);
void cluster_star_close(cluster_star *star);
cluster_greeting cluster_star_greeting(const cluster_star *star, int to, bool joins);

/* On the head: the first member that has no connection, or CLUSTER_NOBODY. */
int cluster_star_missing(const cluster_star *star);

/* On the others: takes the next step without blocking, and is done once the welcome has come. After
 * CLUSTER_BROKEN, the next call dials again. */
cluster_outcome cluster_star_join(cluster_star *star, const arx_endpoint *head, void *welcome, size_t bytes);

/* A short message from the head to all others, or from another member to the head. */
void cluster_star_send(const cluster_star *star, const void *message, size_t bytes);

/* An all-gather of `bytes` from each member, whose own part is in place. It blocks until `deadline` at most.
 * Returns the member that was lost, with errno; or CLUSTER_NOBODY. */
int cluster_star_gather(const cluster_star *star, void *all, size_t bytes, uint64_t deadline);

/* ---- The bandwidth test between two processes, from host memory to host memory (bandwidth.c) ---- */

/* A test of a fast lane takes CLUSTER_TEST_WINDOWS times its `window`. */
enum { CLUSTER_ALL_LANES = -1, CLUSTER_TEST_ROUNDS = 2, CLUSTER_TEST_WINDOWS = 1 + 3 * CLUSTER_TEST_ROUNDS };

typedef struct cluster_test {
  int lane_id;     /* at this node; or CLUSTER_ALL_LANES */
  uint64_t window; /* how long each burst lasts */
  uint64_t deadline;
  const char *(*poll)(void *context); /* called about every millisecond; returns NULL, or a reason to abort */
  void *context;
} cluster_test;

/* Both ends call it, each with its own flow from arx_listen (ARX_FLOW_BATCH_CTS), which it closes, and the
 * other's handle. The end that passes `figures` leads, and sends for one_way_gbps[0]. Not reentrant. */
arx_status cluster_test_run(const cluster_test *test, arx_flow *listener, const void *peer_handle,
                            arx_lane_figures *figures, arx_error *error);

#endif
