#include "transport/relay.h"

#include <stdlib.h>
#include <string.h>

#include "transport/advice.h"
#include "transport/flow.h"
#include "transport/memory.h"

/* A message that only returns credits needs no credit, but on RDMA it uses a slot until it is polled.
 * Should the spare ones run out, the hardware retries. */
enum { SPARE_SLOTS = 16 };
enum { KEPT_FOR_NEW_LANES = 2 << 20 /* of the pinned memory */ };
static const uint32_t depth_of[ARX_CHANNELS] = {ARX_SMALL_CREDITS, ARX_BULK_CREDITS};
static const uint32_t batch_of[ARX_CHANNELS] = {16, 4};
static_assert(ARX_SMALL_CREDITS >= (int)ARX_MAX_HOPS && ARX_BULK_CREDITS >= (int)ARX_MAX_HOPS,
              "the longest path must fit");

static arx_status stock(arx_lane *lane, arx_queue channel, uint32_t count, size_t bytes, arx_error *error) {
  arx_memory *memory = arx_memory_allocate(lane->fabric, count * bytes);
  arx_slot *slots = calloc(count, sizeof *slots);
  arx_status status = memory && slots ? arx_memory_attach(memory, lane, error)
                                      : arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  if (status || !memory || !slots) {
    arx_memory_release(memory);
    free(slots);
    return status;
  }
  lane->channels[channel].memory = memory;
  lane->channels[channel].slots = slots;
  lane->channels[channel].granted = depth_of[channel];
  for (uint32_t i = 0; i < count; i++) {
    slots[i] = (arx_slot){.lane = lane, .data = memory->start + i * bytes, .channel = channel};
    lane->link->restock(&slots[i]);
  }
  return ARX_OK;
}

arx_status arx_relay_open(arx_lane *lane, arx_error *error) {
  lane->channels[ARX_SMALL].credits = ARX_SMALL_CREDITS;
  return stock(lane, ARX_SMALL, ARX_SMALL_CREDITS + SPARE_SLOTS, ARX_SMALL_BYTES, error);
}

/* Slots cannot be taken back from a lane, but the lane can be made anew without them. An idle one goes first;
 * busy ones take turns. */
static void reclaim_bulk(arx_fabric *f) {
  arx_lane *idle = NULL, *oldest = NULL;
  ARX_EACH_LANE (f, lane) {
    const arx_memory *memory = lane->channels[ARX_BULK].memory;
    if (lane->state != ARX_UP || !memory || !memory->counted || f->now < lane->granted_at + ARX_SECOND)
      continue;
    if (f->now > lane->frame_at + ARX_SECOND) idle = lane;
    if (!oldest || lane->granted_at < oldest->granted_at) oldest = lane;
  }
  if (!oldest) return;
  if (!idle)
    arx_advise_once(
        f,
        "more lanes carry relayed data than the fabric's %d MiB of pinned memory serves, so they take "
        "turns; run fewer processes on a box",
        ARX_PINNED_LIMIT >> 20);
  arx_lane_fail(idle ? idle : oldest, ARX_LOSS_MEANT, "its relay buffers are needed elsewhere");
}

void arx_relay_grant_bulk(arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  arx_error error;
  if (lane->state >= ARX_FAILED || lane->channels[ARX_BULK].granted) return;
  bool pool_is_full =
      f->counters.pinned_bytes + (size_t)ARX_BULK_CREDITS * ARX_BULK_BYTES + KEPT_FOR_NEW_LANES >
      ARX_PINNED_LIMIT;
  if (lane->domain && pool_is_full) {
    reclaim_bulk(f);
    return; /* the far end asks again */
  }
  if (stock(lane, ARX_BULK, ARX_BULK_CREDITS, ARX_BULK_BYTES, &error)) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.300s", error.text);
    return;
  }
  lane->channels[ARX_BULK].owed = ARX_BULK_CREDITS;
  lane->frame_at = lane->granted_at = f->now;
}

