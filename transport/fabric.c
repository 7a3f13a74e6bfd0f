/* The calls on flows: each takes the lock and hands over to the part that does the work. */
#include "transport/fabric.h"

#include <stdio.h>
#include <string.h>

#include "transport/advice.h"
#include "transport/copy.h"
#include "transport/discovery.h"
#include "transport/flow.h"
#include "transport/gossip.h"
#include "transport/progress.h"
#include "transport/survey.h"

/* A new flow, with the lock taken; or NULL, without it. */
static arx_flow *begin_flow(arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  if (arx_fabric_running(NULL, error)) return NULL;
  arx_lock(f);
  arx_flow *flow = arx_fabric_running(f, error) ? NULL : arx_flow_new(f, error);
  if (!flow) arx_unlock(f);
  return flow;
}

arx_status arx_listen(unsigned flags, void *handle, arx_flow **flow, arx_error *error) {
  arx_handle made = {0};
  *flow = NULL;
  if (!arx_random(made.token, sizeof made.token))
    return arx_fail(error, ARX_ERROR_SYSTEM, "getrandom failed: %m");
  arx_flow *listener = *flow = begin_flow(error);
  if (!listener) return error->status;
  arx_fabric *f = listener->fabric;
  listener->batches_offers = flags & ARX_FLOW_BATCH_OFFERS;
  memcpy(listener->token, made.token, sizeof made.token);
  made.from = f->self;
  made.flow = listener->index;
  made.rdma = f->ports.rdma;
  arx_discovery_hints(f, made.hints);
  arx_unlock(f);
  memcpy(handle, &made, sizeof made);
  return ARX_OK;
}

static arx_status read_handle(const void *bytes, arx_handle *handle, arx_error *error) {
  memcpy(handle, bytes, sizeof *handle);
  arx_clean_name(handle->from.name, sizeof handle->from.name);
  if (arx_fabric_running(NULL, error)) return error->status;
  if (handle->from.magic != ARX_MAGIC || !handle->from.node)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "a peer's handle is not arx's, so that rank uses another transport; install arx on every box, "
        "and set NCCL_NET_PLUGIN=arx and NCCL_NET=arx for every rank");
  if (handle->from.version != ARX_WIRE_VERSION)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "%s runs an arx with wire version %u, and this one has %d; install the same arx on every box",
        handle->from.name, handle->from.version, ARX_WIRE_VERSION);
  if (handle->from.job != arx_the_fabric()->self.job)
    return arx_fail(error, ARX_ERROR_USAGE, "%s has another value of ARX_JOB; give all ranks the same",
                    handle->from.name);
  return ARX_OK;
}

arx_status arx_connect_over(const void *handle, int lane, arx_flow **flow, arx_error *error) {
  arx_handle far;
  arx_flow *sender = *flow = read_handle(handle, &far, error) ? NULL : begin_flow(error);
  if (!sender) return error->status;
  arx_fabric *f = sender->fabric;
  sender->sends = true;
  sender->handle = far;
  sender->only_lane = lane;
  sender->peer = far.from.node;
  sender->peer_index = far.flow;
  sender->waiting_since = sender->heard_at = f->now;
  memcpy(sender->peer_name, far.from.name, sizeof sender->peer_name);
  memcpy(sender->token, far.token, sizeof far.token);
  arx_remind(f, 0);
  arx_unlock(f);
  return ARX_OK;
}

arx_status arx_connect(const void *handle, arx_flow **flow, arx_error *error) {
  return arx_connect_over(handle, -1, flow, error);
}

/* Until it is put back, nothing else can close the attempt. */
static arx_flow *take_attempt(const arx_handle *handle) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  arx_flow *flow = handle->attempt ? f->flow_at[(handle->attempt - 1) % ARX_MAX_FLOWS] : NULL;
  if (flow && (!flow->polled_at || memcmp(flow->token, handle->token, sizeof flow->token) != 0)) flow = NULL;
  if (flow) flow->polled_at = 0;
  arx_unlock(f);
  return flow;
}

