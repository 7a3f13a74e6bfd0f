/* What the link layer's files share. */
#ifndef ARX_TRANSPORT_LINK_INTERNAL_H
#define ARX_TRANSPORT_LINK_INTERNAL_H

#include "transport/link/link.h"

extern const arx_link_ops arx_stream_ops, arx_verbs_ops, arx_mixed_ops;

/* ---- memory.c ---- */

/* A buffer of the fabric's own, which counts against ARX_PINNED_LIMIT once it is attached. */
arx_memory *arx_memory_allocate(arx_links *links, size_t bytes);
void arx_memory_detach_all(const arx_lane *lane);

/* ---- socket.c ---- */

/* Room in the send buffer that is reserved for gossip and control messages. Small frames and datagrams leave
 * this much free, and bulk frames twice as much. */
enum { ARX_CONTROL_ROOM = 64 << 10 };

/* Takes over `fd`. On failure the caller must still close it. */
bool arx_socket_open(arx_socket *socket, const arx_host *host, int fd);
void arx_socket_close(arx_socket *socket);

/* Bytes that arx_socket_send is sure to take. */
size_t arx_socket_room(const arx_socket *socket);
static inline bool arx_socket_backlog(const arx_socket *socket) {
  return socket->out_end > socket->out_start;
}

/* Sends or queues the message made of two parts. Without room it drops the message whole. */
void arx_socket_send(arx_socket *socket, arx_message_type type, uint16_t credits, struct iovec head,
                     struct iovec body);
void arx_socket_flush(arx_socket *socket);

/* Reads what has arrived into the socket's buffer. Returns whether there was anything. */
bool arx_socket_fill(arx_socket *socket);

/* Returns the next whole message, or NULL. Its bytes are unaligned, and valid until the next arx_socket_fill.
 * A message longer than `limit` fails the socket. */
const char *arx_socket_next(arx_socket *socket, size_t limit, arx_envelope *envelope);

/* ---- lane.c ---- */

static inline uint32_t arx_slot_bytes(arx_queue queue) {
  return queue == ARX_BULK ? ARX_BULK_BYTES : ARX_SMALL_BYTES;
}

/* Fails the lane if its socket has failed, and watches for room if there is a backlog. Call it after any use
 * of the socket. */
void arx_lane_check_socket(arx_lane *lane);

void arx_lane_passed_test(arx_lane *lane);
void arx_lane_set_stalled(arx_lane *lane, bool stalled);

/* ---- The link of an RDMA lane: one completion queue, and three reliable queue pairs. Small frames, bulk
 * frames and writes each have their own, so that none waits behind another kind. ---- */

/* The requests that may be in flight on each queue. Bulk frames get few, so that flows take turns in software
 * and not in the hardware's queue, and credits stay free for frames with many hops to go. */
enum { ARX_SMALL_SENDS = 40, ARX_BULK_SENDS = 8, ARX_WRITE_SENDS = 128 };
enum { ARX_SLOT_RECEIVES = 64, ARX_WRITE_RECEIVES = 256, ARX_TEST_BYTES = 4096 };

typedef struct arx_send_queue {
  struct ibv_qp *qp;
  uint32_t depth, inline_bytes;
  uint64_t posted, finished;
  uint64_t started_at; /* when the oldest request was posted, or the one before it finished */
  char *heads;         /* ARX_SMALL_BYTES for each request; writes have none */
  struct {
    arx_cookie cookie;
    uint32_t bytes;
    bool is_stripe, is_long;
  } in_flight[ARX_WRITE_SENDS];
} arx_send_queue;

typedef struct arx_queue_pairs {
  struct ibv_context *device;
  struct ibv_cq *cq;
  arx_send_queue queues[ARX_QUEUES];
  arx_memory *scratch; /* the heads, and the two ends of the test write */
  char *test_source, *test_target;
  struct ibv_mr *test_mr;
  bool test_sent, test_seen, flushed; /* `flushed`: see drain in verbs.c */
  bool hit_withdrawn;                 /* a write into deregistered memory broke the queue pair */
  uint64_t finished_before, moved_at; /* for arx_verbs_watch: requests finished, and when that last rose */
  struct {
    uint64_t count, bytes, time;
  } stripes; /* decaying sums, from which the lane's ns_per_mib is worked out */
  uint32_t psn;
  arx_verbs_end far;
  struct ibv_pd *retired_pd; /* this field and the next two are set once the lane has closed */
  uint64_t destroy_at;
  struct arx_queue_pairs *next_retired;
} arx_queue_pairs;

/* ---- Set-up (verbs_setup.c). On failure the lane's close frees what was made. ---- */

/* Makes the queue pairs on lane->port. */
arx_status arx_verbs_open_lane(arx_lane *lane, arx_error *error);

/* Connects the queue pairs from lane->address to lane->peer_address, with lane->mtu. */
arx_status arx_verbs_connect(arx_lane *lane, const arx_verbs_end *far, arx_error *error);

/* Stops all access to memory, and puts the queue pairs on the list of retired ones. */
void arx_verbs_retire(arx_lane *lane);

/* Destroys the retired queue pairs that are due by `now`. */
void arx_verbs_destroy_retired(arx_links *links, uint64_t now);

/* ---- Traffic (verbs.c) ---- */

/* Posts the receives that writes with immediate data consume. */
void arx_verbs_expect_writes(arx_lane *lane);

/* Writes ARX_TEST_BYTES, so at least one packet of the full MTU, to the far end. The lane is up once the test
 * writes of both ends have arrived. */
void arx_verbs_send_test(arx_lane *lane);

/* Fails a lane whose requests neither complete nor fail. A device or a completion queue that has died says
 * so only in an asynchronous event, and the lane's socket may outlive it. */
void arx_verbs_watch(arx_lane *lane);

#endif
