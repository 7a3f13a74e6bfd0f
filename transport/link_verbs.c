/* An RDMA lane's traffic: posting requests and acting on their completions.
 *
 * The provider's post and poll calls hold the barriers between this thread and the NIC: what was stored
 * before a post is what the NIC reads, and what a completion announces is there to be read. */
#include "transport/link_verbs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/flow.h"
#include "transport/handshake.h"
#include "transport/memory.h"
#include "transport/relay.h"

/* A request's id is its queue, for a receive also RECEIVE and the slot: a failed completion has no opcode. */
enum { QUEUE_MASK = 3, RECEIVE = 4, SLOT_SHIFT = 3, BATCH = 16 };
#define FLUSH_LIMIT (100 * ARX_MS)
#define FLUSH_LIMIT_AGAIN \
  (2 * ARX_MS)                     /* when the last one never came: the device is dead, or flushes nothing */
enum { SLOWEST_NS_PER_BYTE = 80 }; /* 100 Mb/s */

static void check_post(arx_lane *lane, int failure) {
  if (!failure) return;
  errno = failure;
  arx_lane_fail(lane, ARX_LOSS_FAULT, "a request was refused: %m");
}

static void post_receive(arx_lane *lane, arx_queue queue, uint64_t slot, struct ibv_sge *space) {
  struct ibv_recv_wr request = {slot << SLOT_SHIFT | RECEIVE | queue, NULL, space, space != NULL}, *refused;
  check_post(lane, ibv_post_recv(lane->pairs->queues[queue].qp, &request, &refused));
}

void arx_verbs_expect_write(arx_lane *lane) { post_receive(lane, ARX_WRITES, 0, NULL); }

static void restock(arx_slot *slot) {
  const arx_channel *channel = &slot->lane->channels[slot->channel];
  struct ibv_sge space = {(uintptr_t)slot->data, slot->channel == ARX_BULK ? ARX_BULK_BYTES : ARX_SMALL_BYTES,
                          arx_memory_on(channel->memory, slot->lane)->lkey};
  post_receive(slot->lane, slot->channel, (uint64_t)(slot - channel->slots), &space);
}

static bool has_room(const arx_lane *lane, arx_queue which) {
  const arx_send_queue *queue = &lane->pairs->queues[which];
  return queue->posted - queue->finished < queue->depth;
}

static void post(arx_lane *lane, arx_queue which, const arx_packet *packet) {
  arx_send_queue *queue = &lane->pairs->queues[which];
  size_t at = queue->posted++ % queue->depth, bytes = packet->head.iov_len + packet->body.iov_len;
  struct ibv_sge parts[2]; /* none may be empty: to the hardware a length of 0 means 2 GiB */
  struct ibv_send_wr request = {.wr_id = which,
                                .sg_list = parts,
                                .opcode =
                                    which == ARX_WRITES ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
                                .send_flags = IBV_SEND_SIGNALED,
                                .imm_data = htonl(packet->immediate),
                                .wr.rdma = {packet->far_address, packet->far_key}},
                     *refused;
  if (packet->head.iov_len) {
    char *head = memcpy(queue->heads + at * ARX_SMALL_BYTES, packet->head.iov_base, packet->head.iov_len);
    parts[request.num_sge++] = (struct ibv_sge){(uintptr_t)head, (uint32_t)packet->head.iov_len,
                                                arx_memory_on(lane->pairs->scratch, lane)->lkey};
  }
  if (packet->body.iov_len)
    parts[request.num_sge++] =
        (struct ibv_sge){(uintptr_t)packet->body.iov_base, (uint32_t)packet->body.iov_len,
                         arx_memory_on(packet->memory, lane)->lkey};
  if (bytes && bytes <= queue->inline_bytes) request.send_flags |= IBV_SEND_INLINE;
  queue->in_flight[at].ticket = packet->ticket;
  queue->in_flight[at].bytes = bytes;
  lane->bytes_in_flight += bytes;
  check_post(lane, ibv_post_send(queue->qp, &request, &refused));
}

static void send_packet(arx_lane *lane, arx_queue which, const arx_packet *packet) {
  uint64_t now = lane->fabric->now;
  post(lane, which, packet);
  if (now > lane->posted_at + ARX_WAKE_AFTER) arx_lane_say(lane, ARX_MESSAGE_WAKE, NULL, 0);
  lane->posted_at = now;
}

void arx_verbs_send_test(arx_lane *lane) {
  arx_queue_pairs *pairs = lane->pairs;
  post(lane, ARX_WRITES,
       &(arx_packet){.body = {pairs->test_source, ARX_TEST_BYTES},
                     .memory = pairs->scratch,
                     .far_key = pairs->far.test_key,
                     .far_address = pairs->far.test_address});
}

/* The dialling end writes first, since only then are both ends' queue pairs known to be connected. */
static void test_arrived(arx_lane *lane) {
  arx_queue_pairs *pairs = lane->pairs;
  pairs->test_seen = true;
  arx_verbs_load()->dereg_mr(pairs->test_mr);
  pairs->test_mr = NULL;
  if (memcmp(pairs->test_source, pairs->test_target, ARX_TEST_BYTES) != 0)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its test write arrived damaged");
  else if (!lane->dialled && lane->state == ARX_TESTING)
    arx_verbs_send_test(lane);
}

