/* Queue pairs and completion queues, as their own process sees them.
 *
 * A completion stays in the slot of its request until it is polled, so a completion queue is only a list of
 * queue pairs. As verbs allows, it keeps no order between them. */
#ifndef ARX_TESTS_RIG_WIRE_QUEUES_H
#define ARX_TESTS_RIG_WIRE_QUEUES_H

#include "tests/rig/wire/devices.h"

/* See shuffle.h. */
typedef struct landing_order {
  uint64_t seed; /* 0 if the request is not shuffled */
  uint32_t unit, pieces, landed;
} landing_order;

typedef struct work {
  struct ibv_send_wr wr;
  struct ibv_sge sge[SGES];
  uint32_t bytes;
  enum ibv_wc_status status;
  bool reported; /* whether it makes a completion */
  landing_order order;
  char data[INLINE_BYTES];
} work;

/* A queue pair's send or receive side, as a member of a completion queue. */
typedef struct source {
  struct queue *queue;
  struct source *next;
} source;

typedef struct completion_queue {
  struct ibv_cq ibv;
  pthread_spinlock_t lock;
  source *sources;
  bool overflowed;
} completion_queue;

typedef struct queue {
  struct ibv_qp ibv;
  struct ibv_qp_init_attr init;
  endpoint *own;
  work *ring;
  source sends, receives;

  /* Set on the way to RTS, which publishes them to the NIC. */
  uint32_t first_psn;
  uint64_t retry_ns, rnr_retry_ns; /* how long to wait for an answer, and for a receive */

  /* The poller's. */
  _Atomic unsigned sends_polled, receives_polled;
  unsigned reports_polled;
  bool fenced;

  alignas(CACHE_LINE) _Atomic unsigned posted; /* by post_send, for the NIC */

  /* The NIC's. `executed` publishes a request's status to the poller. */
  alignas(CACHE_LINE) _Atomic unsigned executed, reports;
  alignas(CACHE_LINE) uint32_t moved; /* bytes of the oldest request */
  uint64_t handed_at;                 /* when it went into the peer's inbox; 0 if it is not there */
  bool returned;                      /* from there, so it is paced already */
  uint64_t unanswered_since, unready_since, peer_checked_at;
  bool peer_is_gone;
} queue;

static inline queue *queue_of(struct ibv_qp *qp) { return (queue *)qp; }
static inline work *work_at(const queue *q, unsigned count) {
  return &q->ring[count & (q->init.cap.max_send_wr - 1)];
}

static inline void start_afresh(queue *q) {
  q->moved = 0;
  q->handed_at = q->unanswered_since = q->unready_since = 0;
  q->returned = false;
}

static inline bool is_send(enum ibv_wr_opcode op) { return op == IBV_WR_SEND || op == IBV_WR_SEND_WITH_IMM; }

static inline bool is_write(enum ibv_wr_opcode op) {
  return op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static inline bool has_immediate(enum ibv_wr_opcode op) {
  return op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_RDMA_WRITE_WITH_IMM;
}

int queue_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int queue_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int queue_poll(struct ibv_cq *cq, int limit, struct ibv_wc *completions);

#endif
