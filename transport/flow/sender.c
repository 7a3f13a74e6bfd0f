/* The sending end of a flow. A message stays with its caller until it is known to have arrived, so any
 * message can be sent again. */
#include <string.h>

#include "transport/flow/internal.h"

/* Completes the oldest sends that have arrived, and whose buffers no link still reads. */
static void advance(arx_flow *flow) {
  uint64_t sequence = arx_flow_completed(flow);
  for (; sequence < flow->posted; sequence++) {
    const arx_request *request = arx_flow_request(flow, sequence);
    if (request->in_flight || !(request->landed || sequence < flow->acked)) break;
  }
  arx_flow_advance(flow, sequence);
}

void arx_request_finished(arx_request *request, uint32_t epoch, bool sent) {
  arx_flow *flow = request->flow;
  request->in_flight--;
  if (sent && epoch == flow->epoch && flow->route.direct && !--request->pieces)
    request->landed = request->moved == request->bytes;
  if (request->sequence == arx_flow_completed(flow)) advance(flow);
}

void arx_sender_acked(arx_flow *flow, uint64_t completed) {
  if (completed > flow->acked) flow->acked = completed;
  advance(flow);
}

static arx_packet piece_of(arx_request *request, uint32_t bytes) {
  arx_packet packet = {.cookie = {.request = request, .epoch = request->flow->epoch}};
  if (bytes) {
    packet.body = (struct iovec){request->data + request->moved, bytes};
    packet.memory = request->region->memory;
  }
  request->moved += bytes;
  request->in_flight++;
  return packet;
}

static inline arx_packet write_of(arx_request *request, const arx_cts *cts, unsigned lane, uint32_t bytes,
                                  unsigned part) {
  const arx_flow *flow = request->flow;
  uint64_t address = cts->address + request->moved;
  arx_packet packet = piece_of(request, bytes);
  packet.immediate = arx_write_tag_pack((arx_write_tag){flow->peer_index, request->sequence % ARX_FLOW_DEPTH,
                                                        part, arx_write_check(flow->token)});
  packet.remote_address = address;
  packet.rkey = cts->rkeys[lane];
  request->pieces++;
  return packet;
}

/* Writes as much of a long message as may go now, striped over the lanes if it is long enough. */
static bool write_slice(arx_request *request, const arx_cts *cts, arx_lane *const *lanes, unsigned count) {
  uint32_t left = request->bytes - request->moved;
  bool tests_one_lane = request->flow->only_lane >= 0; /* a bandwidth test, which ignores the incast bound */
  uint32_t bytes = tests_one_lane ? left : arx_incast_admit(lanes, count, left);
  if (!bytes) return false;
  arx_stripes stripes = arx_stripes_plan(lanes, count, bytes, request->flow->next_path++);
  for (unsigned piece = 0, i = stripes.first; piece < stripes.count; piece++) {
    arx_packet packet =
        write_of(request, cts, i, stripes.bytes[piece], bytes < left ? ARX_MORE_SLICES : stripes.count);
    packet.is_long = true;
    packet.is_stripe = stripes.count > 1;
    arx_lane_write(lanes[i], &packet);
    i = i + 1 < count ? i + 1 : 0;
  }
  request->flow->issued += bytes == left;
  return true;
}

/* Writes to a neighbour by RDMA, straight into the receiver's buffer. False if nothing could go yet. */
static bool write_message(arx_flow *flow, arx_request *request, const arx_cts *cts) {
  arx_lane *lanes[ARX_MAX_PATHS];
  unsigned count = flow->route.path_count;
  if (!count) return false;
  for (unsigned i = 0; i < count; i++) {
    lanes[i] = arx_lane_up(flow->flows->links, flow->route.paths[i].lane_ids[0]);
    if (!lanes[i] || !lanes[i]->ops->has_room(lanes[i], ARX_WRITES) || !arx_request_attach(request, lanes[i]))
      return false;
  }
  if (request->bytes >= ARX_LONG_MESSAGE) return write_slice(request, cts, lanes, count);
  unsigned lane = arx_stripes_choose(lanes, count, request);
  arx_packet packet = write_of(request, cts, lane, request->bytes, 1);
  arx_lane_write(lanes[lane], &packet);
  flow->issued++;
  return true;
}

/* Sends the next part of a message as one frame, on the next path that has room and a credit. */
static bool send_chunk(arx_flow *flow, arx_request *request) {
  for (unsigned tried = 0; tried < flow->route.path_count; tried++) {
    unsigned index = (flow->next_path + tried) % flow->route.path_count;
    const arx_path *path = &flow->route.paths[index];
    arx_lane *lane = arx_forward_admit(flow->flows->forward, path, ARX_BULK);
    if (!lane) continue;
    if (!arx_request_attach(request, lane)) return false;
    arx_frame frame = {.key = flow->token[0],
                       .sequence = request->sequence,
                       .data = {request->moved, request->bytes},
                       .epoch = flow->epoch,
                       .flow = flow->peer_index,
                       .type = ARX_FRAME_DATA};
    uint32_t left = request->bytes - request->moved;
    arx_packet packet = piece_of(request, left < ARX_CHUNK_BYTES ? left : ARX_CHUNK_BYTES);
    packet.head = (struct iovec){&frame, sizeof frame};
    flow->next_path = (index + 1) % flow->route.path_count;
    flow->issued += request->moved == request->bytes;
    arx_forward_send(lane, path, ARX_BULK, &packet);
    return true;
  }
  return false;
}

