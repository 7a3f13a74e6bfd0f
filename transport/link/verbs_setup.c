/* Makes, connects and destroys an RDMA lane's resources. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "topology/pinning.h"
#include "transport/link/internal.h"

enum {
  INLINE_BYTES = 192, /* a frame with four CTS entries */
  PSNS = 1 << 24,
  MAX_RETIRED = 64,
  RETRIES = 6, /* 7 would mean for ever on Soft-RoCE */
  MIN_ACK_TIMEOUT = 14,
  MAX_ACK_TIMEOUT = 24,
  /* A receiver that is out of posted receives is only slow: retry every 0.16 ms, without limit. */
  NOT_READY_TIMER = 8,
  NOT_READY_RETRIES = 7,
};

#define RETIRED_LIFE (5 * ARX_SECOND)

static const uint32_t sends_of[ARX_QUEUES] = {ARX_SMALL_SENDS, ARX_BULK_SENDS, ARX_WRITE_SENDS};
static const uint32_t receives_of[ARX_QUEUES] = {ARX_SLOT_RECEIVES, ARX_SLOT_RECEIVES, ARX_WRITE_RECEIVES};

static arx_status verbs_error(const arx_lane *lane, const char *what, int number, arx_error *error) {
  char cause[ARX_ERROR_BYTES / 2] = "";
  if (number == ENOMEM) { /* queues are pinned memory too */
    arx_pinning limits = arx_pinning_read("/proc/meminfo");
    arx_pinning_explain(&limits, cause, sizeof cause);
  }
  errno = number;
  return arx_fail(error, ARX_ERROR_SYSTEM, "%s cannot %s: %m%s%s", lane->port.device, what,
                  cause[0] ? "; " : "", cause);
}

