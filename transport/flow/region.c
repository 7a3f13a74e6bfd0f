/* The memory that a flow's messages live in. */
#include <stdlib.h>

#include "transport/flow/internal.h"

/* Closes the lane, which is the only way to cancel a posted request. Other flows lose milliseconds, and no
 * data. */
static void replace_lane(arx_lane *lane) {
  arx_lane_fail(lane, ARX_LOSS_INTENDED, "a connection was aborted with requests on it");
}

/* Records that the flow's pending receives in `memory` are withdrawn (arx_regions_fence in flow.h).
 * Deregistering stops a late write only until the same address is registered again: mlx5 gives the next
 * registration the very rkey that was just freed. So a flow remembers the range until its sender has no write
 * in flight. If before then the memory is registered again or the flow is freed, the lanes to the sender are
 * replaced. */
static void withdraw(arx_flow *flow, arx_memory *memory) {
  uintptr_t start = (uintptr_t)memory->start, end = start + memory->bytes;
  arx_memory_set_exposed(memory, true);
  if (!flow->epoch) return; /* no CTS has gone out, so the sender has no rkey */
  ARX_EACH_LANE (flow->flows->links, lane) {
    if (lane->peer.node == flow->peer)
      lane->may_refuse_until = flow->context->now + flow->context->config.lane_timeout;
  }
  if (!flow->withdrawn_end) LIST_INSERT_HEAD(&flow->flows->withdrawing, flow, in_withdrawing);
  if (!flow->withdrawn_end || start < flow->withdrawn_start) flow->withdrawn_start = start;
  if (end > flow->withdrawn_end) flow->withdrawn_end = end;
}

void arx_regions_end_withdrawal(arx_flow *flow) {
  if (!flow->withdrawn_end) return;
  flow->withdrawn_end = 0;
  LIST_REMOVE(flow, in_withdrawing);
  if (flow->peer_quiesced) return;
  ARX_EACH_LANE (flow->flows->links, lane) {
    if (lane->pd && lane->peer.node == flow->peer) replace_lane(lane);
  }
}

/* Registers the memory with the lane. Returns ARX_AGAIN if the lane has to be replaced first. */
static arx_status attach(const arx_flows *flows, arx_memory *memory, arx_lane *lane, arx_error *error) {
  uintptr_t start = (uintptr_t)memory->start;
  if (!lane->pd || arx_memory_on(memory, lane)) return ARX_OK;
  for (arx_flow *flow = LIST_FIRST(&flows->withdrawing), *next; memory->writer && flow; flow = next) {
    next = LIST_NEXT(flow, in_withdrawing);
    bool overlaps = start < flow->withdrawn_end && flow->withdrawn_start < start + memory->bytes;
    if (flow->peer_quiesced || (overlaps && flow->peer == lane->peer.node)) arx_regions_end_withdrawal(flow);
  }
  if (lane->state != ARX_UP) return ARX_AGAIN;
  arx_error refusal;
  if (!arx_memory_attach(memory, lane, &refusal)) return ARX_OK;
  if (arx_lane_fail_if_port_is_down(lane)) return ARX_AGAIN;
  *error = refusal;
  return refusal.status;
}

arx_status arx_region_add(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error) {
  arx_flows *flows = flow->flows;
  /* A listener does not know its sender yet, so a random `writer` keeps other flows from sharing its
   * memory. */
  uint64_t writer = flow->is_sender ? 0 : flow->peer ? flow->peer : flow->token[1] | 1;
  arx_region *made = calloc(1, sizeof *made);
  arx_memory *memory = made ? arx_memory_share(flows->links, start, bytes, writer) : NULL;
  if (!memory) {
    free(made);
    return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  }
  /* Registers with the current route's lanes now, so that a failure shows at set-up. Later lanes register on
   * first use. */
  for (size_t i = 0; i < flow->route.path_count; i++) {
    arx_lane *lane = arx_lane_up(flows->links, flow->route.paths[i].lane_ids[0]);
    arx_status status = lane ? attach(flows, memory, lane, error) : ARX_AGAIN;
    if (status == ARX_OK || status == ARX_AGAIN) continue;
    arx_memory_release(memory);
    free(made);
    arx_flow_fail(flow, error->status, "%s", error->text);
    return error->status;
  }
  made->memory = memory;
  LIST_INSERT_HEAD(&flow->regions, made, in_flow);
  *region = made;
  return ARX_OK;
}

bool arx_request_attach(const arx_request *request, arx_lane *lane) {
  arx_error error;
  arx_status status =
      request->region ? attach(request->flow->flows, request->region->memory, lane, &error) : ARX_OK;
  if (status != ARX_OK && status != ARX_AGAIN) arx_flow_fail(request->flow, status, "%s", error.text);
  return status == ARX_OK;
}

void arx_regions_fence(arx_flows *flows) {
  for (arx_memory *memory; (memory = LIST_FIRST(&flows->links->exposed));) {
    arx_memory_set_exposed(memory, false);
    ARX_EACH_LANE (flows->links, lane) {
      if (lane->state < ARX_CLOSED && arx_memory_on(memory, lane)) replace_lane(lane);
    }
  }
  arx_links_reap(flows->links);
}

static void stop_sends(const arx_flow *flow) {
  ARX_EACH_LANE (flow->flows->links, lane) {
    if (arx_lane_is_sending(lane, flow->requests, flow->requests + ARX_FLOW_DEPTH)) replace_lane(lane);
  }
  arx_links_reap(flow->flows->links);
}

/* Waits for a copy in arx_flows_deliver to end. That is safe with the fabric's lock held: a copy needs the
 * lock only to begin. */
static void await_copy(arx_flows *flows) {
  pthread_mutex_lock(&flows->copy_lock);
  pthread_mutex_unlock(&flows->copy_lock);
}

void arx_region_remove(arx_flow *flow, arx_region *region) {
  if (flow->copy_in_progress) await_copy(flow->flows);
  bool pending = false, exposed = false;
  for (uint64_t sequence = arx_flow_completed(flow); sequence < flow->posted; sequence++) {
    arx_request *request = arx_flow_request(flow, sequence);
    if (request->region != region) continue;
    pending = true;
    /* A sender that has closed the flow with nothing in flight writes no more. */
    exposed |= flow->is_sender ? request->in_flight > 0 : !flow->peer_quiesced;
    request->region = NULL;
  }
  if (pending && !arx_flow_failed(flow)) {
    arx_flow_fail(flow, ARX_ERROR_ABORTED, "the connection was aborted with requests pending");
    flow->retry_at += ARX_TICK; /* arx_flow_close may yet give a better reason */
  }
  if (exposed && flow->is_sender) stop_sends(flow);
  if (exposed && !flow->is_sender) withdraw(flow, region->memory);
  LIST_REMOVE(region, in_flow);
  arx_memory_release(region->memory);
  free(region);
}
