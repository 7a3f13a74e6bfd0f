/* Makes, connects and destroys an RDMA lane's resources. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "topology/pinning.h"
#include "transport/link_verbs.h"
#include "transport/memory.h"

enum {
  INLINE_BYTES = 192, /* a frame with four offers */
  PACKET_NUMBERS = 1 << 24,
  RETRIES = 6, /* 7 would mean for ever on Soft-RoCE */
  LEAST_ACK_TIMEOUT = 14,
  MOST_ACK_TIMEOUT = 24,
  /* A receiver that is out of posted receives is only slow: retry every 0.16 ms, without limit. */
  NOT_READY_TIMER = 8,
  NOT_READY_RETRIES = 7,
};

#define HUSK_LIFE (5 * ARX_SECOND)

static const uint32_t sends_of[ARX_QUEUES] = {ARX_SMALL_SENDS, ARX_BULK_SENDS, ARX_WRITE_SENDS};
static const uint32_t receives_of[ARX_QUEUES] = {ARX_SLOT_RECEIVES, ARX_SLOT_RECEIVES, ARX_WRITE_RECEIVES};

static arx_status refused(const arx_lane *lane, const char *what, int number, arx_error *error) {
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
  const arx_verbs *verbs = arx_verbs_load();
  arx_send_queue *queue = &lane->pairs->queues[which];
  queue->depth = sends_of[which];
  for (uint32_t inline_bytes = INLINE_BYTES;; inline_bytes = 0) {
    struct ibv_qp_init_attr wanted = {
        .send_cq = lane->pairs->completions,
        .recv_cq = lane->pairs->completions,
        .cap = {sends_of[which], receives_of[which], .max_send_sge = 2, .max_recv_sge = 1, inline_bytes},
        .qp_type = IBV_QPT_RC};
    queue->qp = verbs->create_qp(lane->domain, &wanted);
    queue->inline_bytes = inline_bytes;
    if (queue->qp) break;
    if (!inline_bytes) return refused(lane, "make a queue pair", errno, error);
  }
  struct ibv_qp_attr start = {.qp_state = IBV_QPS_INIT,
                              .port_num = lane->port.number,
                              .qp_access_flags = which == ARX_WRITES ? IBV_ACCESS_REMOTE_WRITE : 0};
  int failure = verbs->modify_qp(queue->qp, &start,
                                 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  return failure ? refused(lane, "start a queue pair", failure, error) : ARX_OK;
}

static arx_status make_scratch(arx_lane *lane, arx_error *error) {
  arx_queue_pairs *pairs = lane->pairs;
  size_t heads = (size_t)(ARX_SMALL_SENDS + ARX_BULK_SENDS) * ARX_SMALL_BYTES;
  pairs->scratch = arx_memory_allocate(lane->fabric, heads + 2 * (size_t)ARX_TEST_BYTES);
  if (!pairs->scratch) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  if (arx_memory_attach(pairs->scratch, lane, error)) return error->status;
  pairs->queues[ARX_SMALL].heads = pairs->scratch->start;
  pairs->queues[ARX_BULK].heads = pairs->scratch->start + (size_t)ARX_SMALL_SENDS * ARX_SMALL_BYTES;
  pairs->test_source = pairs->scratch->start + heads;
  pairs->test_target = pairs->test_source + ARX_TEST_BYTES;
  for (int i = 0; i < ARX_TEST_BYTES; i++) pairs->test_source[i] = (char)(i % 127 + 1);
  pairs->test_mr = arx_verbs_load()->reg_mr(lane->domain, pairs->test_target, ARX_TEST_BYTES,
                                            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  return pairs->test_mr ? ARX_OK : arx_pinning_failed(errno, ARX_TEST_BYTES, lane->port.device, error);
}

arx_status arx_verbs_open_lane(arx_lane *lane, arx_error *error) {
  const arx_verbs *verbs = arx_verbs_load();
  struct ibv_context *context = arx_verbs_context(lane->port.device);
  arx_queue_pairs *pairs = lane->pairs = calloc(1, sizeof *pairs);
  if (!pairs) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  lane->link = &arx_verbs_link;
  lane->domain = verbs->alloc_pd(context);
  if (!lane->domain) return refused(lane, "make a protection domain", errno, error);
  int entries = 0; /* one for every request that can be out, so that it cannot overflow */
  for (int which = 0; which < ARX_QUEUES; which++) entries += (int)(sends_of[which] + receives_of[which]);
  pairs->completions = verbs->create_cq(context, entries, NULL, NULL, 0);
  if (!pairs->completions) return refused(lane, "make a completion queue", errno, error);
  for (arx_queue which = 0; which < ARX_QUEUES; which++)
    if (make_queue(lane, which, error)) return error->status;
  for (int i = 0; i < ARX_WRITE_RECEIVES; i++) arx_verbs_expect_write(lane);
  /* Queue pair numbers are reused, so this is what sets a packet of an earlier lane apart. */
  arx_random(&pairs->first_packet, sizeof pairs->first_packet);
  pairs->first_packet %= PACKET_NUMBERS;
  return make_scratch(lane, error);
}

arx_verbs_end arx_verbs_describe(const arx_lane *lane) {
  const arx_queue_pairs *pairs = lane->pairs;
  arx_verbs_end end = {(uintptr_t)pairs->test_target, pairs->test_mr->rkey, pairs->first_packet,
                       .mtu = lane->mtu};
  for (int which = 0; which < ARX_QUEUES; which++) end.queues[which] = pairs->queues[which].qp->qp_num;
  return end;
}

/* A try lasts 4.096 us times two to this power. Together they fill about half of ARX_LANE_TIMEOUT_MS. */
static uint8_t ack_timeout(uint64_t lane_timeout) {
  uint8_t power = LEAST_ACK_TIMEOUT;
  while (power < MOST_ACK_TIMEOUT && (RETRIES + 1) * (UINT64_C(4096) << power) < lane_timeout / 3) power++;
  return power;
}

arx_status arx_verbs_connect(arx_lane *lane, const arx_verbs_end *far, arx_error *error) {
  const arx_verbs *verbs = arx_verbs_load();
  const arx_config *config = &lane->fabric->config;
  lane->pairs->far = *far;
  struct ibv_qp_attr receive = {.qp_state = IBV_QPS_RTR,
                                .path_mtu = (enum ibv_mtu)(__builtin_ctz(lane->mtu) - 7),
                                .rq_psn = far->first_packet % PACKET_NUMBERS,
                                .min_rnr_timer = NOT_READY_TIMER,
                                .ah_attr = {.grh = {.sgid_index = (uint8_t)lane->address.gid_index,
                                                    .hop_limit = 255,
                                                    .traffic_class = config->traffic_class},
                                            .sl = config->service_level,
                                            .is_global = 1,
                                            .port_num = lane->port.number}};
  memcpy(receive.ah_attr.grh.dgid.raw, lane->peer_address.bytes, sizeof lane->peer_address.bytes);
  struct ibv_qp_attr send = {.qp_state = IBV_QPS_RTS,
                             .sq_psn = lane->pairs->first_packet,
                             .timeout = ack_timeout(config->lane_timeout),
                             .retry_cnt = RETRIES,
                             .rnr_retry = NOT_READY_RETRIES};
  for (int which = 0; which < ARX_QUEUES; which++) {
    struct ibv_qp *qp = lane->pairs->queues[which].qp;
    receive.dest_qp_num = far->queues[which];
    int failure = verbs->modify_qp(qp, &receive,
                                   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (!failure)
      failure = verbs->modify_qp(qp, &send,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    if (failure) return refused(lane, "connect a queue pair", failure, error);
  }
  return ARX_OK;
}

static void destroy_husk(const arx_husk *husk) {
  const arx_verbs *verbs = arx_verbs_load();
  for (int which = 0; which < ARX_QUEUES; which++)
    if (husk->queues[which]) verbs->destroy_qp(husk->queues[which]);
  if (husk->completions) verbs->destroy_cq(husk->completions);
  if (husk->domain) verbs->dealloc_pd(husk->domain);
}

static void destroy_oldest_husk(arx_fabric *f) {
  destroy_husk(&f->husks[0]);
  memmove(f->husks, f->husks + 1, --f->husk_count * sizeof *f->husks);
}

void arx_verbs_destroy_husks(arx_fabric *f, uint64_t now) {
  while (f->husk_count && f->husks[0].due <= now) destroy_oldest_husk(f);
}

/* Destroying a queue pair waits for its packets, and behind a dead link Soft-RoCE's sit in the kernel's
 * neighbour queue for three seconds. One that is flushed, in a domain with no memory, can do no harm
 * meanwhile. */
void arx_verbs_destroy(arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  arx_queue_pairs *pairs = lane->pairs;
  arx_husk husk = {.completions = pairs->completions, .domain = lane->domain, .due = f->now + HUSK_LIFE};
  bool later = pairs->flushed && lane->loss != ARX_LOSS_MEANT;
  for (int which = 0; which < ARX_QUEUES; which++) {
    struct ibv_qp *qp = pairs->queues[which].qp;
    if (later)
      husk.queues[which] = qp;
    else if (qp)
      arx_verbs_load()->destroy_qp(qp);
  }
  if (pairs->test_mr) arx_verbs_load()->dereg_mr(pairs->test_mr);
  arx_memory_detach_all(lane);
  arx_memory_release(pairs->scratch);
  lane->domain = NULL;
  if (later && f->husk_count == ARX_MAX_HUSKS) destroy_oldest_husk(f);
  if (later)
    f->husks[f->husk_count++] = husk;
  else
    destroy_husk(&husk);
}
