/* The link of a TCP lane, and of a lane within a box: frames share the lane's socket. */
#include "transport/link/internal.h"

static bool has_room(const arx_lane *lane, arx_queue queue) {
  size_t needed = queue == ARX_BULK ? 2 * ARX_CONTROL_ROOM + ARX_BULK_BYTES : ARX_CONTROL_ROOM;
  return arx_socket_room(&lane->socket) >= needed;
}

static void send_frame(arx_lane *lane, arx_queue queue, const arx_packet *packet) {
  arx_socket_send(&lane->socket, queue == ARX_BULK ? ARX_MESSAGE_BULK : ARX_MESSAGE_SMALL,
                  (uint16_t)packet->immediate, packet->head, packet->body);
  lane->posted_at = lane->context->now;
  arx_lane_check_socket(lane);
  lane->links->callbacks.finished(&packet->cookie, true);
}

static void repost(arx_rx_slot *slot) {
  slot->next = slot->lane->pools[slot->queue].spare;
  slot->lane->pools[slot->queue].spare = slot;
}

/* Polls the socket, but only after recent traffic: each poll is a system call, and epoll covers an idle
 * lane. */
static bool poll_socket(arx_lane *lane) {
  uint64_t now = lane->context->now;
  if (now > lane->frame_at + ARX_TICK && now > lane->posted_at + ARX_TICK) return false;
  arx_socket_flush(&lane->socket);
  return arx_lane_read(lane);
}

static void close_link(arx_lane *lane) { arx_socket_flush(&lane->socket); }

const arx_link_ops arx_stream_ops = {has_room, send_frame, repost, poll_socket, close_link};
