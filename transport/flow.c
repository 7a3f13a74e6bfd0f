#include "transport/flow.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "transport/gossip.h"
#include "transport/memory.h"

arx_flow *arx_flow_new(arx_fabric *f, arx_error *error) {
  if (f->counters.flows == ARX_MAX_FLOWS) {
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
  do f->last_flow = (f->last_flow + 1) % ARX_MAX_FLOWS;
  while (f->flow_at[f->last_flow]);
  flow->fabric = f;
  flow->index = f->last_flow;
  flow->only_lane = -1;
  flow->next = f->flows;
  if (flow->next) flow->next->previous = flow;
  f->flows = f->flow_at[flow->index] = flow;
  if (!f->counters.flows++) arx_gossip_self_changed(f);
  return flow;
}

void arx_flow_free(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  arx_regions_forget(flow);
  *(flow->previous ? &flow->previous->next : &f->flows) = flow->next;
  if (flow->next) flow->next->previous = flow->previous;
  f->flow_at[flow->index] = NULL;
  f->counters.flows--;
  free(flow);
}

static void set_failed(arx_flow *flow) {
  atomic_store_explicit(&flow->status, flow->error.status, memory_order_release);
  arx_gossip_self_changed(flow->fabric);
}

void arx_flow_end(arx_flow *flow, const arx_error *here, const arx_error *there) {
  if (arx_flow_failed(flow)) return;
  flow->error = *here;
  flow->farewell = *there;
  flow->owes_farewell = (flow->epoch || flow->sends) && !flow->peer_closed; /* a listener knows nobody yet */
  flow->heard_at = flow->retry_at = flow->fabric->now;
  set_failed(flow);
}

void arx_flow_fail(arx_flow *flow, arx_status status, const char *format, ...) {
  arx_error here = {status}, there;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(here.text, sizeof here.text, format, arguments);
  va_end(arguments);
  arx_fail(&there, status == ARX_ERROR_USAGE ? status : ARX_ERROR_REMOTE, "%s reports: %.700s",
           flow->fabric->self.name, here.text);
  arx_flow_end(flow, &here, &there);
}

void arx_flow_let_go(arx_flow *flow, const arx_error *reason) {
  arx_error closed;
  arx_fail(&closed, ARX_ERROR_REMOTE, "%s closed the connection", flow->fabric->self.name);
  if (reason ? !flow->said_farewell : !arx_flow_failed(flow))
    flow->farewell_kind = reason ? ARX_NOTE_EXPLAINED : ARX_NOTE_LEFT;
  arx_flow_end(flow, &closed, reason ? reason : &closed);
  if (reason && !flow->said_farewell) flow->farewell = *reason;
  while (flow->regions) arx_region_remove(flow, flow->regions);
  if (flow->owes_farewell) arx_flow_send_farewell(flow);
  flow->closed = true;
  flow->polled_at = 0;
  arx_remind(flow->fabric, 0);
}

void arx_flow_advance(arx_flow *flow, uint64_t completed) {
  if (arx_flow_failed(flow)) return;
  atomic_store_explicit(&flow->completed, completed, memory_order_release);
  if (flow->peer_closed && completed >= flow->peer_final) set_failed(flow);
}

static bool covers(const arx_region *region, const char *data, size_t bytes) {
  uintptr_t offset = region ? (uintptr_t)data - (uintptr_t)region->memory->start : 0;
  return !bytes || (region && offset <= region->memory->bytes && bytes <= region->memory->bytes - offset);
}

arx_status arx_flow_post(arx_flow *flow, void *data, size_t bytes, arx_region *region,
                         arx_request **request) {
  arx_request *next = arx_flow_request(flow, flow->posted);
  *request = NULL;
  if (bytes > ARX_MAX_MESSAGE)
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT, "a message of %zu bytes is over the limit of %d; split it", bytes,
                  ARX_MAX_MESSAGE);
  else if (!covers(region, data, bytes))
    arx_flow_fail(flow, ARX_ERROR_ARGUMENT,
                  "a buffer of %zu bytes is not within the memory registered for it", bytes);
  if (arx_flow_failed(flow)) return flow->error.status;
  if (atomic_load_explicit(&next->in_use, memory_order_acquire)) return ARX_AGAIN; /* pairs with arx_test */
  if (flow->posted == arx_flow_completed(flow)) flow->heard_at = flow->fabric->now;
  next->flow = flow;
  next->sequence = flow->posted++;
  next->data = data;
  next->region = bytes ? region : NULL;
  next->bytes = (uint32_t)bytes;
  next->moved = next->pieces = 0;
  next->landed = false;
  atomic_store_explicit(&next->in_use, true, memory_order_relaxed);
  *request = next;
  arx_keep_warm(flow->fabric);
  /* A receive's offer waits for the next poll, so that those posted together share a frame. */
  if (!flow->sends || flow->active || arx_sender_pump(flow).more) arx_flow_activate(flow);
  return ARX_OK;
}

void arx_flow_activate(arx_flow *flow) {
  arx_fabric *f = flow->fabric;
  if (flow->active) return;
  flow->active = true;
  flow->next_active = NULL;
  *(f->first_active ? &f->last_active->next_active : &f->first_active) = flow;
  f->last_active = flow;
}

bool arx_flows_pump(arx_fabric *f) {
  arx_flow *flow = f->first_active, *served = NULL;
  f->first_active = NULL;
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

void arx_flow_frame(arx_fabric *f, const arx_frame *frame, const char *body, uint32_t bytes) {
  arx_flow *flow = f->flow_at[frame->flow % ARX_MAX_FLOWS];
  if (!flow || flow->token[0] != frame->key || !flow->epoch || flow->epoch != frame->epoch ||
      arx_flow_failed(flow))
    return;
  flow->heard_at = f->now;
  if (flow->sends && frame->type == ARX_FRAME_OFFERS) arx_sender_offers(flow, frame, body, bytes);
  if (!flow->sends && frame->type == ARX_FRAME_DATA) arx_receiver_data(flow, frame, body, bytes);
}
