/* Making, connecting and destroying queues. */
#include "tests/rig/wire/queues.h"

#include <stdlib.h>

#include "base/clock.h"
#include "tests/rig/wire/faults.h"
#include "tests/rig/wire/gids.h"
#include "tests/rig/wire/nic.h"
#include "tests/rig/wire/parcels.h"
#include "tests/rig/wire/regions.h"
#include "tests/rig/wire/visit.h"

static unsigned power_of_two(unsigned least) {
  unsigned size = 1;
  while (size < least) size *= 2;
  return size;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user,
                             struct ibv_comp_channel *channel, int vector) {
  if (depth < 1 || depth > DEPTH || channel || vector) return refuse(EINVAL);
  faults_delay_set_up();
  completion_queue *cq = calloc(1, sizeof *cq);
  if (!cq) return NULL;
  /* Sizes are rounded up as a ConnectX rounds them. */
  cq->ibv = (struct ibv_cq){.context = context, .cq_context = user, .cqe = (int)power_of_two(depth + 1) - 1};
  pthread_spin_init(&cq->lock, PTHREAD_PROCESS_PRIVATE);
  tally.cqs++;
  return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *cq) {
  if (((completion_queue *)cq)->sources)
    return misuse(EBUSY, "a completion queue was destroyed while in use");
  tally.cqs--;
  free(cq);
  return 0;
}

static void join(struct ibv_cq *handle, source *s, queue *q) {
  completion_queue *cq = (completion_queue *)handle;
  pthread_spin_lock(&cq->lock);
  *s = (source){q, cq->sources};
  cq->sources = s;
  pthread_spin_unlock(&cq->lock);
}

static void leave(struct ibv_cq *handle, source *s) {
  completion_queue *cq = (completion_queue *)handle;
  pthread_spin_lock(&cq->lock);
  source **link = &cq->sources;
  while (*link != s) link = &(*link)->next;
  *link = s->next;
  pthread_spin_unlock(&cq->lock);
}

static int take_endpoint(void) {
  int index = -1;
  while ((index = lease_take(shared->endpoint_leases, index + 1, QPS)) >= 0) {
    shared->endpoints[index].number = 0; /* its last owner may have been killed */
    if (visit_forget(&shared->endpoints[index])) break;
    shared->endpoint_leases[index].pid = 0;
  }
  return index;
}

/* Drops every request and completion. The counts run on, so that a late visitor cannot match them. */
static void empty(queue *q) {
  q->sends_polled = q->executed = atomic_load(&q->posted);
  q->receives_polled = q->own->filled = q->own->posted;
  q->reports_polled = q->reports;
  start_afresh(q);
  q->peer_checked_at = 0;
  q->fenced = false;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
  struct ibv_qp_cap *cap = &init->cap;
  if (init->qp_type != IBV_QPT_RC || init->srq || cap->max_send_wr > DEPTH || cap->max_recv_wr > DEPTH ||
      cap->max_inline_data > INLINE_BYTES)
    return refuse(EINVAL);
  cap->max_send_wr = power_of_two(cap->max_send_wr);
  cap->max_recv_wr = power_of_two(cap->max_recv_wr);
  queue *q = aligned_alloc(alignof(queue), sizeof *q);
  work *ring = calloc(cap->max_send_wr, sizeof *ring);
  int index = q && ring ? take_endpoint() : -1;
  if (index < 0) {
    free(q);
    free(ring);
    return refuse(ENOMEM);
  }
  uint32_t number = lease_name(shared->endpoint_leases, index, QP_BITS, QP_NUMBER_BITS);
  endpoint *own = endpoint_of(number);
  const device *d = device_of(pd->context);
  *q = (queue){.init = *init, .own = own, .ring = ring};
  q->ibv = (struct ibv_qp){.context = pd->context,
                           .qp_context = init->qp_context,
                           .pd = pd,
                           .send_cq = init->send_cq,
                           .recv_cq = init->recv_cq,
                           .qp_num = number,
                           .qp_type = IBV_QPT_RC};
  own->state = IBV_QPS_RESET;
  own->pid = this_pid;
  own->box = d->box;
  own->root = d->root;
  own->port = d->port;
  own->pd = domain_of(pd)->id;
  own->mask = cap->max_recv_wr - 1;
  parcel_clear(own);
  empty(q);
  own->number = number;
  join(init->send_cq, &q->sends, q);
  join(init->recv_cq, &q->receives, q);
  nic_add(q);
  domain_of(pd)->users++;
  tally.qps++;
  return &q->ibv;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
  queue *q = queue_of(qp);
  q->own->number = 0;
  nic_remove(q);
  visit_fence(q->own);
  leave(qp->send_cq, &q->sends);
  leave(qp->recv_cq, &q->receives);
  shared->endpoint_leases[qp->qp_num % QPS].pid = 0;
  domain_of(qp->pd)->users--;
  tally.qps--;
  free(q->ring);
  free(q);
  return 0;
}

