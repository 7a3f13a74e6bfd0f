#include "tests/rig/wire/delivery.h"

#include "base/clock.h"
#include "tests/rig/wire/pacing.h"
#include "tests/rig/wire/parcels.h"
#include "tests/rig/wire/regions.h"
#include "tests/rig/wire/shuffle.h"
#include "tests/rig/wire/traffic.h"

static progress retire(queue *q, work *w, enum ibv_wc_status status) {
  if (status) q->own->state = IBV_QPS_ERR;
  w->status = status;
  w->reported = status || q->init.sq_sig_all || w->wr.send_flags & IBV_SEND_SIGNALED;
  start_afresh(q);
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
  return is_receiving(peer) && peer->number == q->own->path.peer;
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

static bool peer_is_gone(queue *q, const endpoint *peer, uint64_t now) {
  if (now >= q->peer_checked_at + 20 * ARX_MS) {
    q->peer_checked_at = now;
    q->peer_is_gone = process_is_gone(peer->pid);
  }
  return q->peer_is_gone;
}

/* Whether the request's packets reach a live queue pair that answers them. */
static bool gets_through(queue *q, const work *w, const endpoint *peer, uint64_t now) {
  uint64_t packet_bytes = smaller(w->bytes, mtu_bytes(q->own->path.mtu));
  return !peer_is_gone(q, peer, now) && is_connected_back(q, peer) && carries(q->own, peer, packet_bytes) &&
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

static bool takes_receive(const work *w) { return is_send(w->wr.opcode) || has_immediate(w->wr.opcode); }

/* A request's far side. */
typedef struct target {
  uint64_t address;
  uint32_t key;
  int access;
} target;

static target rdma_target_of(const work *w) {
  int access = w->wr.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  return (target){w->wr.wr.rdma.remote_addr, w->wr.wr.rdma.rkey, access};
}

static target target_of(const work *w, const receive *r) {
  return is_send(w->wr.opcode) ? (target){r->sge.addr, r->sge.lkey, IBV_ACCESS_LOCAL_WRITE}
                               : rdma_target_of(w);
}

static bool allows_rdma(const work *w, const endpoint *peer, target far) {
  return region_covers(peer->pd, far.key, far.address, w->bytes, far.access) && peer->access & far.access;
}

static enum ibv_wc_status check_far_side(const work *w, const endpoint *peer, const receive *r, target far) {
  if (!is_send(w->wr.opcode)) return allows_rdma(w, peer, far) ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
  bool covered = region_covers(peer->pd, far.key, far.address, w->bytes, far.access);
  if (w->bytes > r->sge.length) return IBV_WC_REM_INV_REQ_ERR;
  return covered ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR;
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

static void count_moved(queue *q, wire_way way, uint64_t bytes) {
  q->moved += bytes;
  traffic_count(device_of(q->ibv.context), way, bytes);
}

static bool suits_a_parcel(const queue *q, const work *w, const endpoint *peer) {
  return w->bytes <= PARCEL_BYTES && w->wr.opcode != IBV_WR_RDMA_READ && !q->moved && !q->returned &&
         q->own->spins && peer->spins;
}

static char *mapping_of(courier *c, const endpoint *peer, uint32_t key, uint64_t address) {
  return peer->pid == this_pid ? (char *)address : views_find(&c->views, peer->pid, key, address);
}

/* A system call can cost more than a real NIC's whole request, so it is the last resort. */
static progress copy_burst(courier *c, queue *q, work *w, endpoint *peer, const receive *r, uint64_t now) {
  uint64_t bytes = smaller(w->bytes - q->moved, BURST_BYTES);
  if (!q->returned && !pacing_admit(q->own, peer, bytes, now)) return BLOCKED;
  target far = target_of(w, r);
  uint64_t address = far.address + q->moved;
  visit_aim(peer, address, bytes);
  if (!is_listening(q, peer)) return BLOCKED;
  enum ibv_wc_status status = check_far_side(w, peer, r, far);
  if (status) return reject(q, w, peer, status);
  struct iovec pieces[SGES];
  int count = gather(w, q->moved, bytes, pieces);
  char *mapped = mapping_of(c, peer, far.key, address);
  if (!mapped && suits_a_parcel(q, w, peer) &&
      parcel_hand(peer, q->ibv.qp_num, far.key, address, far.access, pieces, count)) {
    q->handed_at = now;
    return MOVED;
  }
  ssize_t copied = visit_copy(c->visitor, peer, mapped, pieces, count, w->wr.opcode == IBV_WR_RDMA_READ);
  if (copied < 0) return retire(q, w, IBV_WC_RETRY_EXC_ERR);
  count_moved(q, mapped ? WIRE_MAPPED : WIRE_BY_SYSTEM_CALL, copied);
  return MOVED;
}

/* Aims at a part of a write, and returns whether the write may land. */
static bool aim_write(queue *q, const work *w, endpoint *peer, extent part) {
  target far = rdma_target_of(w);
  visit_aim(peer, far.address + part.offset, part.bytes);
  return is_listening(q, peer) && allows_rdma(w, peer, far);
}

/* Lands a portion of the oldest write, or of one behind it. Only the oldest can fail. */
static progress copy_shuffled(courier *c, queue *q, work *oldest, endpoint *peer, uint64_t now) {
  work *w = shuffle_choose(q);
  if (!owns_local_side(q, w) || !aim_write(q, w, peer, (extent){0, w->bytes})) {
    if (w != oldest || !is_listening(q, peer)) return BLOCKED;
    return reject(q, w, peer, IBV_WC_REM_ACCESS_ERR);
  }
  target far = rdma_target_of(w);
  char *mapped = mapping_of(c, peer, far.key, far.address);
  uint32_t portion = shuffle_portion(w, mapped);
  if (!pacing_admit(q->own, peer, smaller((uint64_t)portion * w->order.unit, w->bytes), now)) return BLOCKED;
  uint64_t bytes = 0;
  ssize_t copied = 0;
  for (; portion; portion--, w->order.landed++, bytes += copied) {
    extent part = shuffle_next(w);
    if (!mapped && !aim_write(q, w, peer, part)) break;
    struct iovec pieces[SGES];
    int count = gather(w, part.offset, part.bytes, pieces);
    copied = visit_copy(c->visitor, peer, mapped ? mapped + part.offset : NULL, pieces, count, false);
    if (copied != (ssize_t)part.bytes) break;
  }
  traffic_count(device_of(q->ibv.context), mapped ? WIRE_MAPPED : WIRE_BY_SYSTEM_CALL, bytes);
  return copied < 0 && w == oldest ? retire(q, w, IBV_WC_RETRY_EXC_ERR) : MOVED;
}

/* Whether the request is still in the peer's inbox. */
static bool is_in_transit(queue *q, const work *w, endpoint *peer, uint64_t now) {
  parcel_phase phase = parcel_track(peer, q->ibv.qp_num, now >= q->handed_at + 20 * ARX_US);
  if (phase == PARCEL_HANDED || phase == PARCEL_TAKEN) return true;
  if (phase == PARCEL_LANDED) count_moved(q, WIRE_IN_PARCELS, w->bytes);
  q->returned = phase == PARCEL_RETURNED;
  q->handed_at = 0;
  return false;
}

static progress visit(courier *c, queue *q, work *w, endpoint *peer, uint64_t now) {
  if (!is_listening(q, peer) || !gets_through(q, w, peer, now)) return retry(q, w, now);
  q->unanswered_since = 0;
  int mtu = q->own->path.mtu, far_mtu = peer->path.mtu;
  if (mtu != far_mtu && w->bytes > mtu_bytes(mtu < far_mtu ? mtu : far_mtu))
    return reject(q, w, peer, IBV_WC_REM_INV_REQ_ERR);
  unsigned next = takes_receive(w) ? peer->filled : 0;
  if (takes_receive(w) && next == peer->posted) return await_receive(q, w, now);
  receive *r = &peer->receives[next & peer->mask];
  if (w->order.seed) {
    /* A turn completes a write or lands a portion, never both, so that data is seen before its completion. */
    if (!shuffle_has_landed(w)) return copy_shuffled(c, q, w, peer, now);
  } else if (q->moved < w->bytes) {
    progress made = copy_burst(c, q, w, peer, r, now);
    if (q->moved != w->bytes) return made; /* more to come, or it was retired with an error */
  }
  if (takes_receive(w)) {
    r->opcode = w->wr.opcode;
    r->bytes = w->bytes;
    r->immediate = w->wr.imm_data;
    if (!atomic_compare_exchange_strong(&peer->filled, &next, next + 1)) return BLOCKED; /* it was flushed */
  }
  return retire(q, w, IBV_WC_SUCCESS);
}

progress deliver(courier *c, queue *q) {
  work *w = work_at(q, q->executed);
  if (q->own->state != IBV_QPS_RTS) return retire(q, w, IBV_WC_WR_FLUSH_ERR);
  if (shared->boxes[q->own->box].ports[q->own->port].hung) return BLOCKED;
  uint64_t now = arx_now();
  device_check(device_of(q->ibv.context), now);
  endpoint *peer = endpoint_of(q->own->path.peer);
  if (q->handed_at) {
    if (is_in_transit(q, w, peer, now)) return peer_is_gone(q, peer, now) ? retry(q, w, now) : BLOCKED;
    /* A write that has landed succeeds, even if the peer has seen it and closed since. */
    if (q->moved && !takes_receive(w)) return retire(q, w, IBV_WC_SUCCESS);
  }
  if (w->order.pieces && shuffle_has_landed(w) && !takes_receive(w)) return retire(q, w, IBV_WC_SUCCESS);
  if (!owns_local_side(q, w)) return retire(q, w, IBV_WC_LOC_PROT_ERR);
  if (!is_listening(q, peer) || !visit_begin(c->visitor, peer)) return retry(q, w, now);
  progress made = visit(c, q, w, peer, now);
  visit_end(peer);
  return made;
}
