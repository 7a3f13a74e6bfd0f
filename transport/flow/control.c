/* Acts on the control messages from a flow's other end. */
#include <stdio.h>
#include <string.h>

#include "transport/flow/internal.h"

static void reply(arx_flows *flows, uint64_t from, const arx_control *control, arx_control_type type,
                  const arx_error *reason) {
  arx_control answer = {.token = {control->token[0], control->token[1]},
                        .to_flow = control->from_flow,
                        .from_flow = control->to_flow,
                        .type = (uint8_t)type,
                        .quiesced = true};
  arx_control_send(flows, from, &answer, reason);
}

/* Finds the flow that the control message is for. A listener takes as its peer the first node that sends a
 * SYNC or CLOSE with its token. Even a failed listener does, so that it can tell that node why it failed. */
static arx_flow *addressee(arx_flows *flows, uint64_t from, const arx_control *control) {
  arx_flow *flow = flows->at[control->to_flow % ARX_MAX_FLOWS];
  if (!flow || (flow->token[0] ^ control->token[0]) | (flow->token[1] ^ control->token[1])) return NULL;
  if (!flow->peer && (control->type == ARX_CONTROL_SYNC || control->type == ARX_CONTROL_CLOSE)) {
    if (flow->state == ARX_FLOW_LISTENING) flow->state = ARX_FLOW_CONNECTING;
    flow->peer = from;
    flow->peer_index = control->from_flow;
    snprintf(flow->peer_address.box, sizeof flow->peer_address.box, "the peer");
    arx_wireup_address_of(flows->wireup, flow->peer, &flow->peer_address);
  }
  return flow->peer == from && flow->peer_index == control->from_flow ? flow : NULL;
}

static void peer_closed(arx_flow *flow, const arx_control *control) {
  if (flow->state >= ARX_FLOW_DRAINING) return; /* already draining, failed or released */
  bool known = control->status > ARX_AGAIN && control->status <= ARX_ERROR_ABORTED;
  arx_fail(&flow->error, known ? (arx_status)control->status : ARX_ERROR_REMOTE, "%s", control->text);
  flow->state = ARX_FLOW_DRAINING;
  flow->lost = control->lost;
  if (control->ending <= ARX_ENDED_WITH_REASON) flow->ending = (arx_flow_ending)control->ending;
  flow->peer_final = control->completed < flow->posted ? control->completed : flow->posted;
  if (flow->is_sender)
    arx_sender_acked(flow, flow->peer_final);
  else
    arx_flow_advance(flow, arx_flow_completed(flow));
}

static void handle(arx_flows *flows, uint64_t from, const arx_control *control) {
  arx_context *c = flows->context;
  arx_flow *flow = addressee(flows, from, control);
  bool wants_answer = control->type == ARX_CONTROL_SYNC || control->type == ARX_CONTROL_PROBE;
  if (control->type == ARX_CONTROL_CLOSE && !(flow && arx_flow_in_flight(flow)))
    reply(flows, from, control, ARX_CONTROL_CLOSED, NULL);
  if (!flow && wants_answer) {
    arx_error unknown;
    arx_fail(&unknown, ARX_ERROR_REMOTE,
             "%s has no such connection: it was closed, or its handle is wrong or was used before",
             c->self.name);
    reply(flows, from, control, ARX_CONTROL_CLOSE, &unknown);
  }
  if (!flow) return;
  if (control->type == ARX_CONTROL_CLOSE || control->type == ARX_CONTROL_CLOSED) {
    flow->owes_close = false;
    flow->peer_quiesced |= control->quiesced;
  }
  if (control->type == ARX_CONTROL_CLOSE) peer_closed(flow, control);
  if (arx_flow_failed(flow)) {
    if (wants_answer && flow->close_reason.status) arx_flow_send_close(flow);
    /* A released flow can now be freed, by the next tick. */
    if (flow->state == ARX_FLOW_RELEASED) arx_tick_by(c, c->now + ARX_MS);
    return;
  }
  if (flow->state == ARX_FLOW_DRAINING) return; /* `heard_at` stays, so that draining has a time limit */
  if (flow->state != ARX_FLOW_SYNCING || !flow->is_sender) flow->heard_at = c->now;
  if (control->type == ARX_CONTROL_PROBE) reply(flows, from, control, ARX_CONTROL_ALIVE, NULL);
  if (control->type == ARX_CONTROL_SYNC && !flow->is_sender) {
    arx_receiver_sync(flow, control);
    atomic_store_explicit(&flow->connected, true, memory_order_release);
  }
}

bool arx_flows_control(arx_flows *flows, uint64_t from, const void *data, size_t bytes) {
  arx_control control = {0};
  if (bytes < offsetof(arx_control, text) || bytes > sizeof control) return false;
  memcpy(&control, data, bytes);
  arx_clean_name(control.text, sizeof control.text);
  handle(flows, from, &control);
  return true;
}