arx_status arx_connect_poll(void *handle, const void *owner, arx_flow **flow, bool *lost, arx_error *error) {
  arx_handle far;
  *flow = NULL;
  *lost = false;
  if (read_handle(handle, &far, error)) return error->status;
  arx_flow *attempt = take_attempt(&far);
  if (!attempt && (arx_connect(handle, &attempt, error) || !attempt)) return error->status;
  far.attempt = attempt->index + 1U;
  memcpy(handle, &far, sizeof far);
  arx_status status = arx_flow_ready(attempt);
  if (status == ARX_OK) {
    *flow = attempt;
  } else if (status == ARX_AGAIN) {
    arx_fabric *f = attempt->fabric;
    arx_lock(f);
    attempt->owner = owner;
    attempt->owned = true;
    attempt->polled_at = f->now;
    arx_unlock(f);
  } else {
    *error = attempt->error;
    *lost = arx_flow_is_lost(attempt);
    arx_flow_close(attempt, NULL);
  }
  return status;
}

void arx_connect_abandon(const void *owner, const arx_error *reason) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  ARX_EACH_FLOW (f, flow) {
    if (flow->polled_at && flow->owner == owner) arx_flow_let_go(flow, reason);
  }
  arx_unlock(f);
}

arx_status arx_flow_ready(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  bool met = atomic_load_explicit(&flow->met, memory_order_acquire);
  if (met && atomic_load_explicit(&f->announced, memory_order_relaxed)) return ARX_OK;
  arx_lock(f);
  if (!flow->waiting_since) flow->waiting_since = f->now;
  met = atomic_load_explicit(&flow->met, memory_order_relaxed);
  if (met && !atomic_exchange(&f->announced, true)) arx_announce(f);
  arx_status status = arx_flow_failed(flow) ? flow->error.status : ARX_AGAIN;
  arx_unlock(f);
  return met ? ARX_OK : status;
}

const arx_error *arx_flow_error(const arx_flow *flow) { return &flow->error; }

bool arx_flow_is_lost(const arx_flow *flow) { return flow->lost; }

arx_flow_ending arx_flow_how_ended(const arx_flow *flow) { return flow->ending; }

static void abort_flow(arx_flow *flow, const arx_error *reason, bool lost) {
  if (!arx_flow_failed(flow)) flow->lost = lost;
  arx_flow_end(flow, reason, reason);
}

void arx_flow_abort(arx_flow *flow, const arx_error *reason, bool lost) {
  arx_lock(flow->fabric);
  abort_flow(flow, reason, lost);
  arx_unlock(flow->fabric);
}

void arx_connect_abort(const void *owner, const arx_error *reason, bool lost) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  ARX_EACH_FLOW (f, flow) {
    if (flow->owned && flow->owner == owner) abort_flow(flow, reason, lost);
  }
  arx_unlock(f);
}

void arx_flow_close(arx_flow *flow, const arx_error *reason) {
  if (!flow) return;
  arx_fabric *f = flow->fabric;
  arx_lock(f);
  arx_flow_let_go(flow, reason);
  arx_regions_fence(f);
  arx_unlock(f);
}

arx_status arx_register(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error) {
  *region = NULL;
  arx_lock(flow->fabric);
  arx_status status = arx_region_add(flow, start, bytes, region, error);
  arx_unlock(flow->fabric);
  return status;
}

void arx_deregister(arx_flow *flow, arx_region *region) {
  if (!region) return;
  arx_lock(flow->fabric);
  arx_region_remove(flow, region);
  arx_regions_fence(flow->fabric);
  arx_unlock(flow->fabric);
}

static arx_status post(arx_flow *flow, bool sends, void *data, size_t bytes, arx_region *region,
                       arx_request **request) {
  arx_lock(flow->fabric);
  if (flow->sends != sends)
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT, "a connection was used in the wrong direction");
  arx_status status = arx_flow_post(flow, data, bytes, region, request);
  arx_unlock(flow->fabric);
  return status;
}

arx_status arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                    arx_request **request) {
  arx_order_loads_from_gpu();
  return post(flow, true, (void *)data, bytes, region, request);
}

arx_status arx_recv(arx_flow *flow, void *data, size_t capacity, arx_region *region, arx_request **request) {
  return post(flow, false, data, capacity, region, request);
}

arx_status arx_test(arx_request *request, size_t *bytes) {
  arx_flow *flow = request->flow;
  /* In this order: `completed` is final once `status` is set. */
  arx_status status = atomic_load_explicit(&flow->status, memory_order_acquire);
  if (request->sequence >= atomic_load_explicit(&flow->completed, memory_order_acquire))
    return status ? status : ARX_AGAIN;
  if (bytes) *bytes = flow->sends ? request->bytes : request->moved;
  atomic_store_explicit(&request->in_use, false, memory_order_release); /* pairs with arx_flow_post */
  return ARX_OK;
}

arx_flow *arx_request_flow(const arx_request *request) { return request->flow; }
