/* An RDMA lane's traffic: posting requests and acting on their completions.
 *
 * No memory barriers are needed here, since the verbs provider's post and poll calls include them: the NIC
 * sees what was stored before a post, and this thread sees the data once it has polled the completion. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "transport/link/internal.h"

/* A failed completion has no opcode, so a wr_id holds the request's queue and, for a receive, RECEIVE and the
 * slot. */
enum { QUEUE_MASK = 3, RECEIVE = 4, SLOT_SHIFT = 3, BATCH = 16 };
#define FLUSH_LIMIT (100 * ARX_MS) /* how long drain() waits for a closing lane's flush */
/* The limit when the previous lane's flush never came: the device is dead, or does not flush. */
#define FLUSH_LIMIT_AGAIN (2 * ARX_MS)
enum { STRIPES_TIMED = 32 /* stripes between updates of ns_per_mib */, OUTLIER = 16 };
enum { SLOWEST_NS_PER_BYTE = 80 }; /* 100 Mb/s */

static void check_post(arx_lane *lane, int failure) {
  if (!failure) return;
  errno = failure;
  arx_lane_fail(lane, ARX_LOSS_FAULT, "a request was refused: %m");
}

static void post_receive(arx_lane *lane, arx_queue queue, uint64_t slot, struct ibv_sge *space) {
  struct ibv_recv_wr request = {slot << SLOT_SHIFT | RECEIVE | queue, NULL, space, space != NULL}, *refused;
  check_post(lane, ibv_post_recv(lane->qps->queues[queue].qp, &request, &refused));
}

void arx_verbs_expect_writes(arx_lane *lane) {
  for (int i = 0; i < ARX_WRITE_RECEIVES; i++) post_receive(lane, ARX_WRITES, 0, NULL);
}

static void repost(arx_rx_slot *slot) {
  arx_lane *lane = slot->lane;
  struct ibv_sge space = {(uintptr_t)slot->data, arx_slot_bytes(slot->queue),
                          arx_memory_on(lane->pools[slot->queue].memory, lane)->lkey};
  post_receive(lane, slot->queue, (uint64_t)(slot - lane->pools[slot->queue].slots), &space);
}

static bool has_room(const arx_lane *lane, arx_queue which) {
  const arx_send_queue *queue = &lane->qps->queues[which];
  return queue->posted - queue->finished < queue->depth;
}

static void post(arx_lane *lane, arx_queue which, const arx_packet *packet) {
  arx_send_queue *queue = &lane->qps->queues[which];
  if (queue->posted == queue->finished) queue->started_at = lane->context->now;
  size_t at = queue->posted++ % queue->depth, bytes = packet->head.iov_len + packet->body.iov_len;
  struct ibv_sge parts[2]; /* none may be empty: to the hardware a length of 0 means 2 GiB */
  struct ibv_send_wr request = {.wr_id = which,
                                .sg_list = parts,
                                .opcode =
                                    which == ARX_WRITES ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
                                .send_flags = IBV_SEND_SIGNALED,
                                .imm_data = htonl(packet->immediate),
                                .wr.rdma = {packet->remote_address, packet->rkey}},
                     *refused;
  if (packet->head.iov_len) {
    char *head = memcpy(queue->heads + at * ARX_SMALL_BYTES, packet->head.iov_base, packet->head.iov_len);
    parts[request.num_sge++] = (struct ibv_sge){(uintptr_t)head, (uint32_t)packet->head.iov_len,
                                                arx_memory_on(lane->qps->scratch, lane)->lkey};
  }
  if (packet->body.iov_len)
    parts[request.num_sge++] =
        (struct ibv_sge){(uintptr_t)packet->body.iov_base, (uint32_t)packet->body.iov_len,
                         arx_memory_on(packet->memory, lane)->lkey};
  if (bytes && bytes <= queue->inline_bytes) request.send_flags |= IBV_SEND_INLINE;
  queue->in_flight[at].cookie = packet->cookie;
  queue->in_flight[at].bytes = (uint32_t)bytes;
  queue->in_flight[at].is_stripe = packet->is_stripe;
  queue->in_flight[at].is_long = packet->is_long;
  lane->bytes_in_flight += bytes;
  check_post(lane, ibv_post_send(queue->qp, &request, &refused));
}