/* The transitions and the attributes that ibv_modify_qp(3) requires for them. */
static bool may_move(int from, int to, int mask) {
  static const int required[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                                 [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                                 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                                 IBV_QP_MIN_RNR_TIMER,
                                 [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
                                                 IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT};
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return true;
  if (to == from) return to == IBV_QPS_INIT || to == IBV_QPS_RTS;
  return to == from + 1 && to <= IBV_QPS_RTS && (mask & required[to]) == required[to];
}

/* Fails as a real port does: ENODATA for an empty GID slot, ETIMEDOUT when no neighbour owns the address. */
static int set_path(queue *q, const struct ibv_qp_attr *attr) {
  device *d = device_of(q->ibv.context);
  const struct ibv_global_route *route = &attr->ah_attr.grh;
  struct ibv_gid_entry own;
  if (!attr->ah_attr.is_global) return misuse(EINVAL, "RoCE needs a global route");
  int error = gid_at(d, route->sgid_index, &own);
  if (error) return error;
  if (!own.gid.global.subnet_prefix != !route->dgid.global.subnet_prefix) return EINVAL; /* IPv4 with IPv6 */
  if (!gid_is_in_reach(d, &route->dgid)) return ETIMEDOUT;
  q->own->path = (path){own.gid, route->dgid, own.gid_type, attr->dest_qp_num, attr->rq_psn, attr->path_mtu};
  return 0;
}

static void set_retries(queue *q, const struct ibv_qp_attr *attr) {
  enum { ENDLESS_RNR = 7 };
  q->first_psn = attr->sq_psn;
  q->retry_ns = attr->timeout ? (UINT64_C(4096) << attr->timeout) * (attr->retry_cnt + 1) : UINT64_MAX;
  q->rnr_retry_ns = attr->rnr_retry == ENDLESS_RNR ? UINT64_MAX : attr->rnr_retry * ARX_MS;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
  queue *q = queue_of(qp);
  int from = q->own->state, to = mask & IBV_QP_STATE ? (int)attr->qp_state : from;
  if (!may_move(from, to, mask))
    return from == IBV_QPS_ERR ? fail(EINVAL)
                               : misuse(EINVAL, "a queue pair skipped a state or an attribute");
  int error = to == IBV_QPS_RTR ? set_path(q, attr) : 0;
  if (error) return fail(error);
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) set_retries(q, attr);
  if (mask & IBV_QP_ACCESS_FLAGS) q->own->access = (int)attr->qp_access_flags;
  q->own->state = to;
  qp->state = to;
  if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) {
    nic_remove(q);
    visit_fence(q->own);
    if (to == IBV_QPS_RESET) empty(q);
    nic_add(q);
  }
  return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) {
  (void)mask;
  const queue *q = queue_of(qp);
  qp->state = atomic_load(&q->own->state);
  *init = q->init;
  *attr = (struct ibv_qp_attr){.qp_state = qp->state,
                               .cur_qp_state = qp->state,
                               .path_mtu = q->own->path.mtu,
                               .dest_qp_num = q->own->path.peer,
                               .cap = init->cap,
                               .port_num = 1};
  return 0;
}
