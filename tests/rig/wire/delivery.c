#include "tests/rig/wire/delivery.h"

#include "base/clock.h"
#include "tests/rig/wire/pacing.h"
#include "tests/rig/wire/regions.h"
#include "tests/rig/wire/visit.h"

static progress retire(queue *q, work *w, enum ibv_wc_status status) {
  if (status) q->own->state = IBV_QPS_ERR;
  w->status = status;
  w->reported = status || q->init.sq_sig_all || w->wr.send_flags & IBV_SEND_SIGNALED;
  q->moved = 0;
  q->unanswered_since = q->unready_since = 0;
  atomic_store_explicit(&q->reports, q->reports + w->reported, memory_order_relaxed);
  q->executed++;
  return MOVED;
}

/* A request that the responder refuses breaks both ends. */
static progress reject(queue *q, work *w, endpoint *peer, enum ibv_wc_status status) {
  peer->state = IBV_QPS_ERR;
  return retire(q, w, status);
}

static progress retry(queue *q, work *w, uint64_t now) {
  if (!q->unanswered_since) q->unanswered_since = now;
  return now - q->unanswered_since < q->retry_ns ? BLOCKED : retire(q, w, IBV_WC_RETRY_EXC_ERR);
}

static progress await_receive(queue *q, work *w, uint64_t now) {
  if (!q->unready_since) q->unready_since = now;
  return now - q->unready_since < q->rnr_retry_ns ? BLOCKED : retire(q, w, IBV_WC_RNR_RETRY_EXC_ERR);
}

static uint32_t mtu_bytes(int mtu) { return 128U << mtu; }
static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

static bool is_listening(const queue *q, const endpoint *peer) {
  int state = peer->state;
  return peer->number == q->own->path.peer && (state == IBV_QPS_RTR || state == IBV_QPS_RTS);
}

static bool is_connected_back(const queue *q, const endpoint *peer) {
  enum { PSN_MASK = 0xffffff };
  const path *out = &q->own->path, *back = &peer->path;
  return back->peer == q->ibv.qp_num && back->gid_type == out->gid_type &&
         !((back->first_psn ^ q->first_psn) & PSN_MASK) &&
         !memcmp(back->source.raw, out->destination.raw, sizeof out->source.raw) &&
         !memcmp(back->destination.raw, out->source.raw, sizeof out->source.raw);
}

static bool carries(const endpoint *end, const endpoint *other, uint64_t packet_bytes) {
  const port *p = &shared->boxes[end->box].ports[end->port];
  return p->up && !p->mute && packet_bytes <= mtu_bytes(p->mtu) &&
         p->segment == shared->boxes[other->box].ports[other->port].segment;
}

/* Whether the request's packets reach a live queue pair that answers them. */
static bool gets_through(queue *q, const work *w, const endpoint *peer, uint64_t now) {
  if (now >= q->peer_checked_at + 20 * ARX_MS) {
    q->peer_checked_at = now;
    q->peer_is_gone = process_is_gone(peer->pid);
  }
  uint64_t packet_bytes = smaller(w->bytes, mtu_bytes(q->own->path.mtu));
  return !q->peer_is_gone && is_connected_back(q, peer) && carries(q->own, peer, packet_bytes) &&
         carries(peer, q->own, packet_bytes);
}

static bool owns_local_side(const queue *q, const work *w) {
  int access = w->wr.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (int i = 0; i < w->wr.num_sge && !(w->wr.send_flags & IBV_SEND_INLINE); i++) {
    const struct ibv_sge *piece = &w->sge[i];
    if (piece->length && !region_covers(q->own->pd, piece->lkey, piece->addr, piece->length, access))
      return false;
  }
  return true;
}

static enum ibv_wc_status check_far_side(const work *w, const endpoint *peer, const receive *r) {
  if (is_send(w->wr.opcode)) {
    if (w->bytes > r->sge.length) return IBV_WC_REM_INV_REQ_ERR;
    bool allowed = region_covers(peer->pd, r->sge.lkey, r->sge.addr, w->bytes, IBV_ACCESS_LOCAL_WRITE);
    return allowed ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR;
  }
  int access = w->wr.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  bool allowed = peer->access & access &&
                 region_covers(peer->pd, w->wr.wr.rdma.rkey, w->wr.wr.rdma.remote_addr, w->bytes, access);
  return allowed ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}

