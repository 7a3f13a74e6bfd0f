/* One lane's socket and slots, whatever its link. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/link/internal.h"

void arx_lane_check_socket(arx_lane *lane) {
  int failure = lane->socket.failure;
  bool backlog = arx_socket_backlog(&lane->socket);
  if (failure == EPIPE || failure == ECONNRESET) {
    arx_lane_fail(lane, ARX_LOSS_PEER_GONE, "the process there closed it or ended");
  } else if (failure) {
    errno = failure;
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its socket failed: %m");
  } else if (backlog != lane->watching_output) {
    lane->context->host.watch(lane->socket.fd, (arx_watch){ARX_ON_LANE, lane->id}, backlog);
    lane->watching_output = backlog;
  }
}

void arx_lane_send_message(arx_lane *lane, arx_message_type type, const void *body, size_t bytes) {
  arx_socket_send(&lane->socket, type, 0, (struct iovec){(void *)body, bytes}, (struct iovec){0});
  arx_lane_check_socket(lane);
}

void arx_lane_send_datagram(arx_lane *lane, const arx_datagram_header *header, const void *payload,
                            size_t bytes) {
  size_t reserved = header->urgent ? 0 : ARX_CONTROL_ROOM;
  if (arx_socket_room(&lane->socket) < reserved + sizeof *header + bytes) return;
  arx_socket_send(&lane->socket, ARX_MESSAGE_DATAGRAM, 0, (struct iovec){(void *)header, sizeof *header},
                  (struct iovec){(void *)payload, bytes});
  arx_lane_check_socket(lane);
}

void arx_lane_fail(arx_lane *lane, arx_loss loss, const char *format, ...) {
  if (lane->state >= ARX_FAILED) return;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(lane->why, sizeof lane->why, format, arguments);
  va_end(arguments);
  lane->state = ARX_FAILED;
  lane->loss = loss;
  arx_tick_by(lane->context, 0);
}

void arx_lane_passed_test(arx_lane *lane) {
  lane->state = ARX_UP;
  lane->was_up = true;
  lane->links->callbacks.up(lane);
}

void arx_lane_set_stalled(arx_lane *lane, bool stalled) {
  if (lane->stalled == stalled) return;
  lane->stalled = stalled;
  if (lane->state < ARX_FAILED) lane->links->callbacks.stalled(lane);
}

arx_status arx_lane_add_slots(arx_lane *lane, arx_queue queue, uint32_t count, arx_error *error) {
  size_t bytes = arx_slot_bytes(queue);
  arx_memory *memory = arx_memory_allocate(lane->links, count * bytes);
  arx_rx_slot *slots = calloc(count, sizeof *slots);
  arx_status status = !memory || !slots            ? arx_fail(error, ARX_ERROR_SYSTEM, "out of memory")
                      : arx_lane_pins(lane, queue) ? arx_memory_attach(memory, lane, error)
                                                   : ARX_OK;
  if (status || !memory || !slots) {
    arx_memory_release(memory);
    free(slots);
    return status;
  }
  lane->pools[queue].memory = memory;
  lane->pools[queue].slots = slots;
  for (uint32_t i = 0; i < count; i++) {
    slots[i] = (arx_rx_slot){.lane = lane, .data = memory->start + i * bytes, .queue = queue};
    lane->ops->repost(&slots[i]);
  }
  return ARX_OK;
}

void arx_lane_fail_to_pin(arx_lane *lane, const arx_error *error) {
  arx_links *links = lane->links;
  if (!links->hit_pin_limit) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.300s", error->text);
    return;
  }
  if (!links->bulk_by_socket) arx_emit(ARX_EVENT(BULK_BY_SOCKET, .why = error->text));
  links->bulk_by_socket = true;
  ARX_EACH_LANE (links, other) {
    if (other == lane || (arx_lane_pins(other, ARX_BULK) && other->pools[ARX_BULK].memory))
      arx_lane_fail(other, ARX_LOSS_INTENDED, "its relay buffers do not fit the limit on pinned memory");
  }
}

arx_rx_slot *arx_lane_copy_to_slot(arx_lane *lane, arx_queue queue, const char *data, uint32_t bytes) {
  arx_rx_slot *slot = lane->pools[queue].spare;
  if (!slot) return NULL;
  lane->pools[queue].spare = slot->next;
  memcpy(slot->data, data, bytes);
  return slot;
}

static bool take_frame(arx_lane *lane, arx_queue queue, const arx_envelope *envelope, const char *body) {
  if (arx_lane_pins(lane, queue) || lane->kind == ARX_LANE_GOSSIP_ONLY ||
      envelope->bytes > arx_slot_bytes(queue))
    return false;
  if (envelope->bytes) lane->frame_at = lane->context->now;
  lane->links->callbacks.frame(lane, queue, envelope->credits, body, envelope->bytes, NULL);
  return true;
}

/* A lane starts with one JOIN. The only exception is a status client, which sends only datagrams. */
static bool is_allowed_now(const arx_lane *lane, uint16_t type) {
  if (lane->state != ARX_JOINING) return type != ARX_MESSAGE_JOIN;
  return type == ARX_MESSAGE_DATAGRAM ? !lane->dialled : type == ARX_MESSAGE_JOIN && !lane->status_client;
}

static bool dispatch(arx_lane *lane, const arx_envelope *envelope, const char *body) {
  if (!is_allowed_now(lane, envelope->type)) return false;
  switch (envelope->type) {
    case ARX_MESSAGE_HEARTBEAT: return true;
    case ARX_MESSAGE_WAKE: arx_keep_polling(lane->context); return true;
    case ARX_MESSAGE_BYE:
      arx_lane_fail(lane, ARX_LOSS_INTENDED, "the process there closed it");
      lane->loss = ARX_LOSS_INTENDED; /* even if the lane had already failed for another reason */
      return true;
    case ARX_MESSAGE_SMALL: return take_frame(lane, ARX_SMALL, envelope, body);
    case ARX_MESSAGE_BULK: return take_frame(lane, ARX_BULK, envelope, body);
    default:
      return lane->links->callbacks.message(lane, (arx_message_type)envelope->type, body, envelope->bytes);
  }
}

bool arx_lane_read(arx_lane *lane) {
  if (lane->state >= ARX_FAILED && !lane->was_up) return false;
  bool any = false;
  /* A failed lane is read to its end, since a missed BYE would make an intended close look like a fault. */
  for (int rounds = lane->state == ARX_FAILED ? 64 : 1; rounds && arx_socket_fill(&lane->socket); rounds--) {
    arx_envelope envelope;
    const char *body;
    while ((lane->was_up || lane->state < ARX_FAILED) &&
           (body = arx_socket_next(
                &lane->socket, lane->state == ARX_JOINING ? ARX_SMALL_BYTES : ARX_BULK_BYTES, &envelope))) {
      if (!dispatch(lane, &envelope, body))
        arx_lane_fail(lane, ARX_LOSS_FAULT, "it carried a malformed message");
    }
    lane->heard_at = lane->context->now;
    any = true;
  }
  if (any) arx_lane_set_stalled(lane, false);
  arx_lane_check_socket(lane);
  return any;
}
