/* The receiving end of a flow. */
#include <string.h>

#include "transport/flow/internal.h"

/* With ARX_FLOW_BATCH_CTS, new CTS entries are held back while the sender has more than BATCH_RATIO unused
 * entries for each new one. */
enum { BATCH_RATIO = 3 };
/* Without ARX_FLOW_BATCH_CTS the ratio is 1, and no entry is held back after a message longer than
 * SMALL_MESSAGE. */
enum { SMALL_MESSAGE = 64 << 10 };

static void mark_landed(arx_request *request) {
  arx_flow *flow = request->flow;
  uint64_t sequence = arx_flow_completed(flow);
  request->landed = true;
  flow->last_bytes = request->moved;
  while (sequence < flow->posted && arx_flow_request(flow, sequence)->landed) sequence++;
  arx_flow_advance(flow, sequence);
  if (!flow->route.direct || flow->cleared < flow->posted) arx_flow_activate(flow);
}

static bool awaits_data(arx_flow *flow, uint64_t sequence) {
  return sequence >= arx_flow_completed(flow) && sequence < flow->cleared &&
         !arx_flow_request(flow, sequence)->landed;
}

static void refuse(arx_flow *flow) {
  arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s sent data that fits no posted receive", flow->peer_address.box);
}

void arx_flows_write(arx_flows *flows, arx_lane *lane, uint32_t immediate, uint32_t bytes) {
  arx_write_tag tag = arx_write_tag_unpack(immediate);
  arx_flow *flow = flows->at[tag.flow];
  arx_keep_polling(flows->context);
  if (!flow || flow->is_sender || flow->peer != lane->peer.node ||
      tag.check != arx_write_check(flow->token) || arx_flow_failed(flow))
    return;
  arx_request *request = &flow->requests[tag.slot];
  flow->heard_at = flows->context->now;
  if (!request->flow || !awaits_data(flow, request->sequence) || tag.part > ARX_MAX_PATHS ||
      bytes > request->bytes - request->moved) {
    refuse(flow);
    return;
  }
  request->moved += bytes;
  lane->received_bytes += bytes;
  if (tag.part != ARX_MORE_SLICES && ++request->pieces == tag.part) mark_landed(request);
}

bool arx_receiver_accepts(arx_flow *flow, const arx_frame *frame, uint32_t bytes) {
  const arx_request *request = arx_flow_request(flow, frame->sequence);
  uint32_t offset = frame->data.offset, total = frame->data.total;
  if (flow->state == ARX_FLOW_SYNCING || !awaits_data(flow, frame->sequence) || total > request->bytes ||
      (uint64_t)offset + bytes > total || (uint64_t)request->moved + bytes > total) {
    refuse(flow);
    return false;
  }
  return true;
}

void arx_receiver_copied(arx_flow *flow, const arx_frame *frame, uint32_t bytes) {
  arx_request *request = arx_flow_request(flow, frame->sequence);
  flow->context->counters.copied_bytes += bytes;
  request->moved += bytes;
  if (request->moved == frame->data.total) mark_landed(request);
}

void arx_receiver_sync(arx_flow *flow, const arx_control *control) {
  if (control->epoch <= flow->epoch || control->fence_count > ARX_MAX_PATHS ||
      control->direct_count > ARX_MAX_PATHS || !control->back.hops || control->back.hops > ARX_MAX_HOPS)
    return;
  flow->epoch = control->epoch; /* from here on, frames of earlier epochs are dropped */
  flow->state = ARX_FLOW_SYNCING;
  flow->route = (arx_route){
      .path_count = control->direct_count, .direct = control->direct_count > 0, .back = control->back};
  for (size_t i = 0; i < control->direct_count; i++)
    flow->route.paths[i] = (arx_path){1, {control->direct_lane_ids[i]}};
  flow->fence_count = control->fence_count;
  memcpy(flow->fences, control->fences, sizeof flow->fences);
  for (size_t i = 0; i < flow->fence_count; i++) {
    arx_lane *lane = arx_lane_any(flow->flows->links, flow->fences[i].lane_id);
    uint64_t writes = flow->fences[i].writes;
    if (lane && lane->peer.node == flow->peer && writes >= ARX_LANE_DROPPED) /* or ARX_LANE_LOST */
      arx_lane_fail(lane, writes == ARX_LANE_LOST ? ARX_LOSS_FAULT : ARX_LOSS_INTENDED,
                    "the far end has closed it");
  }
  arx_keep_polling(flow->context);
  arx_flow_activate(flow);
}

