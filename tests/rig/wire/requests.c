/* The fast-path verbs. One thread at a time may post to each side of a queue pair. */
#include "tests/rig/wire/faults.h"
#include "tests/rig/wire/nic.h"
#include "tests/rig/wire/queues.h"
#include "tests/rig/wire/visit.h"

static int post_one_send(queue *q, const struct ibv_send_wr *wr) {
  if (q->own->state < IBV_QPS_RTS) return misuse(EINVAL, "a send was posted before RTS");
  if (wr->num_sge > SGES || wr->opcode > IBV_WR_RDMA_READ) return EINVAL;
  if (q->posted - q->sends_polled == q->init.cap.max_send_wr)
    return misuse(ENOMEM, "a send queue overflowed");
  work *w = work_at(q, q->posted);
  w->wr = *wr;
  w->bytes = 0;
  w->order = (landing_order){.seed = is_write(wr->opcode) ? shuffle_seed : 0};
  for (int i = 0; i < wr->num_sge; i++) {
    struct ibv_sge piece = w->sge[i] = wr->sg_list[i];
    if (wr->send_flags & IBV_SEND_INLINE && piece.length) {
      if (w->bytes + piece.length > q->init.cap.max_inline_data)
        return misuse(EINVAL, "too much inline data");
      w->sge[i].addr = (uintptr_t)memcpy(w->data + w->bytes, (void *)piece.addr, piece.length);
    }
    w->bytes += piece.length;
  }
  q->posted++;
  return 0;
}

int queue_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
  int error = 0;
  for (; wr && !error; wr = wr->next)
    if ((error = post_one_send(queue_of(qp), wr))) *bad = wr;
  nic_wake(queue_of(qp));
  return error;
}

static int post_one_receive(queue *q, const struct ibv_recv_wr *wr) {
  endpoint *own = q->own;
  if (own->state == IBV_QPS_RESET) return misuse(EINVAL, "a receive was posted before INIT");
  if (wr->num_sge > 1) return EINVAL;
  if (own->posted - q->receives_polled > own->mask) return misuse(ENOMEM, "a receive queue overflowed");
  own->receives[own->posted & own->mask] =
      (receive){wr->wr_id, wr->num_sge ? *wr->sg_list : (struct ibv_sge){0}};
  own->posted++;
  return 0;
}

int queue_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
  int error = 0;
  for (; wr && !error; wr = wr->next)
    if ((error = post_one_receive(queue_of(qp), wr))) *bad = wr;
  return error;
}

/* A failed completion has only the fields that ibv_poll_cq(3) promises; the rest are made useless. */
static struct ibv_wc failure(const queue *q, uint64_t id, enum ibv_wc_status status) {
  return (struct ibv_wc){.wr_id = id, .status = status, .qp_num = q->ibv.qp_num, .opcode = IBV_WC_BIND_MW};
}

static bool poll_send(queue *q, struct ibv_wc *wc) {
  for (unsigned next = q->sends_polled; next != q->executed;) {
    const work *w = work_at(q, next++);
    bool reported = w->reported;
    if (reported && w->status) {
      *wc = failure(q, w->wr.wr_id, w->status);
    } else if (reported) {
      enum ibv_wc_opcode one_sided = w->wr.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
      *wc = (struct ibv_wc){.wr_id = w->wr.wr_id,
                            .opcode = is_send(w->wr.opcode) ? IBV_WC_SEND : one_sided,
                            .byte_len = w->bytes,
                            .qp_num = q->ibv.qp_num};
    }
    q->reports_polled += reported;
    atomic_store_explicit(&q->sends_polled, next, memory_order_release); /* frees the slot for post_send */
    if (reported) return true;
  }
  return false;
}

/* Takes the oldest receive from a queue pair in error, unless a last visitor has just filled it. */
static bool flush_receive(queue *q, unsigned next) {
  if (!q->fenced) visit_fence(q->own);
  q->fenced = true;
  return atomic_compare_exchange_strong(&q->own->filled, &next, next + 1);
}

static bool poll_receive(queue *q, struct ibv_wc *wc) {
  endpoint *own = q->own;
  unsigned next = q->receives_polled;
  bool waiting = next == own->filled;
  if (waiting && (own->state != IBV_QPS_ERR || next == own->posted)) return false;
  const receive *r = &own->receives[next & own->mask];
  if (waiting && flush_receive(q, next))
    *wc = failure(q, r->id, IBV_WC_WR_FLUSH_ERR);
  else
    *wc = (struct ibv_wc){.wr_id = r->id,
                          .opcode = is_send(r->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                          .byte_len = r->bytes,
                          .imm_data = r->immediate,
                          .qp_num = q->ibv.qp_num,
                          .wc_flags = has_immediate(r->opcode) ? IBV_WC_WITH_IMM : 0};
  atomic_store_explicit(&q->receives_polled, next + 1,
                        memory_order_release); /* frees the slot for post_recv */
  return true;
}

static bool is_send_side(const source *s) { return s == &s->queue->sends; }

static bool has_news(const completion_queue *cq) {
  for (const source *s = cq->sources; s; s = s->next) {
    const queue *q = s->queue;
    if (is_send_side(s) ? q->executed != q->sends_polled
                        : q->own->filled != q->receives_polled || q->own->state == IBV_QPS_ERR)
      return true;
  }
  return false;
}

static unsigned backlog(const completion_queue *cq) {
  unsigned count = 0;
  for (const source *s = cq->sources; s; s = s->next) {
    const queue *q = s->queue;
    count += is_send_side(s) ? q->reports - q->reports_polled : q->own->filled - q->receives_polled;
  }
  return count;
}

/* One completion from each source in turn, so that a busy one starves no other. */
static int drain(completion_queue *cq, int limit, struct ibv_wc *wc) {
  if (!cq->overflowed && backlog(cq) > (unsigned)cq->ibv.cqe) {
    misuse(EOVERFLOW, "a completion queue overflowed");
    cq->overflowed = true;
  }
  if (cq->overflowed) return -EOVERFLOW;
  int count = 0;
  for (int before = -1; count != before;) {
    before = count;
    for (source *s = cq->sources; s && count < limit; s = s->next)
      count += (is_send_side(s) ? poll_send : poll_receive)(s->queue, wc + count);
  }
  return count;
}

int queue_poll(struct ibv_cq *handle, int limit, struct ibv_wc *completions) {
  completion_queue *cq = (completion_queue *)handle;
  pthread_spin_lock(&cq->lock);
  int count = has_news(cq) ? drain(cq, limit, completions) : 0;
  pthread_spin_unlock(&cq->lock);
  return count;
}