arx_pumped arx_sender_pump(arx_flow *flow) {
  arx_pumped pumped = {false, false};
  while (flow->state == ARX_FLOW_OPEN && flow->issued < flow->posted && flow->issued < flow->cleared) {
    arx_request *request = arx_flow_request(flow, flow->issued);
    const arx_cts *cts = &flow->cts[flow->issued % ARX_FLOW_DEPTH];
    if (request->bytes > cts->capacity) {
      arx_flow_fail(flow, ARX_ERROR_USAGE,
                    "a message of %u bytes does not fit the receive of %u bytes on %s; all ranks must make "
                    "the same calls, with the same NCCL settings",
                    request->bytes, cts->capacity, flow->peer_address.box);
    } else if (flow->route.direct ? write_message(flow, request, cts) : send_chunk(flow, request)) {
      pumped.sent = true;
    } else {
      pumped.more = true;
      break;
    }
  }
  return pumped;
}

/* Opens an epoch. The receiver has the messages before `completed`, and the rest are sent again. */
static void resume(arx_flow *flow, uint64_t completed) {
  flow->state = ARX_FLOW_OPEN;
  flow->issued = flow->cleared = completed;
  for (uint64_t sequence = completed; sequence < flow->posted; sequence++) {
    arx_request *request = arx_flow_request(flow, sequence);
    request->moved = request->pieces = 0;
  }
  flow->fence_count = flow->route.direct ? flow->route.path_count : 0;
  for (size_t i = 0; i < flow->fence_count; i++) {
    flow->fence_lanes[i] = flow->route.paths[i].lane_ids[0];
    flow->fences[i].lane_id = flow->route.far_lane_ids[i];
  }
  atomic_store_explicit(&flow->connected, true, memory_order_release);
}

void arx_sender_cts(arx_flow *flow, const arx_frame *frame, const char *body, uint32_t bytes) {
  uint64_t count = bytes / sizeof(arx_cts);
  if (flow->state == ARX_FLOW_DRAINING) return; /* the CLOSE has said all that matters */
  if (flow->state == ARX_FLOW_SYNCING && frame->completed < arx_flow_completed(flow)) {
    arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s lost a message with a lane after its NIC had acknowledged it",
                  flow->peer_address.box);
    return;
  }
  if (flow->state == ARX_FLOW_SYNCING && frame->completed <= flow->posted) resume(flow, frame->completed);
  if (flow->state == ARX_FLOW_SYNCING || frame->sequence != flow->cleared ||
      frame->completed > flow->issued || flow->cleared + count > frame->completed + ARX_FLOW_DEPTH) {
    arx_flow_fail(flow, ARX_ERROR_REMOTE, "%s sent clear-to-send messages out of order",
                  flow->peer_address.box);
    return;
  }
  for (uint64_t i = 0; i < count; i++)
    memcpy(&flow->cts[flow->cleared++ % ARX_FLOW_DEPTH], body + i * sizeof(arx_cts), sizeof(arx_cts));
  arx_sender_acked(flow, frame->completed);
  if (flow->issued < flow->posted) arx_flow_activate(flow);
}

void arx_sender_sync(arx_flow *flow) {
  arx_control control = {
      .type = ARX_CONTROL_SYNC, .back = flow->route.back, .fence_count = (uint8_t)flow->fence_count};
  control.direct_count = flow->route.direct ? (uint8_t)flow->route.path_count : 0;
  memcpy(control.direct_lane_ids, flow->route.far_lane_ids, sizeof control.direct_lane_ids);
  for (size_t i = 0; i < flow->fence_count; i++) {
    const arx_links *links = flow->flows->links;
    uint16_t lane_id = flow->fence_lanes[i];
    const arx_lane *lane = arx_lane_up(links, lane_id);
    uint64_t closed = links->dropped[lane_id % ARX_MAX_LANES] == lane_id ? ARX_LANE_DROPPED : ARX_LANE_LOST;
    control.fences[i] = (arx_fence){lane ? lane->writes_posted : closed, flow->fences[i].lane_id};
  }
  arx_flow_send_control(flow, &control);
}

void arx_sender_set_route(arx_flow *flow, const arx_route *route) {
  arx_flows *flows = flow->flows;
  if (arx_route_equal(route, &flow->route)) return;
  if (route->relay_count || flow->route.relay_count) arx_wireup_self_changed(flows->wireup);
  if (route->path_count && flow->epoch) flows->context->counters.reroutes++;
  arx_wireup_route_left(flows->wireup, &flow->route);
  flow->relay_has_left = arx_wireup_relay_is_leaving(flows->wireup, &flow->route);
  if (!flow->epoch) arx_wireup_address_of(flows->wireup, flow->peer, &flow->peer_address);
  flow->route = *route;
  flow->epoch++;
  flow->state = ARX_FLOW_SYNCING;
  flow->next_path = 0;
  flow->retry_at = flow->retry_gap = 0;
  /* Messages that landed after a lost one are sent again too, so they must not complete yet. */
  for (uint64_t sequence = arx_flow_completed(flow); sequence < flow->posted; sequence++)
    arx_flow_request(flow, sequence)->landed = false;
}
