/* What both ends of a flow do: advancing, failing, and telling the other. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "transport/flow/internal.h"

static void set_failed(arx_flow *flow) {
  flow->state = ARX_FLOW_FAILED;
  atomic_store_explicit(&flow->status, flow->error.status, memory_order_release);
  arx_wireup_self_changed(flow->flows->wireup);
}

void arx_flow_end(arx_flow *flow, const arx_error *error, bool lost) {
  if (arx_flow_failed(flow)) return;
  flow->error = flow->close_reason = *error;
  flow->lost = lost;
  flow->owes_close = flow->state != ARX_FLOW_LISTENING && flow->state != ARX_FLOW_DRAINING;
  flow->heard_at = flow->retry_at = flow->context->now;
  set_failed(flow);
}

void arx_flow_fail(arx_flow *flow, arx_status status, const char *format, ...) {
  if (arx_flow_failed(flow)) return;
  arx_error error = {status};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error.text, sizeof error.text, format, arguments);
  va_end(arguments);
  arx_flow_end(flow, &error, flow->lost);
  arx_fail(&flow->close_reason, status == ARX_ERROR_USAGE ? status : ARX_ERROR_REMOTE, "%s reports: %.700s",
           flow->context->self.name, error.text);
}

void arx_flow_advance(arx_flow *flow, uint64_t completed) {
  if (arx_flow_failed(flow)) return;
  atomic_store_explicit(&flow->completed, completed, memory_order_release);
  if (flow->state == ARX_FLOW_DRAINING && completed >= flow->peer_final) set_failed(flow);
}

void arx_flow_activate(arx_flow *flow) {
  arx_flows *flows = flow->flows;
  if (flow->active) return;
  flow->active = true;
  flow->next_active = NULL;
  *(flows->first_active ? &flows->last_active->next_active : &flows->first_active) = flow;
  flows->last_active = flow;
}

bool arx_flow_in_flight(const arx_flow *flow) {
  for (size_t i = 0; i < ARX_FLOW_DEPTH; i++)
    if (flow->requests[i].in_flight) return true;
  return false;
}

void arx_control_send(arx_flows *flows, uint64_t to, arx_control *control, const arx_error *reason) {
  size_t text_bytes = reason ? strnlen(reason->text, sizeof control->text - 1) : 0;
  if (reason) {
    control->status = (uint8_t)reason->status;
    memcpy(control->text, reason->text, text_bytes);
  }
  /* Only CLOSE and CLOSED may go without a route. If a PROBE could, the flow would never time out. */
  bool closes = control->type == ARX_CONTROL_CLOSE || control->type == ARX_CONTROL_CLOSED;
  arx_datagram_header header = {.to = to, .service = ARX_SERVICE_FLOWS, .urgent = true, .any_lane = closes};
  arx_forward_datagram(flows->forward, header, control, offsetof(arx_control, text) + text_bytes);
}

void arx_flow_send_control(const arx_flow *flow, arx_control *control) {
  control->to_flow = flow->peer_index;
  control->from_flow = flow->index;
  control->epoch = flow->epoch;
  memcpy(control->token, flow->token, sizeof control->token);
  arx_control_send(flow->flows, flow->peer, control,
                   control->type == ARX_CONTROL_CLOSE ? &flow->close_reason : NULL);
}

void arx_flow_send_close(arx_flow *flow) {
  arx_flow_send_control(flow, &(arx_control){.type = ARX_CONTROL_CLOSE,
                                             .completed = arx_flow_completed(flow),
                                             .quiesced = !arx_flow_in_flight(flow),
                                             .lost = flow->lost,
                                             .ending = (uint8_t)flow->peer_ending});
  flow->close_sent = true;
  flow->retry_at = flow->context->now + ARX_FIRST_RETRY;
}
