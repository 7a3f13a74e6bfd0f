/* Frames: the credits that admit them to a lane, and passing them on for others. */
#include <stdlib.h>
#include <string.h>

#include "transport/forward/forward.h"

/* Extra slots for messages that only return credits. Such a message needs no credit, but on RDMA it uses a
 * slot until it is polled. Should the spare slots run out, the hardware retries. */
enum { SPARE_SLOTS = 16 };
enum { KEPT_FOR_NEW_LANES = 2 << 20 /* bytes of ARX_PINNED_LIMIT that bulk slots must leave free */ };
enum { LONG_FRAME = 16 << 10 /* a frame of this size or more is copied without the lock */ };
static const uint32_t credits_per_batch[ARX_FRAME_QUEUES] = {16, 4};
static_assert(ARX_SMALL_CREDITS >= (int)ARX_MAX_HOPS && ARX_BULK_CREDITS >= (int)ARX_MAX_HOPS,
              "the longest path must fit");

/* The credits for one of a lane's two frame queues. docs/internals.md shows why they cannot deadlock. */
typedef struct window {
  uint32_t credits; /* free slots at the far end */
  uint32_t granted; /* slots at this end */
  uint32_t held;    /* granted slots whose frames wait to be passed on or copied */
  uint32_t owed;    /* granted slots that are free again, but not yet returned as credits */
  /* Frames from other lanes that wait to go out on this one, in one list for each number of hops left. */
  uint32_t waiting, served; /* a bit for each non-empty list; the list served last */
  arx_rx_slot *first[ARX_MAX_HOPS], *last[ARX_MAX_HOPS];
} window;

/* This layer's part of a lane that has been opened. */
typedef struct relay {
  window windows[ARX_FRAME_QUEUES];
  arx_forward *forward;
  /* `ask_bulk_at`: when this end may next ask the far end for bulk slots. The other two are about the bulk
   * slots at this end: when they were granted, and when they were last used. */
  uint64_t ask_bulk_at, granted_at, bulk_at;
} relay;

static relay *relay_of(const arx_lane *lane) { return lane->upper; }
static window *window_of(const arx_lane *lane, arx_queue queue) { return &relay_of(lane)->windows[queue]; }

arx_status arx_forward_opened(arx_forward *forward, arx_lane *lane, arx_error *error) {
  relay *made = lane->upper = calloc(1, sizeof *made);
  if (!made) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  made->forward = forward;
  made->windows[ARX_SMALL] = (window){.credits = ARX_SMALL_CREDITS, .granted = ARX_SMALL_CREDITS};
  return arx_lane_add_slots(lane, ARX_SMALL, ARX_SMALL_CREDITS + SPARE_SLOTS, error);
}

/* Frees pinned memory. Slots cannot be taken back from a lane, so the lane is closed and made again without
 * them. It closes an idle lane if there is one, and otherwise the lane that has had its slots longest. */
static void reclaim_bulk(arx_links *links) {
  arx_context *c = links->context;
  arx_lane *idle = NULL, *oldest = NULL;
  ARX_EACH_LANE (links, lane) {
    const arx_memory *memory = lane->pools[ARX_BULK].memory;
    if (lane->state != ARX_UP || !memory || !memory->counted ||
        c->now < relay_of(lane)->granted_at + ARX_SECOND)
      continue;
    if (c->now > relay_of(lane)->bulk_at + ARX_SECOND) idle = lane;
    if (!oldest || relay_of(lane)->granted_at < relay_of(oldest)->granted_at) oldest = lane;
  }
  if (!oldest) return;
  if (!idle) arx_emit_once(c, ARX_EVENT(RELAY_POOL_FULL, .limit_mib = ARX_PINNED_LIMIT >> 20));
  arx_lane_fail(idle ? idle : oldest, ARX_LOSS_INTENDED, "its relay buffers are needed elsewhere");
}

void arx_forward_grant_bulk(arx_lane *lane) {
  arx_context *c = lane->context;
  arx_error error;
  if (lane->state >= ARX_FAILED || window_of(lane, ARX_BULK)->granted) return;
  bool pool_is_full =
      c->counters.pinned_bytes + (size_t)ARX_BULK_CREDITS * ARX_BULK_BYTES + KEPT_FOR_NEW_LANES >
      ARX_PINNED_LIMIT;
  if (arx_lane_pins(lane, ARX_BULK) && pool_is_full) {
    reclaim_bulk(lane->links);
    return; /* the far end asks again */
  }
  if (arx_lane_add_slots(lane, ARX_BULK, ARX_BULK_CREDITS, &error)) {
    arx_lane_fail_to_pin(lane, &error);
    return;
  }
  window_of(lane, ARX_BULK)->granted = window_of(lane, ARX_BULK)->owed = ARX_BULK_CREDITS;
  relay_of(lane)->bulk_at = relay_of(lane)->granted_at = c->now;
}

