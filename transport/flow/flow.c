/* Creating and closing flows, and posting messages. */
#include <stdlib.h>
#include <string.h>

#include "transport/flow/internal.h"

static arx_status new_flow(arx_flows *flows, const uint64_t token[2], arx_flow **made, arx_error *error) {
  arx_context *c = flows->context;
  if (flows->wireup->leaving) return arx_fail(error, ARX_ERROR_ABORTED, "the process is exiting");
  if (c->counters.flows == ARX_MAX_FLOWS)
    return arx_fail(
        error, ARX_ERROR_USAGE,
        "a process can have at most %d connections; destroy communicators, or lower NCCL_MAX_NCHANNELS",
        ARX_MAX_FLOWS);
  arx_flow *flow = *made = malloc(sizeof *flow);
  if (!flow) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  do flows->last_index = (flows->last_index + 1) % ARX_MAX_FLOWS;
  while (flows->at[flows->last_index]);
  *flow = (arx_flow){.context = c,
                     .flows = flows,
                     .index = flows->last_index,
                     .token = {token[0], token[1]},
                     .only_lane = -1,
                     .made_at = c->now};
  LIST_INSERT_HEAD(&flows->all, flow, in_all);
  flows->at[flow->index] = flow;
  if (!c->counters.flows++) arx_wireup_self_changed(flows->wireup);
  return ARX_OK;
}

arx_status arx_flow_listen(arx_flows *flows, unsigned flags, void *handle_bytes, arx_flow **flow,
                           arx_error *error) {
  const arx_identity *self = &flows->context->self;
  arx_handle handle = {self->magic, self->version, self->job,
                       self->node,  self->box,     .rdma = flows->wireup->ports.rdma};
  if (!flows->context->host.random(handle.token, sizeof handle.token))
    return arx_fail(error, ARX_ERROR_SYSTEM, "getrandom failed: %m");
  if (new_flow(flows, handle.token, flow, error)) return error->status;
  (*flow)->state = ARX_FLOW_LISTENING;
  (*flow)->batches_cts = flags & ARX_FLOW_BATCH_CTS;
  (*flow)->preposted = flags & ARX_FLOW_PREPOSTED;
  handle.flow = (*flow)->index;
  arx_shorten(handle.name, sizeof handle.name, self->name);
  memcpy(handle.hints, flows->wireup->hints, sizeof handle.hints);
  memcpy(handle_bytes, &handle, sizeof handle);
  return ARX_OK;
}

arx_status arx_flow_connect(arx_flows *flows, const arx_handle *handle, int lane, arx_flow **made,
                            arx_error *error) {
  if (new_flow(flows, handle->token, made, error) || !*made) return error->status;
  arx_flow *flow = *made;
  flow->state = ARX_FLOW_CONNECTING;
  flow->is_sender = true;
  flow->only_lane = lane;
  flow->peer = handle->node;
  flow->peer_index = handle->flow;
  flow->waiting_since = flow->heard_at = flows->context->now;
  flow->peer_address =
      (arx_node_address){handle->node, "", handle->box, {handle->hints[0], handle->hints[1]}, handle->rdma};
  memcpy(flow->peer_address.box, handle->name, sizeof handle->name);
  /* The handle may hold a shortened name, so the peer's link-state record is preferred. */
  arx_wireup_address_of(flows->wireup, flow->peer, &flow->peer_address);
  arx_tick_by(flows->context, 0);
  return ARX_OK;
}

void arx_flow_free(arx_flow *flow) {
  arx_flows *flows = flow->flows;
  arx_regions_end_withdrawal(flow);
  LIST_REMOVE(flow, in_all);
  flows->at[flow->index] = NULL;
  flows->context->counters.flows--;
  free(flow);
}

void arx_flow_release(arx_flow *flow, const arx_error *reason) {
  arx_error closed;
  arx_fail(&closed, ARX_ERROR_REMOTE, "%s closed the connection", flow->context->self.name);
  if (!arx_flow_failed(flow)) flow->peer_ending = ARX_ENDED_BY_PEER;
  arx_flow_end(flow, &closed, flow->lost);
  if (reason && !flow->close_sent) { /* the owner's reason replaces an earlier error too */
    flow->peer_ending = ARX_ENDED_WITH_REASON;
    flow->close_reason = *reason;
  }
  while (!LIST_EMPTY(&flow->regions)) arx_region_remove(flow, LIST_FIRST(&flow->regions));
  if (flow->owes_close) arx_flow_send_close(flow);
  flow->state = ARX_FLOW_RELEASED;
  flow->polled_at = 0;
  arx_tick_by(flow->context, 0);
}

static bool covers(const arx_region *region, const char *data, size_t bytes) {
  uintptr_t offset = region ? (uintptr_t)data - (uintptr_t)region->memory->start : 0;
  return !bytes || (region && offset <= region->memory->bytes && bytes <= region->memory->bytes - offset);
}

arx_status arx_flow_post(arx_flow *flow, bool is_send, void *data, size_t bytes, arx_region *region,
                         arx_request **request) {
  arx_request *next = arx_flow_request(flow, flow->posted);
  *request = NULL;
  if (flow->is_sender != is_send)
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
  if (!flow->is_sender || flow->active || arx_sender_pump(flow).more) arx_flow_activate(flow);
  return ARX_OK;
}

bool arx_flows_pump(arx_flows *flows) {
  arx_flow *flow = flows->first_active, *served = NULL;
  flows->first_active = NULL;
  bool any = false;
  while (flow) {
    arx_flow *next = flow->next_active;
    arx_pumped pumped = flow->is_sender ? arx_sender_pump(flow) : arx_receiver_pump(flow);
    any |= pumped.sent;
    if (pumped.more && pumped.sent) { /* this flow goes behind those that sent nothing */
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

/* An exiting process waits while this is true. A receiver's CLOSE may be the sender's only proof that a
 * message arrived, so it is worth waiting for even while there is no route to the sender. Any other CLOSE is
 * worth waiting for only if there is a route. */
bool arx_flows_owe_close(const arx_flows *flows) {
  ARX_EACH_FLOW (flows, flow) {
    bool confirms = !flow->is_sender && arx_flow_completed(flow);
    if (flow->owes_close && (confirms || arx_route_to(flows->wireup, flow->peer)->path_count)) return true;
  }
  return false;
}
