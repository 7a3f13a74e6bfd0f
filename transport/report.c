/* What callers can ask of the fabric as a whole. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "transport/state.h"

uint64_t arx_fabric_node(void) { return arx_the_fabric()->context.self.node; }

void arx_fabric_add_users(int change) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  f->holds += change;
  arx_wireup_self_changed(&f->wireup);
  arx_unlock(&f->context);
}

typedef struct whereabouts {
  uint64_t box;
  arx_hint hints[ARX_HINTS];
  uint32_t rdma;
} whereabouts;
static_assert(sizeof(whereabouts) == sizeof(arx_node_address){0}.whereabouts, "arx_node_address");

arx_node_address arx_fabric_address(void) {
  arx_fabric *f = arx_the_fabric();
  const arx_wireup *w = &f->wireup;
  arx_lock(&f->context);
  arx_node_address card = {f->context.self.node};
  memcpy(card.box, f->context.self.name, sizeof card.box);
  memcpy(card.whereabouts, &(whereabouts){f->context.self.box, {w->hints[0], w->hints[1]}, w->ports.rdma},
         sizeof card.whereabouts);
  arx_unlock(&f->context);
  return card;
}

/* It is sought too, if it has no route. */
static bool is_frozen(arx_fabric *f, const arx_node_address *card) {
  whereabouts at;
  memcpy(&at, card->whereabouts, sizeof at);
  arx_contact contact = {{.node = card->node, .box = at.box}, {at.hints[0], at.hints[1]}, at.rdma};
  memcpy(contact.who.name, card->box, sizeof contact.who.name);
  arx_clean_name(contact.who.name, sizeof contact.who.name);
  return arx_wireup_frozen(&f->wireup, card->node, &contact);
}

typedef struct search {
  size_t missing; /* the first that is out of reach, or the number of cards */
  bool frozen;    /* one of those is */
} search;

static search look_for(arx_fabric *f, const arx_node_address *cards, size_t count, bool seeks) {
  search found = {count};
  for (size_t i = count; i-- > 0;) {
    uint64_t node = cards[i].node;
    if (node == f->context.self.node || arx_route_to(&f->wireup, node)->path_count) continue;
    found.missing = i;
    found.frozen |= seeks && is_frozen(f, &cards[i]);
  }
  return found;
}

arx_status arx_fabric_wait_for_peers(const arx_node_address *cards, size_t count, arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  arx_context *c = &f->context;
  if (arx_fabric_running(error)) return error->status;
  arx_lock(c);
  search found;
  for (uint64_t began = c->now, waited = 0;;) {
    found = look_for(f, cards, count, c->now > began + ARX_BROADCAST_GRACE);
    if ((found.missing == count && arx_wireup_settled(&f->wireup)) || waited >= c->config.timeout) break;
    uint64_t before = c->now;
    arx_unlock(c);
    c->host.sleep(2 * ARX_MS);
    arx_lock(c);
    if (c->now < before + ARX_SECOND) waited += c->now - before; /* or this process was stopped */
    if (found.frozen && c->now < began + c->config.accept_timeout) waited = 0;
  }
  if (found.missing < count) {
    arx_fail(error, ARX_ERROR_REMOTE, "no route from %s to rank %zu within %" PRIu64 " s (ARX_TIMEOUT_S).",
             c->self.name, found.missing, c->config.timeout / ARX_SECOND);
    arx_explain_no_route(&f->wireup, cards[found.missing].node, error->text, sizeof error->text);
  }
  arx_unlock(c);
  return found.missing < count ? error->status : ARX_OK;
}

arx_reach arx_fabric_reach(uint64_t node) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  const arx_route *route = arx_route_to(&f->wireup, node);
  arx_reach reach = {route->paths[0].hops, route->tcp};
  int index = arx_map_find(&f->wireup.map, node);
  if (index != ARX_NO_NODE) snprintf(reach.box, sizeof reach.box, "%s", f->wireup.map.nodes[index].name);
  arx_unlock(&f->context);
  return reach;
}

void arx_fabric_map(arx_map *map) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  *map = f->wireup.map;
  arx_unlock(&f->context);
}

arx_wait_state arx_fabric_wait_state(void) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  arx_wait_state state = {f->context.now, f->context.config.lane_timeout, arx_wireup_settled(&f->wireup)};
  arx_unlock(&f->context);
  return state;
}

arx_status arx_fabric_check_wait(uint64_t node, uint64_t waited, const char *purpose, arx_error *error) {
  arx_wireup *w = &arx_the_fabric()->wireup;
  arx_context *c = w->context;
  arx_lock(c);
  int index = arx_map_find(&w->map, node);
  bool lives =
      (index != ARX_NO_NODE && w->map.liveness[index] == ARX_LIVE) || arx_wireup_frozen(w, node, NULL);
  uint64_t limit = lives ? c->config.accept_timeout : c->config.timeout;
  if (waited >= limit) {
    arx_fail(error, ARX_ERROR_REMOTE, "%s has waited %" PRIu64 " s (%s) for %s %s.", c->self.name,
             limit / ARX_SECOND, lives ? "ARX_ACCEPT_TIMEOUT_S" : "ARX_TIMEOUT_S",
             index == ARX_NO_NODE ? "another process" : w->map.nodes[index].name, purpose);
    arx_explain_no_route(w, node, error->text, sizeof error->text);
  }
  arx_unlock(c);
  return waited < limit ? ARX_AGAIN : error->status;
}

void arx_status_callback_add(arx_status_callback *callback) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  arx_status_callback **end = &f->status.callbacks;
  while (*end) end = &(*end)->next;
  callback->next = NULL;
  *end = callback;
  arx_unlock(&f->context);
}

void arx_status_callback_remove(arx_status_callback *callback) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  arx_status_callback **at = &f->status.callbacks;
  while (*at && *at != callback) at = &(*at)->next;
  if (*at) *at = callback->next;
  arx_unlock(&f->context);
}

size_t arx_fabric_lanes(arx_lane_report *lanes, size_t capacity) {
  arx_fabric *f = arx_the_fabric();
  size_t count = 0;
  arx_lock(&f->context);
  ARX_EACH_LANE (&f->links, lane) {
    if (!arx_lane_in_use(lane) || count == capacity) continue;
    arx_lane_report *report = &lanes[count++];
    *report = (arx_lane_report){.peer = lane->peer.node,
                                .rdma = lane->kind == ARX_LANE_RDMA,
                                .root = lane->port.root,
                                .gid_index = lane->address.gid_index,
                                .mtu = (int)lane->mtu,
                                .sent_bytes = lane->sent_bytes,
                                .received_bytes = lane->received_bytes};
    snprintf(report->device, sizeof report->device, "%s", lane->port.device);
    snprintf(report->peer_device, sizeof report->peer_device, "%s", lane->peer_port.device);
    snprintf(report->peer_box, sizeof report->peer_box, "%s", lane->peer.name);
  }
  arx_unlock(&f->context);
  return count;
}

arx_fabric_report arx_fabric_counters(void) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  arx_fabric_report report = {f->wireup.ports.rdma};
#define COUNTER(name, help) report.name = f->context.counters.name;
#include "base/counters.def"
  /* The functions of a port each report the whole port's rate, and a flow leaves by one port. */
  for (size_t i = 0; i < f->wireup.ports.count; i++) {
    const arx_port *port = &f->wireup.ports.ports[i];
    if (arx_port_usable(port) && (int)port->megabits > report.megabits) report.megabits = (int)port->megabits;
  }
  arx_unlock(&f->context);
  return report;
}