/* Whether a frame may enter the lane now. The credit rule prevents deadlock: a frame must leave one credit
 * unused for each hop that it has to make after this one. */
static bool admits(arx_lane *lane, arx_queue queue, uint32_t hops_after) {
  if (window_of(lane, queue)->credits > hops_after) return lane->ops->has_room(lane, queue);
  if (queue == ARX_BULK && lane->context->now >= relay_of(lane)->ask_bulk_at) {
    relay_of(lane)->ask_bulk_at = lane->context->now + ARX_TICK;
    arx_lane_send_message(lane, ARX_MESSAGE_WANT_BULK, NULL, 0);
  }
  return false;
}

/* Packs the credits to return: those for small frames in bits 0-7, and for bulk frames in bits 8-15. */
static uint32_t take_owed(arx_lane *lane) {
  uint32_t both = window_of(lane, ARX_SMALL)->owed | window_of(lane, ARX_BULK)->owed << 8;
  window_of(lane, ARX_SMALL)->owed = window_of(lane, ARX_BULK)->owed = 0;
  return both;
}

static void transmit(arx_lane *lane, arx_queue queue, arx_packet *packet) {
  window_of(lane, queue)->credits--;
  if (queue == ARX_BULK) {
    lane->sent_bytes += packet->head.iov_len + packet->body.iov_len - sizeof(arx_frame);
    relay_of(lane)->ask_bulk_at = UINT64_MAX; /* the far end has bulk slots, so never ask again */
  }
  packet->immediate = take_owed(lane);
  lane->ops->send(lane, queue, packet);
}

arx_lane *arx_forward_admit(const arx_forward *forward, const arx_path *path, arx_queue queue) {
  arx_lane *lane = arx_lane_up(forward->links, path->lane_ids[0]);
  return lane && admits(lane, queue, path->hops - 1U) ? lane : NULL;
}

void arx_forward_send(arx_lane *lane, const arx_path *path, arx_queue queue, arx_packet *packet) {
  arx_frame *frame = packet->head.iov_base;
  frame->hops_left = (uint8_t)(path->hops - 1);
  for (unsigned hop = 1; hop < path->hops; hop++) frame->lane_ids[path->hops - 1 - hop] = path->lane_ids[hop];
  transmit(lane, queue, packet);
}

void arx_forward_release(arx_rx_slot *slot) {
  window *w = window_of(slot->lane, slot->queue);
  w->held--;
  w->owed++;
  if (slot->lane->state < ARX_FAILED) slot->lane->ops->repost(slot);
}

static void queue_for_next_lane(arx_rx_slot *slot) {
  arx_forward *forward = relay_of(slot->lane)->forward;
  arx_context *c = forward->context;
  arx_frame *frame = (arx_frame *)slot->data;
  uint32_t hops_after = --frame->hops_left;
  arx_lane *next = arx_lane_up(forward->links, frame->lane_ids[hops_after]);
  window_of(slot->lane, slot->queue)->held++;
  forward->relayed_at = c->now;
  arx_keep_spinning(c, c->now);
  if (!next) { /* the lane is gone; the sender will learn that by gossip, and resend on another route */
    arx_forward_release(slot);
    return;
  }
  window *w = window_of(next, slot->queue);
  slot->next = NULL;
  *(w->first[hops_after] ? &w->last[hops_after]->next : &w->first[hops_after]) = slot;
  w->last[hops_after] = slot;
  w->waiting |= 1U << hops_after;
  forward->waiting++;
}

static void queue_for_this_node(arx_rx_slot *slot) {
  arx_forward *forward = relay_of(slot->lane)->forward;
  window_of(slot->lane, slot->queue)->held++;
  slot->next = NULL;
  *(forward->first_arrived ? &forward->last_arrived->next : &forward->first_arrived) = slot;
  forward->last_arrived = slot;
}

arx_rx_slot *arx_forward_take_arrived(arx_forward *forward) {
  arx_rx_slot *slot = forward->first_arrived;
  forward->first_arrived = slot->next;
  return slot;
}

static bool take_credits(arx_lane *lane, uint32_t credits) {
  window_of(lane, ARX_SMALL)->credits += credits & 0xff;
  window_of(lane, ARX_BULK)->credits += credits >> 8 & 0xff;
  return window_of(lane, ARX_SMALL)->credits <= ARX_SMALL_CREDITS &&
         window_of(lane, ARX_BULK)->credits <= ARX_BULK_CREDITS;
}

