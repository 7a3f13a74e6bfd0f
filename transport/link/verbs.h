/* The link of an RDMA lane: one completion queue, and three reliable queue pairs. Small frames, bulk frames
 * and writes each have their own, so that none waits behind another kind. */
#ifndef ARX_TRANSPORT_LINK_VERBS_H
#define ARX_TRANSPORT_LINK_VERBS_H

#include "transport/link/internal.h"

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
  struct ibv_cq *cq;
  arx_send_queue queues[ARX_QUEUES];
  arx_memory *scratch; /* the heads, and the two ends of the test write */
  char *test_source, *test_target;
  struct ibv_mr *test_mr;
  bool test_sent, test_seen, flushed;
  bool refused;                       /* it broke on a write into withdrawn memory */
  uint64_t finished_before, moved_at; /* as of the last arx_verbs_watch */
  struct {
    uint64_t count, bytes, time;
  } stripes; /* decaying sums */
  uint32_t psn;
  arx_verbs_end far;
  struct ibv_pd *retired_pd; /* these three: once the lane has closed */
  uint64_t destroy_at;
  struct arx_queue_pairs *next_retired;
} arx_queue_pairs;

/* ---- Set-up (verbs_setup.c). On failure the lane's close frees what was made. ---- */

/* Makes the queue pairs on lane->port. */
arx_status arx_verbs_open_lane(arx_lane *lane, arx_error *error);

/* Connects them from lane->address to lane->peer_address, with lane->mtu. */
arx_status arx_verbs_connect(arx_lane *lane, const arx_verbs_end *far, arx_error *error);

/* Stops all access to memory, and puts the queue pairs on the list of retired ones. */
void arx_verbs_retire(arx_lane *lane);

/* Destroys those that are due by `now`. */
void arx_verbs_destroy_retired(arx_links *links, uint64_t now);

/* ---- Traffic (verbs.c) ---- */

/* Posts the receives that writes with immediate data consume. */
void arx_verbs_expect_writes(arx_lane *lane);

/* Writes one packet of the full MTU to the far end. The lane is up when both ends' have arrived. */
void arx_verbs_send_test(arx_lane *lane);

/* Fails a lane whose requests neither complete nor fail. A device or a completion queue that has died says
 * so only in an asynchronous event, and the lane's socket may outlive it. */
void arx_verbs_watch(arx_lane *lane);

#endif
