/* Creating and closing flows, and posting messages. */
#include <stdlib.h>
#include <string.h>

#include "transport/flow/internal.h"

static arx_flow *new_flow(arx_flows *flows, arx_error *error) {
  arx_context *c = flows->context;
  if (c->counters.flows == ARX_MAX_FLOWS) {
    arx_fail(error, ARX_ERROR_USAGE,
             "a process can have at most %d connections; destroy communicators, or lower NCCL_MAX_NCHANNELS",
             ARX_MAX_FLOWS);
    return NULL;
  }
  arx_flow *flow = calloc(1, sizeof *flow);
  if (!flow) {
    arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
    return NULL;
  }
  do flows->last_index = (flows->last_index + 1) % ARX_MAX_FLOWS;
  while (flows->at[flows->last_index]);
  flow->context = c;
  flow->flows = flows;
  flow->index = flows->last_index;
  flow->only_lane = -1;
  flow->made_at = c->now;
  flow->next = flows->all;
  if (flow->next) flow->next->previous = flow;
  flows->all = flows->at[flow->index] = flow;
  if (!c->counters.flows++) arx_wireup_self_changed(flows->wireup);
  return flow;
}

arx_flow *arx_flow_listen(arx_flows *flows, unsigned flags, arx_handle *handle, arx_error *error) {
  const arx_identity *self = &flows->context->self;
  *handle = (arx_handle){self->magic, self->version, self->job,
                         self->node,  self->box,     .rdma = flows->wireup->ports.rdma};
  arx_shorten(handle->name, sizeof handle->name, self->name);
  memcpy(handle->hints, flows->wireup->hints, sizeof handle->hints);
  if (!flows->context->host.random(handle->token, sizeof handle->token)) {
    arx_fail(error, ARX_ERROR_SYSTEM, "getrandom failed: %m");
    return NULL;
  }
  arx_flow *flow = new_flow(flows, error);
  if (!flow) return NULL;
  flow->state = ARX_FLOW_LISTENING;
  flow->batches_cts = flags & ARX_FLOW_BATCH_CTS;
  flow->preposted = flags & ARX_FLOW_PREPOSTED;
  memcpy(flow->token, handle->token, sizeof flow->token);
  handle->flow = flow->index;
  return flow;
}

arx_flow *arx_flow_connect(arx_flows *flows, const arx_handle *handle, int lane, arx_error *error) {
  arx_flow *flow = new_flow(flows, error);
  if (!flow) return NULL;
  flow->state = ARX_FLOW_CONNECTING;
  flow->sends = true;
  flow->peer_address =
      (arx_node_address){handle->node, "", handle->box, {handle->hints[0], handle->hints[1]}, handle->rdma};
  flow->only_lane = lane;
  flow->peer = handle->node;
  flow->peer_index = handle->flow;
  flow->waiting_since = flow->heard_at = flows->context->now;
  memcpy(flow->peer_address.box, handle->name, sizeof handle->name);
  arx_flow_learn_peer(flow);
  memcpy(flow->token, handle->token, sizeof flow->token);
  arx_tick_by(flows->context, 0);
  return flow;
}

void arx_flow_free(arx_flow *flow) {
  arx_flows *flows = flow->flows;
  arx_regions_forget(flow);
  *(flow->previous ? &flow->previous->next : &flows->all) = flow->next;
  if (flow->next) flow->next->previous = flow->previous;
  flows->at[flow->index] = NULL;
  flows->context->counters.flows--;
  free(flow);
}

void arx_flow_cancel(arx_flow *flow, const arx_error *reason, bool lost) {
  if (!arx_flow_failed(flow)) flow->lost = lost;
  arx_flow_end(flow, reason, reason);
}

void arx_flow_release(arx_flow *flow, const arx_error *reason) {
  arx_error closed;
  arx_fail(&closed, ARX_ERROR_REMOTE, "%s closed the connection", flow->context->self.name);
  bool close_unsent = flow->close < ARX_CLOSE_SENT;
  if (reason ? close_unsent : !arx_flow_failed(flow))
    flow->close_kind = reason ? ARX_CONTROL_HAS_REASON : ARX_CONTROL_NO_REASON;
  arx_flow_end(flow, &closed, reason ? reason : &closed);
  if (reason && close_unsent) flow->close_reason = *reason;
  while (flow->regions) arx_region_remove(flow, flow->regions);
  if (arx_flow_owes_close(flow)) arx_flow_send_close(flow);
  flow->state = ARX_FLOW_RELEASED;
  flow->polled_at = 0;
  arx_tick_by(flow->context, 0);
}

