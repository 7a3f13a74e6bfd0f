/* The link of a TCP lane, and of a lane within a box: frames share the lane's socket. */
#include "transport/lane.h"

/* Kept free of frames, so that data cannot crowd out gossip and notes. */
enum { CONTROL_ROOM = 128 << 10 };

static bool has_room(const arx_lane *lane, arx_queue queue) {
  size_t needed = queue == ARX_BULK ? CONTROL_ROOM + ARX_BULK_BYTES : CONTROL_ROOM / 2;
  return arx_socket_room(&lane->socket) >= needed;
}

static void send_frame(arx_lane *lane, arx_queue queue, const arx_packet *packet) {
  arx_socket_send(&lane->socket, queue == ARX_BULK ? ARX_MESSAGE_BULK : ARX_MESSAGE_SMALL,
                  (uint16_t)packet->immediate, packet->head, packet->body);
  lane->posted_at = lane->fabric->now;
  arx_lane_check_socket(lane);
  arx_lane_return_ticket(&packet->ticket, true);
}

static void restock(arx_slot *slot) {
  arx_channel *channel = &slot->lane->channels[slot->channel];
  slot->next = channel->spare;
  channel->spare = slot;
}

/* A poll is a system call, so a lane without recent traffic is left to epoll. */
static bool poll_socket(arx_lane *lane) {
  uint64_t now = lane->fabric->now;
  if (now > lane->frame_at + ARX_TICK && now > lane->posted_at + ARX_TICK) return false;
  arx_socket_flush(&lane->socket);
  return arx_lane_read(lane);
}

static void close_link(arx_lane *lane) { arx_socket_flush(&lane->socket); }

const arx_link arx_stream_link = {has_room, send_frame, restock, poll_socket, close_link};
