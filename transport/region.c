/* The memory that a flow's messages live in. */
#include <stdlib.h>

#include "transport/flow.h"
#include "transport/link_verbs.h"
#include "transport/memory.h"

arx_status arx_region_add(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error) {
  arx_fabric *f = flow->fabric;
  /* A listener does not know its sender yet, so its memory is shared with no other flow. */
  uint64_t writer = flow->sends ? 0 : flow->peer ? flow->peer : flow->token[1] | 1;
  arx_region *made = calloc(1, sizeof *made);
  arx_memory *memory = made ? arx_memory_share(f, start, bytes, writer) : NULL;
  if (!memory) {
    free(made);
    return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  }
  /* For the present route now, so that a failure comes at set-up; for a later one when it is taken. */
  for (size_t i = 0; i < flow->route.path_count; i++) {
    const arx_lane *lane = arx_lane_up(f, flow->route.paths[i].labels[0]);
    if (!lane || !arx_memory_attach(memory, lane, error)) continue;
    arx_memory_release(memory);
    free(made);
    arx_flow_fail(flow, error->status, "%s", error->text);
    return error->status;
  }
  *made = (arx_region){flow->regions, memory};
  *region = flow->regions = made;
  return ARX_OK;
}

bool arx_request_attach(const arx_request *request, const arx_lane *lane) {
  arx_error error;
  if (!request->region || !arx_memory_attach(request->region->memory, lane, &error)) return true;
  arx_flow_fail(request->flow, error.status, "%s", error.text);
  return false;
}

/* There is no way to recall one request, so the lane goes; other flows lose milliseconds and no data. */
static void give_up(arx_lane *lane) {
  arx_lane_fail(lane, ARX_LOSS_MEANT, "a connection was aborted with requests on it");
}

void arx_regions_fence(arx_fabric *f) {
  for (arx_memory *memory = f->memories; memory; memory = memory->next) {
    if (!memory->exposed) continue;
    memory->exposed = false;
    ARX_EACH_LANE (f, lane) {
      if (lane->state < ARX_CLOSED && arx_memory_on(memory, lane)) give_up(lane);
    }
  }
  arx_lanes_reap(f);
}

static void stop_sends(const arx_flow *flow) {
  ARX_EACH_LANE (flow->fabric, lane) {
    if (arx_verbs_carries(lane, flow)) give_up(lane);
  }
  arx_lanes_reap(flow->fabric);
}

void arx_region_remove(arx_flow *flow, arx_region *region) {
  bool pending = false, exposed = false;
  for (uint64_t sequence = arx_flow_completed(flow); sequence < flow->posted; sequence++) {
    arx_request *request = arx_flow_request(flow, sequence);
    if (request->region != region) continue;
    pending = true;
    /* A sender that has closed the flow with nothing in flight writes no more. */
    exposed |= flow->sends ? request->in_flight > 0 : !flow->peer_is_still;
    request->region = NULL;
  }
  if (pending && !arx_flow_failed(flow)) {
    arx_flow_fail(flow, ARX_ERROR_ABORTED, "the connection was aborted with requests pending");
    flow->retry_at += ARX_TICK; /* arx_flow_close may yet give a better reason */
  }
  if (exposed && flow->sends) stop_sends(flow);
  if (exposed && !flow->sends) region->memory->exposed = true;
  arx_region **at = &flow->regions;
  while (*at != region) at = &(*at)->next;
  *at = region->next;
  arx_memory_release(region->memory);
  free(region);
}