static void send_packet(arx_lane *lane, arx_queue which, const arx_packet *packet) {
  uint64_t now = lane->context->now;
  post(lane, which, packet);
  if (now > lane->posted_at + ARX_WAKE_AFTER) arx_lane_send_message(lane, ARX_MESSAGE_WAKE, NULL, 0);
  lane->posted_at = now;
}

void arx_verbs_send_test(arx_lane *lane) {
  arx_queue_pairs *qps = lane->qps;
  post(lane, ARX_WRITES,
       &(arx_packet){.body = {qps->test_source, ARX_TEST_BYTES},
                     .memory = qps->scratch,
                     .rkey = qps->far.test_rkey,
                     .remote_address = qps->far.test_address});
}

/* Checks the far end's test write, and answers it on the accepting end. The dialling end writes first, since
 * it is the first to know that both ends' queue pairs are connected. */
static void test_arrived(arx_lane *lane) {
  arx_queue_pairs *qps = lane->qps;
  qps->test_seen = true;
  lane->context->host.verbs()->dereg_mr(qps->test_mr);
  qps->test_mr = NULL;
  if (memcmp(qps->test_source, qps->test_target, ARX_TEST_BYTES) != 0)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its test write arrived damaged");
  else if (!lane->dialled && lane->state == ARX_TESTING)
    arx_verbs_send_test(lane);
}

/* Adds a stripe to the lane's measured speed. Its time is capped at OUTLIER times the expected one, since a
 * longer time may only mean that this thread polled late. */
static void time_stripe(arx_lane *lane, uint64_t bytes, uint64_t time) {
  arx_queue_pairs *qps = lane->qps;
  uint64_t max = OUTLIER * (lane->ns_per_mib * bytes >> 20);
  qps->stripes.time += lane->ns_per_mib && time > max ? max : time;
  qps->stripes.bytes += bytes;
  if (++qps->stripes.count % STRIPES_TIMED) return;
  lane->ns_per_mib = 1 + (uint64_t)((double)qps->stripes.time * (1 << 20) / (double)qps->stripes.bytes);
  qps->stripes.time /= 2;
  qps->stripes.bytes /= 2;
}

static void finish_oldest(arx_lane *lane, arx_send_queue *queue, bool sent) {
  size_t at = queue->finished++ % queue->depth;
  if (queue->in_flight[at].is_long) {
    lane->long_in_flight -= queue->in_flight[at].bytes;
    if (sent && queue->in_flight[at].is_stripe)
      time_stripe(lane, queue->in_flight[at].bytes, lane->context->now - queue->started_at);
  }
  queue->started_at = lane->context->now;
  lane->bytes_in_flight -= queue->in_flight[at].bytes;
  lane->links->callbacks.finished(&queue->in_flight[at].cookie, sent);
}

static void received(arx_lane *lane, arx_queue which, const struct ibv_wc *completion) {
  uint32_t immediate = completion->wc_flags & IBV_WC_WITH_IMM ? ntohl(completion->imm_data) : 0;
  if (which != ARX_WRITES) {
    arx_rx_slot *slot = &lane->pools[which].slots[completion->wr_id >> SLOT_SHIFT];
    lane->links->callbacks.frame(lane, which, immediate, slot->data, completion->byte_len, slot);
    return;
  }
  if (lane->qps->test_seen) {
    lane->writes_seen++;
    lane->links->callbacks.write(lane, immediate, completion->byte_len);
  } else {
    test_arrived(lane);
  }
  if (lane->state < ARX_FAILED) post_receive(lane, ARX_WRITES, 0, NULL);
}

/* A write into memory that its receiver has deregistered breaks the queue pair at both ends. The writer gets
 * an access error. The receiver sees only a flush, and assumes this cause if the flush comes before
 * may_refuse_until. */
static bool hit_withdrawn_memory(const arx_lane *lane, enum ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || (status == IBV_WC_WR_FLUSH_ERR && lane->state == ARX_UP &&
                                             lane->context->now < lane->may_refuse_until);
}

