/* The receiving end of a flow. */
#include <string.h>

#include "transport/copy.h"
#include "transport/flow.h"
#include "transport/memory.h"
#include "transport/relay.h"

/* With ARX_FLOW_BATCH_OFFERS, offers wait while the sender holds more than this many times as many. */
enum { BATCH_RATIO = 3 };
/* Without it, the ratio is 1 while messages are at most this long; after a longer one, offers never wait. */
enum { SMALL_MESSAGE = 64 << 10 };

static void landed(arx_request *request) {
  arx_flow *flow = request->flow;
  uint64_t sequence = arx_flow_completed(flow);
  request->landed = true;
  flow->last_bytes = request->moved;
  while (sequence < flow->posted && arx_flow_request(flow, sequence)->landed) sequence++;
  arx_flow_advance(flow, sequence);
  if (!flow->route.direct || flow->offered < flow->posted) arx_flow_activate(flow);
}

static bool awaits(arx_flow *flow, uint64_t sequence) {
  return sequence >= arx_flow_completed(flow) && sequence < flow->offered &&
         !arx_flow_request(flow, sequence)->landed;
}

static void refuse(arx_flow *flow) {
  arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s sent data that fits no posted receive", flow->peer_name);
}

void arx_receiver_write(const arx_lane *lane, arx_write_tag tag, uint32_t bytes) {
  arx_fabric *f = lane->fabric;
  arx_flow *flow = f->flow_at[tag.flow];
  arx_keep_warm(f);
  if (!flow || flow->sends || flow->peer != lane->peer.node || tag.check != arx_write_check(flow->token) ||
      arx_flow_failed(flow))
    return;
  arx_request *request = &flow->requests[tag.slot];
  flow->heard_at = f->now;
  if (!request->flow || !awaits(flow, request->sequence) || bytes > request->bytes - request->moved) {
    refuse(flow);
    return;
  }
  request->moved += bytes;
  if (++request->pieces == tag.pieces) landed(request);
}

void arx_receiver_data(arx_flow *flow, const arx_frame *frame, const char *body, uint32_t bytes) {
  arx_request *request = arx_flow_request(flow, frame->sequence);
  uint32_t offset = frame->data.offset, total = frame->data.total;
  if (flow->syncing || !awaits(flow, frame->sequence) || total > request->bytes ||
      (uint64_t)offset + bytes > total || (uint64_t)request->moved + bytes > total) {
    refuse(flow);
    return;
  }
  if (bytes) arx_copy_for_gpu(request->data + offset, body, bytes);
  flow->fabric->counters.copied_bytes += bytes;
  request->moved += bytes;
  if (request->moved == total) landed(request);
}

void arx_receiver_sync(arx_flow *flow, const arx_note *note) {
  if (note->epoch <= flow->epoch || note->fence_count > ARX_MAX_PATHS || note->direct_count > ARX_MAX_PATHS ||
      !note->back.hops || note->back.hops > ARX_MAX_HOPS)
    return;
  flow->epoch = note->epoch; /* from here on, frames of earlier epochs are dropped */
  flow->syncing = true;
  flow->route =
      (arx_route){.path_count = note->direct_count, .direct = note->direct_count > 0, .back = note->back};
  for (size_t i = 0; i < note->direct_count; i++)
    flow->route.paths[i] = (arx_path){1, {note->direct_labels[i]}};
  flow->fence_count = note->fence_count;
  memcpy(flow->fences, note->fences, sizeof flow->fences);
  for (size_t i = 0; i < flow->fence_count; i++) {
    arx_lane *lane = arx_lane_any(flow->fabric, flow->fences[i].label);
    if (lane && lane->peer.node == flow->peer && flow->fences[i].writes == ARX_LANE_LOST)
      arx_lane_fail(lane, ARX_LOSS_FAULT, "the far end has given it up");
  }
  arx_keep_warm(flow->fabric);
  arx_flow_activate(flow);
}

/* Writes cannot be dropped on arrival as frames can. So a new epoch starts only when none of the old
 * one can still land: each old lane has delivered them all, or its queue pairs are gone. */
static bool start_epoch(arx_flow *flow) {
  for (size_t i = 0; i < flow->fence_count; i++) {
    const arx_lane *lane = arx_lane_any(flow->fabric, flow->fences[i].label);
    if (lane && lane->writes_seen < flow->fences[i].writes) return false;
  }
  flow->offered = arx_flow_completed(flow);
  for (uint64_t sequence = flow->offered; sequence < flow->posted; sequence++) {
    arx_request *request = arx_flow_request(flow, sequence);
    request->moved = request->pieces = 0;
    request->landed = false;
  }
  return true;
}

static bool describe(const arx_flow *flow, const arx_request *request, arx_offer *offer) {
  *offer = (arx_offer){.capacity = request->bytes};
  for (size_t i = 0; request->region && i < flow->route.path_count; i++) {
    const arx_lane *lane = arx_lane_up(flow->fabric, flow->route.paths[i].labels[0]);
    /* Without that lane, the sender is about to start another epoch. */
    if (!lane || !lane->domain || lane->peer.node != flow->peer || !arx_request_attach(request, lane))
      return false;
    offer->address = (uintptr_t)request->data;
    offer->keys[i] = arx_memory_on(request->region->memory, lane)->rkey;
  }
  return true;
}

static bool has_news(const arx_flow *flow) {
  uint64_t completed = arx_flow_completed(flow), fresh = flow->posted - flow->offered;
  if (flow->syncing || (!flow->route.direct && flow->acked != completed)) return true;
  if (!flow->batches_offers && flow->last_bytes > SMALL_MESSAGE) return fresh;
  return fresh && fresh * (flow->batches_offers ? BATCH_RATIO : 1) >= flow->offered - completed;
}

static bool send_offers(arx_flow *flow, arx_lane *lane) {
  struct {
    arx_frame frame;
    arx_offer offers[ARX_OFFERS_PER_FRAME];
  } message;
  message.frame = (arx_frame){.key = flow->token[0],
                              .sequence = flow->offered,
                              .completed = arx_flow_completed(flow),
                              .epoch = flow->epoch,
                              .flow = flow->peer_index,
                              .type = ARX_FRAME_OFFERS};
  size_t count = 0;
  for (; count < ARX_OFFERS_PER_FRAME && flow->offered + count < flow->posted; count++)
    if (!describe(flow, arx_flow_request(flow, flow->offered + count), &message.offers[count])) return false;
  flow->offered += count;
  flow->acked = message.frame.completed;
  flow->syncing = false;
  arx_packet packet = {.head = {&message, sizeof message.frame + count * sizeof(arx_offer)}};
  arx_relay_send(lane, &flow->route.back, ARX_SMALL, &packet);
  return true;
}

arx_pumped arx_receiver_pump(arx_flow *flow) {
  arx_pumped pumped = {false, false};
  while (flow->epoch && !arx_flow_failed(flow) && has_news(flow) &&
         arx_lane_up(flow->fabric, flow->route.back.labels[0])) {
    arx_lane *lane = arx_relay_admit(flow->fabric, &flow->route.back, ARX_SMALL);
    pumped.more = !lane || (flow->syncing && !start_epoch(flow));
    if (pumped.more || !send_offers(flow, lane)) break;
    pumped.sent = true;
  }
  return pumped;
}
