/* The public calls on flows. Each takes the lock and calls the flow layer. */
#include "transport/fabric.h"

#include <string.h>

#include "transport/flow/copy.h"
#include "transport/state.h"

arx_status arx_listen(unsigned flags, void *handle, arx_flow **flow, arx_error *error) {
  *flow = NULL;
  if (arx_fabric_check_running(error)) return error->status;
  ARX_LOCK_FABRIC(f);
  return arx_flow_listen(&f->flows, flags, handle, flow, error);
}

static arx_status read_handle(const void *bytes, arx_handle *handle, arx_error *error) {
  memcpy(handle, bytes, sizeof *handle);
  arx_clean_name(handle->name, sizeof handle->name);
  if (arx_fabric_check_running(error)) return error->status;
  if (handle->magic != ARX_MAGIC || !handle->node)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "a peer's handle is not arx's, so that rank uses another transport; install arx on every box, "
        "and set NCCL_NET_PLUGIN=arx and NCCL_NET=arx for every rank");
  if (handle->version != ARX_WIRE_VERSION)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "%s runs an arx with wire version %u, and this one has %d; install the same arx on every box",
        handle->name, handle->version, ARX_WIRE_VERSION);
  if (handle->job != arx_the_fabric()->context.self.job)
    return arx_fail(error, ARX_ERROR_USAGE, "%s has another value of ARX_JOB; give all ranks the same",
                    handle->name);
  return ARX_OK;
}

arx_status arx_connect_over(const void *handle, int lane, arx_flow **flow, arx_error *error) {
  arx_handle far;
  *flow = NULL;
  if (read_handle(handle, &far, error)) return error->status;
  ARX_LOCK_FABRIC(f);
  return arx_flow_connect(&f->flows, &far, lane, flow, error);
}

arx_status arx_connect(const void *handle, arx_flow **flow, arx_error *error) {
  return arx_connect_over(handle, -1, flow, error);
}

/* Finds the flow that an earlier poll began. Clearing `polled_at` keeps arx_connect_abandon and the timers
 * from closing it. */
static arx_flow *take_attempt(const arx_handle *handle) {
  ARX_LOCK_FABRIC(f);
  arx_flow *flow = handle->attempt ? f->flows.at[(handle->attempt - 1) % ARX_MAX_FLOWS] : NULL;
  if (flow && (!flow->polled_at || memcmp(flow->token, handle->token, sizeof flow->token) != 0)) flow = NULL;
  if (flow) flow->polled_at = 0;
  return flow;
}

arx_status arx_connect_poll(void *handle, const void *owner, arx_flow **flow, bool *lost, arx_error *error) {
  arx_handle far;
  *flow = NULL;
  *lost = false;
  if (read_handle(handle, &far, error)) return error->status;
  if (far.failed) { /* an earlier attempt failed, which has closed the listener too */
    *lost = far.lost;
    return arx_fail(
        error,
        far.failed > ARX_AGAIN && far.failed <= ARX_ERROR_ABORTED ? (arx_status)far.failed : ARX_ERROR_USAGE,
        "an earlier attempt to connect to %s with this handle has failed, and a handle is good for one "
        "attempt; listen again",
        far.name);
  }
  arx_flow *attempt = take_attempt(&far);
  if (!attempt && (arx_connect(handle, &attempt, error) || !attempt)) return error->status;
  far.attempt = (uint16_t)(attempt->index + 1);
  arx_status status = arx_flow_ready(attempt);
  if (status == ARX_OK) {
    *flow = attempt;
  } else if (status == ARX_AGAIN) {
    ARX_LOCK_SCOPE(attempt->context);
    attempt->owner = owner;
    attempt->owned = true;
    attempt->polled_at = attempt->context->now;
  } else {
    *error = attempt->error;
    *lost = arx_flow_is_lost(attempt);
    far.failed = (uint8_t)status;
    far.lost = *lost;
    arx_flow_close(attempt, NULL);
  }
  memcpy(handle, &far, sizeof far);
  return status;
}

