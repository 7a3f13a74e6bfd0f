#include "transport/note.h"

#include <stdio.h>
#include <string.h>

#include "transport/flow.h"
#include "transport/gossip.h"

static void pass_on(arx_fabric *f, const arx_note *note) {
  const arx_route *route = arx_route_to(f, note->to);
  arx_lane *lane = route->path_count ? arx_lane_up(f, route->paths[0].labels[0]) : NULL;
  if (lane) arx_lane_say(lane, ARX_MESSAGE_NOTE, note, offsetof(arx_note, text) + note->text_bytes);
}

void arx_note_send(arx_fabric *f, arx_note *note) {
  note->from = f->self.node;
  note->hops_left = 2 * ARX_MAX_HOPS; /* maps that disagree for a moment can make a loop */
  pass_on(f, note);
}

void arx_note_to_peer(const arx_flow *flow, arx_note *note) {
  note->to = flow->peer;
  note->to_flow = flow->peer_index;
  note->from_flow = flow->index;
  note->epoch = flow->epoch;
  memcpy(note->token, flow->token, sizeof note->token);
  arx_note_send(flow->fabric, note);
}

void arx_note_set_reason(arx_note *note, const arx_error *reason) {
  note->status = (uint8_t)reason->status;
  note->text_bytes = (uint16_t)strnlen(reason->text, sizeof note->text - 1);
  memcpy(note->text, reason->text, note->text_bytes);
}

static void reply(arx_fabric *f, const arx_note *note, arx_note_type type, const arx_error *reason) {
  arx_note answer = {.to = note->from,
                     .token = {note->token[0], note->token[1]},
                     .to_flow = note->from_flow,
                     .from_flow = note->to_flow,
                     .type = (uint8_t)type,
                     .flags = ARX_NOTE_STILL};
  if (reason) arx_note_set_reason(&answer, reason);
  arx_note_send(f, &answer);
}

/* The flow that the note is for. The first SYNC with a listener's token makes its sender the peer, even
 * if the listener has failed: the sender is then told why. */
static arx_flow *addressee(arx_fabric *f, const arx_note *note) {
  arx_flow *flow = f->flow_at[note->to_flow % ARX_MAX_FLOWS];
  if (!flow || (flow->token[0] ^ note->token[0]) | (flow->token[1] ^ note->token[1])) return NULL;
  if (!flow->peer && (note->type == ARX_NOTE_SYNC || note->type == ARX_NOTE_CLOSE)) {
    int node = arx_map_find(&f->map, note->from);
    flow->peer = note->from;
    flow->peer_index = note->from_flow;
    snprintf(flow->peer_name, sizeof flow->peer_name, "%s",
             node == ARX_NO_NODE ? "the peer" : f->map.nodes[node].name);
  }
  return flow->peer == note->from && flow->peer_index == note->from_flow ? flow : NULL;
}

static void peer_closed(arx_flow *flow, const arx_note *note) {
  flow->owes_farewell = false;
  flow->peer_is_still |= note->flags & ARX_NOTE_STILL;
  if (flow->peer_closed || arx_flow_failed(flow)) return;
  bool known = note->status > ARX_AGAIN && note->status <= ARX_ERROR_ABORTED;
  arx_fail(&flow->error, known ? (arx_status)note->status : ARX_ERROR_REMOTE, "%.*s", note->text_bytes,
           note->text);
  arx_clean_name(flow->error.text, sizeof flow->error.text);
  flow->peer_closed = true;
  flow->lost = note->flags & ARX_NOTE_LOST;
  if (note->flags & ARX_NOTE_LEFT) flow->ending = ARX_ENDED_BY_PEER;
  if (note->flags & ARX_NOTE_EXPLAINED) flow->ending = ARX_ENDED_WITH_REASON;
  flow->peer_final = note->completed < flow->posted ? note->completed : flow->posted;
  if (flow->sends)
    arx_sender_acked(flow, flow->peer_final);
  else
    arx_flow_advance(flow, arx_flow_completed(flow));
}

static void deliver(arx_fabric *f, const arx_note *note) {
  arx_flow *flow = addressee(f, note);
  bool asks = note->type == ARX_NOTE_SYNC || note->type == ARX_NOTE_PROBE;
  if (note->type == ARX_NOTE_CLOSE && !(flow && arx_flow_in_flight(flow)))
    reply(f, note, ARX_NOTE_CLOSED, NULL);
  if (!flow && asks) {
    arx_error unknown;
    arx_fail(&unknown, ARX_ERROR_REMOTE,
             "%s has no such connection: it was closed, or its handle is wrong or was used before",
             f->self.name);
    reply(f, note, ARX_NOTE_CLOSE, &unknown);
  }
  if (!flow) return;
  if (note->type == ARX_NOTE_CLOSE) peer_closed(flow, note);
  if (note->type == ARX_NOTE_CLOSED) flow->owes_farewell = false, flow->peer_is_still = true;
  if (arx_flow_failed(flow)) {
    if (asks && flow->farewell.status) arx_flow_send_farewell(flow);
    if (flow->closed) arx_remind(f, f->now + ARX_MS); /* it can be freed now */
    return;
  }
  if (flow->peer_closed) return; /* what is still due must come within the time limit */
  if (!flow->syncing || !flow->sends) flow->heard_at = f->now;
  if (note->type == ARX_NOTE_PROBE) reply(f, note, ARX_NOTE_ALIVE, NULL);
  if (note->type == ARX_NOTE_SYNC && !flow->sends) {
    arx_receiver_sync(flow, note);
    atomic_store_explicit(&flow->met, true, memory_order_release);
  }
}

bool arx_note_arrived(arx_fabric *f, const void *data, size_t bytes) {
  arx_note note;
  if (bytes < offsetof(arx_note, text) || bytes > sizeof note) return false;
  memcpy(&note, data, bytes);
  if (bytes != offsetof(arx_note, text) + note.text_bytes || !note.from) return false;
  if (note.to != f->self.node) {
    if (note.hops_left-- > 1) pass_on(f, &note);
  } else if (note.type == ARX_NOTE_LETTER) {
    arx_letter_arrived(f, &note);
  } else {
    deliver(f, &note);
  }
  return true;
}