static arx_status make_queue(arx_lane *lane, arx_queue which, arx_error *error) {
  const arx_verbs *verbs = lane->context->host.verbs();
  arx_send_queue *queue = &lane->qps->queues[which];
  queue->depth = sends_of[which];
  for (uint32_t inline_bytes = INLINE_BYTES;; inline_bytes = 0) {
    struct ibv_qp_init_attr wanted = {
        .send_cq = lane->qps->cq,
        .recv_cq = lane->qps->cq,
        .cap = {sends_of[which], receives_of[which], .max_send_sge = 2, .max_recv_sge = 1, inline_bytes},
        .qp_type = IBV_QPT_RC};
    queue->qp = verbs->create_qp(lane->pd, &wanted);
    queue->inline_bytes = inline_bytes;
    if (queue->qp) break;
    if (!inline_bytes) return verbs_error(lane, "make a queue pair", errno, error);
  }
  struct ibv_qp_attr start = {.qp_state = IBV_QPS_INIT,
                              .port_num = lane->port.number,
                              .qp_access_flags = which == ARX_WRITES ? IBV_ACCESS_REMOTE_WRITE : 0};
  int failure = verbs->modify_qp(queue->qp, &start,
                                 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  return failure ? verbs_error(lane, "start a queue pair", failure, error) : ARX_OK;
}

static arx_status make_scratch(arx_lane *lane, arx_error *error) {
  arx_queue_pairs *qps = lane->qps;
  size_t heads = (size_t)(ARX_SMALL_SENDS + ARX_BULK_SENDS) * ARX_SMALL_BYTES;
  qps->scratch = arx_memory_allocate(lane->links, heads + 2 * (size_t)ARX_TEST_BYTES);
  if (!qps->scratch) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  if (arx_memory_attach(qps->scratch, lane, error)) return error->status;
  qps->queues[ARX_SMALL].heads = qps->scratch->start;
  qps->queues[ARX_BULK].heads = qps->scratch->start + (size_t)ARX_SMALL_SENDS * ARX_SMALL_BYTES;
  qps->test_source = qps->scratch->start + heads;
  qps->test_target = qps->test_source + ARX_TEST_BYTES;
  for (int i = 0; i < ARX_TEST_BYTES; i++) qps->test_source[i] = (char)(i % 127 + 1);
  qps->test_mr = lane->context->host.verbs()->reg_mr(lane->pd, qps->test_target, ARX_TEST_BYTES,
                                                     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  return qps->test_mr ? ARX_OK : arx_pinning_failed(errno, ARX_TEST_BYTES, lane->port.device, error);
}

arx_status arx_verbs_open_lane(arx_lane *lane, arx_error *error) {
  const arx_verbs *verbs = lane->context->host.verbs();
  arx_queue_pairs *qps = lane->qps = calloc(1, sizeof *qps);
  if (!qps) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  struct ibv_context *context = qps->device = lane->context->host.hold_device(lane->port.device);
  if (!context) return verbs_error(lane, "be opened", ENODEV, error);
  lane->pd = verbs->alloc_pd(context);
  if (!lane->pd) return verbs_error(lane, "make a protection domain", errno, error);
  int entries = 0; /* one for every request that can be out, so that it cannot overflow */
  for (int which = 0; which < ARX_QUEUES; which++) entries += (int)(sends_of[which] + receives_of[which]);
  qps->cq = verbs->create_cq(context, entries, NULL, NULL, 0);
  if (!qps->cq) return verbs_error(lane, "make a completion queue", errno, error);
  for (arx_queue which = 0; which < ARX_QUEUES; which++)
    if (make_queue(lane, which, error)) return error->status;
  /* Queue pair numbers are reused, so only a random first PSN tells an earlier lane's packets apart. */
  lane->context->host.random(&qps->psn, sizeof qps->psn);
  qps->psn %= PSNS;
  return make_scratch(lane, error);
}

arx_verbs_end arx_lane_verbs_end(const arx_lane *lane) {
  const arx_queue_pairs *qps = lane->qps;
  if (!qps) return (arx_verbs_end){0};
  arx_verbs_end end = {(uintptr_t)qps->test_target, qps->test_mr->rkey, qps->psn, .mtu = lane->mtu};
  for (int which = 0; which < ARX_QUEUES; which++) end.qp_numbers[which] = qps->queues[which].qp->qp_num;
  return end;
}

/* The queue pair's `timeout`: a try lasts 4.096 us times two to this power. All tries together take from a
 * third to two thirds of ARX_LANE_TIMEOUT_MS, unless the power reaches MIN_ACK_TIMEOUT or MAX_ACK_TIMEOUT. */
static uint8_t ack_timeout(uint64_t lane_timeout) {
  uint8_t power = MIN_ACK_TIMEOUT;
  while (power < MAX_ACK_TIMEOUT && (RETRIES + 1) * (UINT64_C(4096) << power) < lane_timeout / 3) power++;
  return power;
}

arx_status arx_verbs_connect(arx_lane *lane, const arx_verbs_end *far, arx_error *error) {
  const arx_verbs *verbs = lane->context->host.verbs();
  const arx_config *config = &lane->context->config;
  lane->qps->far = *far;
  struct ibv_qp_attr receive = {.qp_state = IBV_QPS_RTR,
                                .path_mtu = (enum ibv_mtu)(__builtin_ctz(lane->mtu) - 7), /* 256 bytes is 1 */
                                .rq_psn = far->psn % PSNS,
                                .min_rnr_timer = NOT_READY_TIMER,
                                .ah_attr = {.grh = {.sgid_index = (uint8_t)lane->address.gid_index,
                                                    .hop_limit = 255,
                                                    .traffic_class = config->traffic_class},
                                            .sl = config->service_level,
                                            .is_global = 1,
                                            .port_num = lane->port.number}};
  memcpy(receive.ah_attr.grh.dgid.raw, lane->peer_address.bytes, sizeof lane->peer_address.bytes);
  struct ibv_qp_attr send = {.qp_state = IBV_QPS_RTS,
                             .sq_psn = lane->qps->psn,
                             .timeout = ack_timeout(config->lane_timeout),
                             .retry_cnt = RETRIES,
                             .rnr_retry = NOT_READY_RETRIES};
  for (int which = 0; which < ARX_QUEUES; which++) {
    struct ibv_qp *qp = lane->qps->queues[which].qp;
    receive.dest_qp_num = far->qp_numbers[which];
    int failure = verbs->modify_qp(qp, &receive,
                                   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!failure)
      failure = verbs->modify_qp(qp, &send,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    if (failure) return verbs_error(lane, "connect a queue pair", failure, error);
  }
  return ARX_OK;
}

bool arx_lane_fail_if_port_is_down(arx_lane *lane) {
  struct ibv_port_attr port = {0};
  if (!lane->context->host.verbs()->query_port(lane->qps->device, lane->port.number, &port) &&
      port.state == IBV_PORT_ACTIVE)
    return false;
  arx_lane_fail(lane, ARX_LOSS_FAULT, "its port is down, or its device has gone");
  return true;
}

static void destroy_queue_pairs(const arx_verbs *verbs, arx_queue_pairs *qps) {
  for (arx_send_queue *queue = qps->queues; queue < qps->queues + ARX_QUEUES; queue++) {
    if (queue->qp) verbs->destroy_qp(queue->qp);
    queue->qp = NULL;
  }
}

/* Destroying a queue pair waits for its packets, and on a dead link Soft-RoCE's packets sit in the kernel's
 * neighbour queue for three seconds. So after an unintended loss, flushed queue pairs are destroyed later.
 * They can do no harm meanwhile: their protection domain has no memory. */
void arx_verbs_retire(arx_lane *lane) {
  const arx_verbs *verbs = lane->context->host.verbs();
  arx_queue_pairs *qps = lane->qps;
  if (qps->flushed && lane->loss != ARX_LOSS_INTENDED)
    qps->destroy_at = lane->context->now + RETIRED_LIFE;
  else
    destroy_queue_pairs(verbs, qps);
  if (qps->test_mr) verbs->dereg_mr(qps->test_mr);
  arx_memory_detach_all(lane);
  arx_memory_release(qps->scratch);
  qps->retired_pd = lane->pd;
  lane->pd = NULL;
  qps->next_retired = lane->links->retired;
  lane->links->retired = qps;
}

void arx_verbs_destroy_retired(arx_links *links, uint64_t now) {
  int kept = 0;
  for (arx_queue_pairs **at = &links->retired, *qps; (qps = *at);) {
    if (now < qps->destroy_at && kept++ < MAX_RETIRED) {
      at = &qps->next_retired;
      continue;
    }
    const arx_verbs *verbs = links->context->host.verbs();
    destroy_queue_pairs(verbs, qps);
    if (qps->cq) verbs->destroy_cq(qps->cq);
    if (qps->retired_pd) verbs->dealloc_pd(qps->retired_pd);
    if (qps->device) links->context->host.release_device(qps->device);
    *at = qps->next_retired;
    free(qps);
  }
}
