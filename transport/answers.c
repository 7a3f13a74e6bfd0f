#include "transport/answers.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define COPY(to, from) snprintf(to, sizeof(to), "%.*s", (int)sizeof(to) - 1, from)

/* ---- The way there and back ---- */

/* Nothing goes to a frozen node, or through one, lest its buffer fill. */
static void send_on(const arx_answers *a, arx_message_type type, const arx_question *head, size_t bytes) {
  arx_wireup *w = a->wireup;
  arx_lane *lane = NULL;
  int index = arx_map_find(&w->map, head->to);
  if (index == 0) {
    lane = arx_lane_any(w->links, head->label);
    if (lane && !lane->visitor) return;
  } else if (index != ARX_NO_NODE && w->map.standing[index] == ARX_LIVE) {
    const arx_route *route = arx_route_to(w, head->to);
    if (route->path_count) lane = arx_lane_up(w->links, route->paths[0].labels[0]);
  }
  if (lane && !lane->stalled) arx_lane_say_if_room(lane, type, head, bytes);
}

bool arx_answers_arrived(arx_answers *a, arx_lane *lane, arx_message_type type, const char *body,
                         size_t bytes) {
  arx_context *c = a->wireup->context;
  bool asks = type == ARX_MESSAGE_QUESTION;
  if (asks ? bytes != sizeof(arx_question) : bytes < sizeof(arx_answer) || bytes > ARX_ANSWER_BYTES)
    return false;
  arx_question *head = memcpy(&a->page, body, bytes);
  if (head->magic != ARX_MAGIC || head->version != ARX_WIRE_VERSION || head->job != c->self.job) return false;
  if (lane->state == ARX_JOINING) {
    lane->visitor = true;
    head->to = head->to ? head->to : c->self.node;
    head->from = c->self.node;
    head->label = lane->label;
    head->hops_left = ARX_MAX_NODES; /* maps that disagree for a moment can make a loop */
  }
  if (!asks || head->to != c->self.node) {
    if (head->hops_left-- > 1) send_on(a, type, head, bytes);
  } else if (a->question_count < ARX_OPEN_QUESTIONS) {
    a->questions[a->question_count++] = *head;
    arx_remind(c, 0);
  }
  return true;
}

/* ---- Lanes that have ended ---- */

static bool is_of(const arx_loss_record *loss, const arx_lane *lane) {
  return loss->peer_box == lane->peer.box && !strcmp(loss->device, lane->port.device);
}

void arx_answers_lane_closed(arx_answers *a, const arx_lane *lane) {
  /* A stopgap is made again only if no other way is left, so it is not missed. */
  if (!lane->was_up || arx_lane_is_stopgap(lane)) return;
  arx_loss_record *loss = a->losses, *oldest = loss, *end = loss + a->loss_count;
  for (; loss < end && !is_of(loss, lane); loss++)
    if (loss->at < oldest->at) oldest = loss;
  if (loss == end) {
    loss = a->loss_count < ARX_MAX_LOSSES ? &a->losses[a->loss_count++] : oldest;
    *loss = (arx_loss_record){.peer_box = lane->peer.box};
    COPY(loss->device, lane->port.device);
    COPY(loss->peer_name, lane->peer.name);
  }
  loss->peer = lane->peer.node;
  loss->at = lane->context->now;
  loss->by_fault = lane->loss == ARX_LOSS_FAULT;
  loss->faults += loss->by_fault;
  COPY(loss->why, lane->why);
}

/* ---- The answer. Each step writes records at `next`, and returns where they end. ---- */

static void *list_nodes(const arx_map *map, arx_answer *answer, arx_node_record *next) {
  for (int i = 0; i < map->count; i++, next++, answer->nodes++) {
    *next = (arx_node_record){map->nodes[i].id, map->nodes[i].box, .standing = map->standing[i]};
    COPY(next->name, map->nodes[i].name);
  }
  return next;
}

static void *list_ports(const arx_ports *ports, arx_answer *answer, arx_port_record *next) {
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++) {
    if (!port->selected) continue;
    *next = (arx_port_record){.up = port->up, .megabits = port->megabits};
    COPY(next->device, port->device);
    COPY(next->netdev, port->netdev);
    next++, answer->ports++;
  }
  return next;
}

static void *list_lanes(arx_answers *a, arx_answer *answer, arx_lane_record *next) {
  arx_loss_record *end = a->losses + a->loss_count;
  for (arx_loss_record *loss = a->losses; loss < end; loss++) loss->replaced = false;
  ARX_EACH_LANE (a->wireup->links, lane) {
    if (!arx_lane_in_use(lane)) continue;
    uint32_t own = lane->port.megabits, far = lane->peer_port.megabits;
    *next = (arx_lane_record){lane->peer.node,
                              lane->sent_bytes,
                              lane->received_bytes,
                              .peer_pid = lane->peer_pid,
                              .megabits = own < far ? own : far,
                              .label = lane->label,
                              .kind = (uint16_t)lane->kind};
    COPY(next->device, lane->port.device);
    COPY(next->peer_device, lane->peer_port.device);
    COPY(next->peer_name, lane->peer.name);
    for (arx_loss_record *loss = a->losses; loss < end; loss++)
      if (is_of(loss, lane)) loss->replaced = true, next->faults = loss->faults;
    next++, answer->lanes++;
  }
  answer->losses = (uint16_t)a->loss_count;
  return mempcpy(next, a->losses, a->loss_count * sizeof *a->losses);
}

static void *list_ranks(const arx_answers *a, arx_answer *answer, arx_rank_record *next) {
  for (arx_witness *witness = a->witnesses; witness; witness = witness->next) {
    if ((size_t)((char *)next - a->page.bytes) + sizeof *next > ARX_ANSWER_BYTES) {
      answer->ranks_left_out++;
      continue;
    }
    *next = (arx_rank_record){0};
    witness->tell(witness, answer->clock, next);
    next++, answer->ranks++;
  }
  return next;
}

static void give(arx_answers *a, const arx_question *question) {
  const arx_wireup *w = a->wireup;
  const arx_context *c = w->context;
  arx_answer *answer = &a->page.start;
  *answer = (arx_answer){*question,
                         c->self.box,
                         c->now,
                         .pid = (uint32_t)getpid(),
                         .flags = w->map.nodes[0].flags,
                         .counters = c->counters};
  answer->head.to = question->from;
  answer->head.from = c->self.node;
  answer->head.hops_left = ARX_MAX_NODES;
  COPY(answer->name, c->self.name);
  COPY(answer->program, program_invocation_short_name);
  void *next = a->page.bytes + sizeof *answer;
  if (question->from == c->self.node) next = list_nodes(&w->map, answer, next);
  next = list_ports(&w->ports, answer, next);
  next = list_lanes(a, answer, next);
  next = list_ranks(a, answer, next);
  send_on(a, ARX_MESSAGE_ANSWER, &answer->head, (size_t)((char *)next - a->page.bytes));
}

void arx_answers_give(arx_answers *a) {
  while (a->question_count) give(a, &a->questions[--a->question_count]);
}