/* The rule that prevents deadlock: a frame leaves one credit for each hop that it has yet to make. */
static bool admits(arx_lane *lane, arx_queue channel, uint32_t hops_after) {
  if (lane->channels[channel].credits > hops_after) return lane->link->has_room(lane, channel);
  if (channel == ARX_BULK && lane->fabric->now >= lane->ask_bulk_at) {
    lane->ask_bulk_at = lane->fabric->now + ARX_TICK;
    arx_lane_say(lane, ARX_MESSAGE_WANT_BULK, NULL, 0);
  }
  return false;
}

static uint32_t take_owed(arx_lane *lane) {
  uint32_t both = lane->channels[ARX_SMALL].owed | lane->channels[ARX_BULK].owed << 8;
  lane->channels[ARX_SMALL].owed = lane->channels[ARX_BULK].owed = 0;
  return both;
}

static void transmit(arx_lane *lane, arx_queue channel, arx_packet *packet) {
  lane->channels[channel].credits--;
  if (channel == ARX_BULK) {
    lane->sent_bytes += packet->head.iov_len + packet->body.iov_len - sizeof(arx_frame);
    lane->ask_bulk_at = UINT64_MAX;
  }
  packet->immediate = take_owed(lane);
  lane->link->send(lane, channel, packet);
}

arx_lane *arx_relay_admit(arx_fabric *f, const arx_path *path, arx_queue channel) {
  arx_lane *lane = arx_lane_up(f, path->labels[0]);
  return lane && admits(lane, channel, path->hops - 1U) ? lane : NULL;
}

void arx_relay_send(arx_lane *lane, const arx_path *path, arx_queue channel, arx_packet *packet) {
  arx_frame *frame = packet->head.iov_base;
  frame->hops_left = (uint8_t)(path->hops - 1);
  for (unsigned hop = 1; hop < path->hops; hop++) frame->labels[path->hops - 1 - hop] = path->labels[hop];
  transmit(lane, channel, packet);
}

void arx_relay_release(arx_slot *slot) {
  arx_channel *channel = &slot->lane->channels[slot->channel];
  channel->held--;
  channel->owed++;
  if (slot->lane->state < ARX_FAILED) slot->lane->link->restock(slot);
}

static void queue_for_next_lane(arx_slot *slot) {
  arx_fabric *f = slot->lane->fabric;
  arx_frame *frame = (arx_frame *)slot->data;
  uint32_t hops_after = --frame->hops_left;
  arx_lane *next = arx_lane_up(f, frame->labels[hops_after]);
  slot->lane->channels[slot->channel].held++;
  f->relayed_at = f->now;
  arx_keep_hot(f, f->now);
  if (!next) { /* the map will tell the sender, which sends again by another way */
    arx_relay_release(slot);
    return;
  }
  arx_channel *channel = &next->channels[slot->channel];
  slot->next = NULL;
  *(channel->first[hops_after] ? &channel->last[hops_after]->next : &channel->first[hops_after]) = slot;
  channel->last[hops_after] = slot;
  channel->waiting |= 1U << hops_after;
}

static bool take_credits(arx_lane *lane, uint32_t credits) {
  lane->channels[ARX_SMALL].credits += credits & 0xff;
  lane->channels[ARX_BULK].credits += credits >> 8 & 0xff;
  return lane->channels[ARX_SMALL].credits <= ARX_SMALL_CREDITS &&
         lane->channels[ARX_BULK].credits <= ARX_BULK_CREDITS;
}

