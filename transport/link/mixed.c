/* The link of an RDMA lane that cannot pin slots for bulk frames (see arx_lane_fail_to_pin). Bulk frames go
 * over the lane's socket, and all else over RDMA. That is safe because nothing depends on order between
 * queues. */
#include "transport/link/internal.h"

static const arx_link_ops *link_of(arx_queue queue) {
  return queue == ARX_BULK ? &arx_stream_ops : &arx_verbs_ops;
}

static bool has_room(const arx_lane *lane, arx_queue queue) { return link_of(queue)->has_room(lane, queue); }

static void send_packet(arx_lane *lane, arx_queue queue, const arx_packet *packet) {
  link_of(queue)->send(lane, queue, packet);
}

static void repost(arx_rx_slot *slot) { link_of(slot->queue)->repost(slot); }

static bool poll_both(arx_lane *lane) {
  bool any = arx_verbs_ops.poll(lane);
  bool socket_is_busy = arx_socket_backlog(&lane->socket) || lane->context->now < lane->frame_at + ARX_TICK;
  return (socket_is_busy && arx_stream_ops.poll(lane)) || any;
}

static void close_both(arx_lane *lane) {
  arx_stream_ops.close(lane);
  arx_verbs_ops.close(lane);
}

const arx_link_ops arx_mixed_ops = {has_room, send_packet, repost, poll_both, close_both};