static void finish_oldest(arx_lane *lane, arx_send_queue *queue, bool sent) {
  size_t at = queue->finished++ % queue->depth;
  lane->bytes_in_flight -= queue->in_flight[at].bytes;
  arx_lane_return_ticket(&queue->in_flight[at].ticket, sent);
}

static void received(arx_lane *lane, arx_queue which, const struct ibv_wc *completion) {
  uint32_t immediate = completion->wc_flags & IBV_WC_WITH_IMM ? ntohl(completion->imm_data) : 0;
  if (which != ARX_WRITES) {
    arx_slot *slot = &lane->channels[which].slots[completion->wr_id >> SLOT_SHIFT];
    arx_relay_arrived(lane, which, immediate, slot->data, completion->byte_len, slot);
    return;
  }
  if (lane->pairs->test_seen) {
    lane->writes_seen++;
    lane->received_bytes += completion->byte_len;
    arx_receiver_write(lane, arx_write_tag_unpack(immediate), completion->byte_len);
  } else {
    test_arrived(lane);
  }
  if (lane->state < ARX_FAILED) arx_verbs_expect_write(lane);
}

static void complete(arx_lane *lane, const struct ibv_wc *completion) {
  arx_queue which = (arx_queue)(completion->wr_id & QUEUE_MASK);
  arx_queue_pairs *pairs = lane->pairs;
  bool ok = completion->status == IBV_WC_SUCCESS;
  if (!ok)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "a request failed with status %d (%s, vendor code %#x)",
                  completion->status, arx_verbs_load()->wc_status_str(completion->status),
                  completion->vendor_err);
  if (!(completion->wr_id & RECEIVE)) {
    pairs->test_sent |= ok && which == ARX_WRITES;
    finish_oldest(lane, &pairs->queues[which], ok);
  } else if (ok) {
    received(lane, which, completion);
  } else {
    pairs->flushed |= which == ARX_WRITES;
  }
  if (lane->state == ARX_TESTING && pairs->test_sent && pairs->test_seen) arx_handshake_done(lane);
}

static bool poll_completions(arx_lane *lane) {
  struct ibv_wc completions[BATCH];
  int count = ibv_poll_cq(lane->pairs->completions, BATCH, completions);
  if (count < 0) arx_lane_fail(lane, ARX_LOSS_FAULT, "its completion queue failed");
  for (int i = 0; i < count; i++) complete(lane, &completions[i]);
  return count > 0;
}

/* A sender counts a write as delivered once the hardware acknowledges it, so this end must see the
 * completion of every such write. Destroying a queue pair discards its completions; but they all come
 * before the first one that a move to the error state flushes. */
static void drain(arx_lane *lane) {
  struct ibv_qp_attr stop = {.qp_state = IBV_QPS_ERR};
  for (int which = 0; which < ARX_QUEUES; which++)
    arx_verbs_load()->modify_qp(lane->pairs->queues[which].qp, &stop, IBV_QP_STATE);
  for (uint64_t limit = arx_now() + (lane->fabric->missed_flush ? FLUSH_LIMIT_AGAIN : FLUSH_LIMIT);;) {
    bool late = arx_now() > limit;
    if (!poll_completions(lane) && (late || lane->pairs->flushed)) break;
  }
  lane->fabric->missed_flush = !lane->pairs->flushed;
}

static void close_link(arx_lane *lane) {
  if (lane->was_up) drain(lane);
  arx_verbs_destroy(lane);
  for (int which = 0; which < ARX_QUEUES; which++) {
    arx_send_queue *queue = &lane->pairs->queues[which];
    while (queue->finished < queue->posted) finish_oldest(lane, queue, false);
  }
  free(lane->pairs);
  lane->pairs = NULL;
}

void arx_verbs_watch(arx_lane *lane) {
  arx_queue_pairs *pairs = lane->pairs;
  const arx_fabric *f = lane->fabric;
  uint64_t limit = 2 * f->config.lane_timeout + lane->bytes_in_flight * SLOWEST_NS_PER_BYTE;
  bool late = f->now > pairs->moved_at + limit;
  if (late) poll_completions(lane);
  uint64_t posted = 0, finished = 0;
  for (int which = 0; which < ARX_QUEUES; which++)
    posted += pairs->queues[which].posted, finished += pairs->queues[which].finished;
  if (finished == posted || finished != pairs->finished_before)
    pairs->moved_at = f->now;
  else if (late)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%s completed no request for %llu ms; see dmesg", lane->port.device,
                  (unsigned long long)(limit / ARX_MS));
  pairs->finished_before = finished;
}

bool arx_verbs_carries(const arx_lane *lane, const arx_flow *flow) {
  for (int which = 0; lane->pairs && which < ARX_QUEUES; which++) {
    const arx_send_queue *queue = &lane->pairs->queues[which];
    for (uint64_t i = queue->finished; i < queue->posted; i++) {
      const arx_request *request = queue->in_flight[i % queue->depth].ticket.request;
      if (request && request->flow == flow) return true;
    }
  }
  return false;
}

const arx_link arx_verbs_link = {has_room, send_packet, restock, poll_completions, close_link};