static bool covers(const arx_region *region, const char *data, size_t bytes) {
  uintptr_t offset = region ? (uintptr_t)data - (uintptr_t)region->memory->start : 0;
  return !bytes || (region && offset <= region->memory->bytes && bytes <= region->memory->bytes - offset);
}

arx_status arx_flow_post(arx_flow *flow, bool sends, void *data, size_t bytes, arx_region *region,
                         arx_request **request) {
  arx_request *next = arx_flow_request(flow, flow->posted);
  *request = NULL;
  if (flow->sends != sends)
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT, "a connection was used in the wrong direction");
  else if (bytes > ARX_MAX_MESSAGE)
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT, "a message of %zu bytes is over the limit of %d; split it", bytes,
                  ARX_MAX_MESSAGE);
  else if (!covers(region, data, bytes))
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT,
                  "a buffer of %zu bytes is not within the memory registered for it", bytes);
  if (arx_flow_failed(flow)) return flow->error.status;
  if (atomic_load_explicit(&next->in_use, memory_order_acquire)) return ARX_AGAIN; /* pairs with arx_test */
  if (flow->posted == arx_flow_completed(flow)) flow->heard_at = flow->context->now;
  next->flow = flow;
  next->sequence = flow->posted++;
  next->data = data;
  next->region = bytes ? region : NULL;
  next->bytes = (uint32_t)bytes;
  next->moved = next->pieces = 0;
  next->landed = false;
  atomic_store_explicit(&next->in_use, true, memory_order_relaxed);
  *request = next;
  arx_keep_polling(flow->context);
  /* A receive's CTS waits for the next poll, so that those posted together share a frame. */
  if (!flow->sends || flow->active || arx_sender_pump(flow).more) arx_flow_activate(flow);
  return ARX_OK;
}

bool arx_flows_pump(arx_flows *flows) {
  arx_flow *flow = flows->first_active, *served = NULL;
  flows->first_active = NULL;
  bool any = false;
  while (flow) {
    arx_flow *next = flow->next_active;
    arx_pumped pumped = flow->sends ? arx_sender_pump(flow) : arx_receiver_pump(flow);
    any |= pumped.sent;
    if (pumped.more && pumped.sent) { /* it goes behind those that got no turn */
      flow->next_active = served;
      served = flow;
    } else {
      flow->active = false;
      if (pumped.more) arx_flow_activate(flow);
    }
    flow = next;
  }
  while ((flow = served)) {
    served = flow->next_active;
    flow->active = false;
    arx_flow_activate(flow);
  }
  return any;
}

void arx_flows_frame(arx_flows *flows, const arx_frame *frame, const char *body, uint32_t bytes) {
  arx_flow *flow = arx_flow_of_frame(flows, frame);
  if (!flow) return;
  if (flow->sends && frame->type == ARX_FRAME_CTS) arx_sender_cts(flow, frame, body, bytes);
  if (!flow->sends && frame->type == ARX_FRAME_DATA) arx_receiver_data(flow, frame, body, bytes);
}

void arx_flows_describe(const arx_flows *flows, arx_node *node) {
  ARX_EACH_FLOW (flows, flow) {
    if (arx_flow_failed(flow)) continue;
    node->flags |= ARX_NODE_BUSY;
    for (size_t i = 0; i < flow->route.relay_count && node->relay_count < ARX_MAX_NODES; i++)
      if (!arx_node_relays_through(node, flow->route.relays[i]))
        node->relays[node->relay_count++] = flow->route.relays[i];
  }
}

/* Other threads may still call in, so flows fail but are not freed. */
void arx_flows_leave(arx_flows *flows) {
  ARX_EACH_FLOW (flows, flow) {
    if (!arx_flow_failed(flow)) flow->lost = true;
    arx_flow_fail(flow, ARX_ERROR_ABORTED, "the process is exiting");
  }
}

/* A receiver's CLOSE may be the sender's only proof that a message arrived, so it is worth waiting for a
 * route. */
bool arx_flows_owe_close(const arx_flows *flows) {
  ARX_EACH_FLOW (flows, flow) {
    bool confirms = !flow->sends && arx_flow_completed(flow);
    if (arx_flow_owes_close(flow) && (confirms || arx_route_to(flows->wireup, flow->peer)->path_count))
      return true;
  }
  return false;
}