void arx_forward_frame(arx_lane *lane, arx_queue queue, uint32_t credits, const char *data, uint32_t bytes,
                       arx_rx_slot *slot) {
  window *own = window_of(lane, queue);
  arx_frame frame = {0};
  bool valid = take_credits(lane, credits) &&
               (!bytes || (bytes >= sizeof frame && own->held + own->owed < own->granted));
  if (valid && bytes) memcpy(&frame, data, sizeof frame);
  if (!valid || frame.hops_left >= ARX_MAX_HOPS) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "it carried a malformed frame");
    return;
  }
  arx_keep_polling(lane->context);
  if (bytes && queue == ARX_BULK) {
    relay_of(lane)->bulk_at = lane->context->now;
    lane->received_bytes += bytes - sizeof frame;
  }
  if (frame.hops_left) {
    if (!slot && !(slot = arx_lane_copy_to_slot(lane, queue, data, bytes))) return;
    slot->bytes = bytes;
    queue_for_next_lane(slot);
    return;
  }
  if (bytes >= LONG_FRAME && slot && lane->state == ARX_UP) {
    slot->bytes = bytes;
    queue_for_this_node(slot);
    return;
  }
  if (bytes) {
    relay_of(lane)->forward->deliver(lane->context, &frame, data + sizeof frame,
                                     bytes - (uint32_t)sizeof frame);
    own->owed++;
  }
  if (slot && lane->state < ARX_FAILED) lane->ops->repost(slot);
}

static arx_rx_slot *dequeue(window *w, uint32_t hops_after) {
  arx_rx_slot *slot = w->first[hops_after];
  w->first[hops_after] = slot->next;
  if (!slot->next) w->waiting &= ~(1U << hops_after);
  return slot;
}

static void pass_on(arx_lane *lane, arx_rx_slot *slot) {
  struct iovec whole = {slot->data, slot->bytes};
  if (slot->queue == ARX_SMALL) {
    transmit(lane, ARX_SMALL, &(arx_packet){.head = whole});
    arx_forward_release(slot);
    return;
  }
  arx_error error;
  arx_memory *memory = slot->lane->pools[ARX_BULK].memory;
  if (arx_lane_pins(lane, ARX_BULK) && arx_memory_attach(memory, lane, &error)) {
    arx_lane_fail_to_pin(lane, &error);
    arx_forward_release(slot);
    return;
  }
  lane->context->counters.relayed_bytes += slot->bytes - sizeof(arx_frame);
  transmit(lane, ARX_BULK, &(arx_packet){.body = whole, .memory = memory, .cookie.slot = slot});
}

/* Sends the frames that wait for this lane. The lists, one for each number of hops left, take turns. A list
 * that cannot send holds up no other. */
static void serve(arx_forward *forward, arx_lane *lane, arx_queue queue) {
  window *w = window_of(lane, queue);
  for (uint32_t hops = w->served, refused = 0;
       w->waiting && refused < ARX_MAX_HOPS && lane->state == ARX_UP;) {
    hops = (hops + 1) % ARX_MAX_HOPS;
    refused++;
    if (!(w->waiting >> hops & 1) || !admits(lane, queue, hops)) continue;
    forward->waiting--;
    pass_on(lane, dequeue(w, hops));
    w->served = hops;
    refused = 0;
  }
}

bool arx_forward_relay(arx_forward *forward) {
  size_t before = forward->waiting;
  ARX_EACH_LANE (forward->links, lane) {
    if (lane->state != ARX_UP || !(window_of(lane, ARX_SMALL)->waiting | window_of(lane, ARX_BULK)->waiting))
      continue;
    for (arx_queue queue = 0; queue < (arx_queue)ARX_FRAME_QUEUES; queue++) serve(forward, lane, queue);
  }
  return forward->waiting != before;
}

/* Credits go back in batches, but at once if the far end has too few left for a frame on the longest path. */
static bool credits_are_due(const arx_lane *lane, arx_queue which) {
  const window *w = window_of(lane, which);
  return w->owed >= credits_per_batch[which] || (w->owed && w->granted - w->held - w->owed < ARX_MAX_HOPS);
}

bool arx_forward_return_credits(arx_forward *forward) {
  bool any = false;
  ARX_EACH_LANE (forward->links, lane) {
    if (lane->state != ARX_UP || !(window_of(lane, ARX_SMALL)->owed | window_of(lane, ARX_BULK)->owed))
      continue;
    if (!(credits_are_due(lane, ARX_SMALL) || credits_are_due(lane, ARX_BULK)) ||
        !lane->ops->has_room(lane, ARX_SMALL))
      continue;
    lane->ops->send(lane, ARX_SMALL, &(arx_packet){.immediate = take_owed(lane)});
    any = true;
  }
  return any;
}

void arx_forward_closed(arx_lane *lane) {
  relay *own = relay_of(lane);
  for (int which = 0; own && which < ARX_FRAME_QUEUES; which++) {
    window *w = &own->windows[which];
    for (; w->waiting; own->forward->waiting--)
      arx_forward_release(dequeue(w, (uint32_t)__builtin_ctz(w->waiting)));
  }
}

bool arx_forward_forget(arx_lane *lane) {
  if (lane->upper && (window_of(lane, ARX_SMALL)->held || window_of(lane, ARX_BULK)->held)) return false;
  free(lane->upper);
  return true;
}