/* Starts the new epoch, or returns false if it must wait. Unlike frames, RDMA writes cannot be dropped on
 * arrival. So each old lane must have delivered all its writes, or lost its queue pairs. No other thread may
 * be copying a frame into the flow either. */
static bool start_epoch(arx_flow *flow) {
  if (flow->copy_in_progress) return false;
  for (size_t i = 0; i < flow->fence_count; i++) {
    const arx_lane *lane = arx_lane_any(flow->flows->links, flow->fences[i].lane_id);
    if (lane && lane->writes_seen < flow->fences[i].writes) return false;
  }
  flow->cleared = arx_flow_completed(flow);
  for (uint64_t sequence = flow->cleared; sequence < flow->posted; sequence++) {
    arx_request *request = arx_flow_request(flow, sequence);
    request->moved = request->pieces = 0;
    request->landed = false;
  }
  return true;
}

static bool make_cts(const arx_flow *flow, const arx_request *request, arx_cts *cts) {
  *cts = (arx_cts){.capacity = request->bytes};
  for (size_t i = 0; request->region && i < flow->route.path_count; i++) {
    arx_lane *lane = arx_lane_up(flow->flows->links, flow->route.paths[i].lane_ids[0]);
    /* Without that lane, the sender is about to start another epoch. */
    if (!lane || !lane->pd || lane->peer.node != flow->peer || !arx_request_attach(request, lane))
      return false;
    cts->address = (uintptr_t)request->data;
    cts->rkeys[i] = arx_memory_on(request->region->memory, lane)->rkey;
  }
  return true;
}

/* On a route that is not direct, a CTS frame also acknowledges messages, so a frame is due after each
 * message. */
static bool cts_is_due(const arx_flow *flow) {
  uint64_t completed = arx_flow_completed(flow), fresh = flow->posted - flow->cleared;
  if (flow->state == ARX_FLOW_SYNCING || (!flow->route.direct && flow->acked != completed)) return true;
  if (!flow->batches_cts && flow->last_bytes > SMALL_MESSAGE) return fresh;
  return fresh && fresh * (flow->batches_cts ? BATCH_RATIO : 1) >= flow->cleared - completed;
}

static bool send_cts(arx_flow *flow, arx_lane *lane) {
  struct {
    arx_frame frame;
    arx_cts cts[ARX_CTS_PER_FRAME];
  } message;
  message.frame = (arx_frame){.key = flow->token[0],
                              .sequence = flow->cleared,
                              .completed = arx_flow_completed(flow),
                              .epoch = flow->epoch,
                              .flow = flow->peer_index,
                              .type = ARX_FRAME_CTS};
  size_t count = 0;
  for (; count < ARX_CTS_PER_FRAME && flow->cleared + count < flow->posted; count++)
    if (!make_cts(flow, arx_flow_request(flow, flow->cleared + count), &message.cts[count])) return false;
  flow->cleared += count;
  flow->acked = message.frame.completed;
  flow->state = ARX_FLOW_OPEN;
  arx_packet packet = {.head = {&message, sizeof message.frame + count * sizeof(arx_cts)}};
  arx_forward_send(lane, &flow->route.back, ARX_SMALL, &packet);
  return true;
}

arx_pumped arx_receiver_pump(arx_flow *flow) {
  arx_pumped pumped = {false, false};
  while ((flow->state == ARX_FLOW_OPEN || flow->state == ARX_FLOW_SYNCING) && cts_is_due(flow) &&
         arx_lane_up(flow->flows->links, flow->route.back.lane_ids[0])) {
    arx_lane *lane = arx_forward_admit(flow->flows->forward, &flow->route.back, ARX_SMALL);
    pumped.more = !lane || (flow->state == ARX_FLOW_SYNCING && !start_epoch(flow));
    if (pumped.more || !send_cts(flow, lane)) break;
    pumped.sent = true;
  }
  return pumped;
}