static void complete(arx_lane *lane, const struct ibv_wc *completion) {
  arx_queue which = (arx_queue)(completion->wr_id & QUEUE_MASK);
  arx_queue_pairs *qps = lane->qps;
  bool ok = completion->status == IBV_WC_SUCCESS;
  if (!ok) {
    qps->hit_withdrawn |= hit_withdrawn_memory(lane, completion->status);
    arx_lane_fail(lane, ARX_LOSS_FAULT, "a request failed with status %d (%s, vendor code %#x)",
                  completion->status, lane->context->host.verbs()->wc_status_str(completion->status),
                  completion->vendor_err);
  }
  if (!(completion->wr_id & RECEIVE)) {
    qps->test_sent |= ok && which == ARX_WRITES;
    finish_oldest(lane, &qps->queues[which], ok);
  } else if (ok) {
    received(lane, which, completion);
  } else {
    qps->flushed |= which == ARX_WRITES;
  }
  if (lane->state == ARX_TESTING && qps->test_sent && qps->test_seen) arx_lane_passed_test(lane);
}

static bool poll_completions(arx_lane *lane) {
  struct ibv_wc completions[BATCH];
  int count = ibv_poll_cq(lane->qps->cq, BATCH, completions);
  if (count < 0) arx_lane_fail(lane, ARX_LOSS_FAULT, "its completion queue failed");
  for (int i = 0; i < count; i++) complete(lane, &completions[i]);
  return count > 0;
}

/* Takes a closing lane's last completions. A sender counts a write as delivered once the hardware
 * acknowledges it, so this end must see the completion of every such write, and destroying a queue pair would
 * discard those completions. So the queue pairs move to the error state, and are polled up to the first
 * flushed receive, which comes after all of those completions. */
static void drain(arx_lane *lane) {
  struct ibv_qp_attr stop = {.qp_state = IBV_QPS_ERR};
  for (int which = 0; which < ARX_QUEUES; which++)
    lane->context->host.verbs()->modify_qp(lane->qps->queues[which].qp, &stop, IBV_QP_STATE);
  for (uint64_t limit =
           lane->context->host.now() + (lane->links->missed_flush ? FLUSH_LIMIT_AGAIN : FLUSH_LIMIT);
       ;) {
    bool late = lane->context->host.now() > limit;
    if (!poll_completions(lane) && (late || lane->qps->flushed)) break;
  }
  lane->links->missed_flush = !lane->qps->flushed;
}

static void close_link(arx_lane *lane) {
  if (lane->was_up) drain(lane);
  if (lane->was_up && lane->qps->hit_withdrawn) lane->loss = ARX_LOSS_INTENDED;
  arx_verbs_retire(lane);
  for (int which = 0; which < ARX_QUEUES; which++) {
    arx_send_queue *queue = &lane->qps->queues[which];
    while (queue->finished < queue->posted) finish_oldest(lane, queue, false);
  }
  lane->qps = NULL;
  arx_verbs_destroy_retired(lane->links, lane->context->now);
}

void arx_verbs_watch(arx_lane *lane) {
  arx_queue_pairs *qps = lane->qps;
  const arx_context *c = lane->context;
  uint64_t limit = 2 * c->config.lane_timeout + lane->bytes_in_flight * SLOWEST_NS_PER_BYTE;
  bool late = c->now > qps->moved_at + limit;
  if (late) poll_completions(lane);
  uint64_t posted = 0, finished = 0;
  for (int which = 0; which < ARX_QUEUES; which++)
    posted += qps->queues[which].posted, finished += qps->queues[which].finished;
  /* A stalled lane is not at fault: its peer is frozen and posts no receives, so sends cannot complete. */
  if (finished == posted || finished != qps->finished_before || lane->stalled)
    qps->moved_at = c->now;
  else if (late)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%s completed no request for %llu ms; see dmesg", lane->port.device,
                  (unsigned long long)(limit / ARX_MS));
  qps->finished_before = finished;
}

bool arx_lane_is_sending(const arx_lane *lane, const void *first, const void *end) {
  for (int which = 0; lane->qps && which < ARX_QUEUES; which++) {
    const arx_send_queue *queue = &lane->qps->queues[which];
    for (uint64_t i = queue->finished; i < queue->posted; i++) {
      uintptr_t request = (uintptr_t)queue->in_flight[i % queue->depth].cookie.request;
      if (request >= (uintptr_t)first && request < (uintptr_t)end) return true;
    }
  }
  return false;
}

const arx_link_ops arx_verbs_ops = {has_room, send_packet, repost, poll_completions, close_link};