void arx_connect_abandon(const void *owner, const arx_error *reason) {
  ARX_LOCK_FABRIC(f);
  ARX_EACH_FLOW (&f->flows, flow) {
    if (flow->polled_at && flow->owner == owner) arx_flow_release(flow, reason);
  }
}

arx_status arx_flow_ready(arx_flow *flow) {
  arx_fabric *f = arx_the_fabric();
  bool connected = atomic_load_explicit(&flow->connected, memory_order_acquire);
  if (connected && atomic_load_explicit(&f->announced, memory_order_relaxed)) return ARX_OK;
  ARX_LOCK_SCOPE(&f->context);
  if (!flow->waiting_since) flow->waiting_since = f->context.now;
  connected = atomic_load_explicit(&flow->connected, memory_order_relaxed);
  if (connected && !atomic_exchange(&f->announced, true)) arx_announce(&f->wireup);
  arx_status status = arx_flow_failed(flow) ? flow->error.status : ARX_AGAIN;
  return connected ? ARX_OK : status;
}

const arx_error *arx_flow_error(const arx_flow *flow) { return &flow->error; }

bool arx_flow_is_lost(const arx_flow *flow) { return flow->lost; }

arx_flow_ending arx_flow_how_ended(const arx_flow *flow) { return flow->ending; }

void arx_flow_abort(arx_flow *flow, const arx_error *reason, bool lost) {
  ARX_LOCK_SCOPE(flow->context);
  arx_flow_end(flow, reason, lost);
}

void arx_flow_set_lane_offset(arx_flow *flow, unsigned lane_offset) {
  ARX_LOCK_SCOPE(flow->context);
  flow->has_lane_offset = true;
  flow->lane_offset = lane_offset;
}

void arx_connect_abort(const void *owner, const arx_error *reason, bool lost) {
  ARX_LOCK_FABRIC(f);
  ARX_EACH_FLOW (&f->flows, flow) {
    if (flow->owned && flow->owner == owner) arx_flow_end(flow, reason, lost);
  }
}

void arx_flow_close(arx_flow *flow, const arx_error *reason) {
  if (!flow) return;
  ARX_LOCK_FABRIC(f);
  arx_flow_release(flow, reason);
  arx_regions_fence(&f->flows);
}

arx_status arx_register(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error) {
  *region = NULL;
  ARX_LOCK_SCOPE(flow->context);
  return arx_region_add(flow, start, bytes, region, error);
}

void arx_deregister(arx_flow *flow, arx_region *region) {
  if (!region) return;
  ARX_LOCK_SCOPE(flow->context);
  arx_region_remove(flow, region);
  arx_regions_fence(flow->flows);
}

arx_status arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                    arx_request **request) {
  arx_order_loads_from_gpu();
  ARX_LOCK_SCOPE(flow->context);
  return arx_flow_post(flow, true, (void *)data, bytes, region, request);
}

arx_status arx_recv(arx_flow *flow, void *data, size_t capacity, arx_region *region, arx_request **request) {
  ARX_LOCK_SCOPE(flow->context);
  arx_note_polls(flow); /* the clear-to-send needs a later pass */
  return arx_flow_post(flow, false, data, capacity, region, request);
}

void arx_await(arx_request *request) {
  atomic_store_explicit(&request->flow->awaited, request->sequence + 1, memory_order_relaxed);
}

arx_status arx_test(arx_request *request, size_t *bytes) {
  arx_flow *flow = request->flow;
  /* Load `status` first: `completed` is final once `status` is set. */
  arx_status status = atomic_load_explicit(&flow->status, memory_order_acquire);
  if (request->sequence >= atomic_load_explicit(&flow->completed, memory_order_acquire))
    return status ? status : ARX_AGAIN;
  if (bytes) *bytes = flow->is_sender ? request->bytes : request->moved;
  atomic_store_explicit(&request->in_use, false, memory_order_release); /* pairs with arx_flow_post */
  return ARX_OK;
}

arx_flow *arx_request_flow(const arx_request *request) { return request->flow; }