void arx_relay_arrived(arx_lane *lane, arx_queue channel, uint32_t credits, const char *data, uint32_t bytes,
                       arx_slot *slot) {
  arx_channel *own = &lane->channels[channel];
  arx_frame frame = {0};
  bool sound = take_credits(lane, credits) &&
               (!bytes || (bytes >= sizeof frame && own->held + own->owed < own->granted));
  if (sound && bytes) memcpy(&frame, data, sizeof frame);
  if (!sound || frame.hops_left >= ARX_MAX_HOPS) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "it carried a malformed frame");
    return;
  }
  arx_keep_warm(lane->fabric);
  if (bytes && (channel == ARX_BULK || !lane->domain)) lane->frame_at = lane->fabric->now;
  if (bytes && channel == ARX_BULK) lane->received_bytes += bytes - sizeof frame;
  if (frame.hops_left) {
    if (!slot && (slot = own->spare)) {
      own->spare = slot->next;
      memcpy(slot->data, data, bytes);
    }
    if (!slot) return; /* only on a failed lane, whose slots are not restocked */
    slot->bytes = bytes;
    queue_for_next_lane(slot);
    return;
  }
  if (bytes) {
    arx_flow_frame(lane->fabric, &frame, data + sizeof frame, bytes - (uint32_t)sizeof frame);
    own->owed++;
  }
  if (slot && lane->state < ARX_FAILED) lane->link->restock(slot);
}

static arx_slot *dequeue(arx_channel *channel, uint32_t hops_after) {
  arx_slot *slot = channel->first[hops_after];
  channel->first[hops_after] = slot->next;
  if (!slot->next) channel->waiting &= ~(1U << hops_after);
  return slot;
}

static void pass_on(arx_lane *lane, arx_slot *slot) {
  struct iovec whole = {slot->data, slot->bytes};
  if (slot->channel == ARX_SMALL) {
    transmit(lane, ARX_SMALL, &(arx_packet){.head = whole});
    arx_relay_release(slot);
    return;
  }
  arx_error error;
  arx_memory *memory = slot->lane->channels[ARX_BULK].memory;
  if (arx_memory_attach(memory, lane, &error)) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.300s", error.text);
    arx_relay_release(slot);
    return;
  }
  lane->fabric->counters.relayed_bytes += slot->bytes - sizeof(arx_frame);
  transmit(lane, ARX_BULK, &(arx_packet){.body = whole, .memory = memory, .ticket.slot = slot});
}

bool arx_relay_forward(arx_lane *lane) {
  bool any = false;
  for (arx_queue which = 0; which < (arx_queue)ARX_CHANNELS; which++) {
    arx_channel *channel = &lane->channels[which];
    /* The queues take turns, and one that cannot send holds up no other. */
    for (uint32_t queue = channel->served, refused = 0;
         channel->waiting && refused < ARX_MAX_HOPS && lane->state == ARX_UP;) {
      queue = (queue + 1) % ARX_MAX_HOPS;
      refused++;
      if (!(channel->waiting >> queue & 1) || !admits(lane, which, queue)) continue;
      pass_on(lane, dequeue(channel, queue));
      channel->served = queue;
      refused = 0;
      any = true;
    }
  }
  return any;
}

/* Credits go back in batches, but at once if the far end may be short of them for some frame. */
static bool credits_are_due(const arx_lane *lane, arx_queue which) {
  const arx_channel *channel = &lane->channels[which];
  return channel->owed >= batch_of[which] ||
         (channel->owed && channel->granted - channel->held - channel->owed < ARX_MAX_HOPS);
}

bool arx_relay_return_credits(arx_lane *lane) {
  if (lane->state != ARX_UP || !(credits_are_due(lane, ARX_SMALL) || credits_are_due(lane, ARX_BULK)) ||
      !lane->link->has_room(lane, ARX_SMALL))
    return false;
  lane->link->send(lane, ARX_SMALL, &(arx_packet){.immediate = take_owed(lane)});
  return true;
}

void arx_relay_drop_waiting(arx_lane *lane) {
  for (int which = 0; which < ARX_CHANNELS; which++) {
    arx_channel *channel = &lane->channels[which];
    while (channel->waiting) arx_relay_release(dequeue(channel, (uint32_t)__builtin_ctz(channel->waiting)));
  }
}

void arx_relay_free(arx_lane *lane) {
  for (int which = 0; which < ARX_CHANNELS; which++) {
    arx_memory_release(lane->channels[which].memory);
    free(lane->channels[which].slots);
  }
}