/* The pieces that hold bytes [from, from + bytes) of the request's local side. */
static int gather(const work *w, uint64_t from, uint64_t bytes, struct iovec *pieces) {
  int count = 0;
  for (const struct ibv_sge *s = w->sge; bytes; s++) {
    uint64_t skipped = smaller(from, s->length), taken = smaller(s->length - skipped, bytes);
    if (taken) pieces[count++] = (struct iovec){(char *)s->addr + skipped, taken};
    from -= skipped;
    bytes -= taken;
  }
  return count;
}

static progress copy_burst(queue *q, work *w, endpoint *peer, const receive *r, uint64_t now) {
  uint64_t bytes = smaller(w->bytes - q->moved, BURST_BYTES);
  if (!pacing_admit(q->own, peer, bytes, now)) return BLOCKED;
  visit_aim(peer, (is_send(w->wr.opcode) ? r->sge.addr : w->wr.wr.rdma.remote_addr) + q->moved, bytes);
  if (!is_listening(q, peer)) return BLOCKED;
  enum ibv_wc_status status = check_far_side(w, peer, r);
  if (status) return reject(q, w, peer, status);
  struct iovec pieces[SGES];
  ssize_t copied =
      visit_copy(peer, pieces, gather(w, q->moved, bytes, pieces), w->wr.opcode == IBV_WR_RDMA_READ);
  if (copied < 0) return retire(q, w, IBV_WC_RETRY_EXC_ERR);
  q->moved += copied;
  device *d = device_of(q->ibv.context);
  atomic_store_explicit(&d->sent_bytes, d->sent_bytes + copied, memory_order_relaxed);
  return MOVED;
}

static progress visit(queue *q, work *w, endpoint *peer, uint64_t now) {
  if (!is_listening(q, peer) || !gets_through(q, w, peer, now)) return retry(q, w, now);
  q->unanswered_since = 0;
  int mtu = q->own->path.mtu, far_mtu = peer->path.mtu;
  if (mtu != far_mtu && w->bytes > mtu_bytes(mtu < far_mtu ? mtu : far_mtu))
    return reject(q, w, peer, IBV_WC_REM_INV_REQ_ERR);
  bool takes_receive = is_send(w->wr.opcode) || has_immediate(w->wr.opcode);
  unsigned next = takes_receive ? peer->filled : 0;
  if (takes_receive && next == peer->posted) return await_receive(q, w, now);
  receive *r = &peer->receives[next & peer->mask];
  if (q->moved < w->bytes) {
    progress made = copy_burst(q, w, peer, r, now);
    if (q->moved != w->bytes) return made; /* more to come, or it was retired with an error */
  }
  if (takes_receive) {
    r->opcode = w->wr.opcode;
    r->bytes = w->bytes;
    r->immediate = w->wr.imm_data;
    if (!atomic_compare_exchange_strong(&peer->filled, &next, next + 1)) return BLOCKED; /* it was flushed */
  }
  return retire(q, w, IBV_WC_SUCCESS);
}

progress deliver(queue *q) {
  if (q->executed == q->posted) return IDLE;
  work *w = work_at(q, q->executed);
  if (q->own->state != IBV_QPS_RTS) return retire(q, w, IBV_WC_WR_FLUSH_ERR);
  if (shared->boxes[q->own->box].ports[q->own->port].hung) return BLOCKED;
  if (!owns_local_side(q, w)) return retire(q, w, IBV_WC_LOC_PROT_ERR);
  uint64_t now = arx_now();
  device_check(device_of(q->ibv.context), now);
  endpoint *peer = endpoint_of(q->own->path.peer);
  if (!is_listening(q, peer) || !visit_begin(peer)) return retry(q, w, now);
  progress made = visit(q, w, peer, now);
  visit_end(peer);
  return made;
}
