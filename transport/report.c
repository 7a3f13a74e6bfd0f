/* What callers can ask of the fabric as a whole. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "transport/state.h"

void arx_fabric_add_users(int change) {
  ARX_LOCK_FABRIC(f);
  f->users += change;
  arx_wireup_self_changed(&f->wireup);
}

arx_node_address arx_fabric_address(void) {
  ARX_LOCK_FABRIC(f);
  const arx_wireup *w = &f->wireup;
  arx_node_address own = {
      f->context.self.node, "", f->context.self.box, {w->hints[0], w->hints[1]}, w->ports.rdma};
  memcpy(own.box, f->context.self.name, sizeof own.box);
  return own;
}

arx_status arx_fabric_wait_for_peers(const arx_node_address *peers, size_t count, arx_error *error) {
  if (arx_fabric_check_running(error)) return error->status;
  ARX_LOCK_FABRIC(f);
  arx_context *c = &f->context;
  size_t missing; /* the first peer with no route, or `count` */
  for (uint64_t began = c->now, waited = 0;;) {
    bool frozen = false;
    missing = count;
    for (size_t i = count; i-- > 0;) {
      if (peers[i].node == c->self.node) continue;
      if (arx_ports_all_quiet(&f->wireup.ports)) arx_wireup_fail_over(&f->wireup, peers[i].node);
      if (arx_route_to(&f->wireup, peers[i].node)->path_count) continue;
      missing = i;
      /* arx_wireup_frozen also dials the peer, so first give its hellos time to arrive. */
      if (c->now > began + ARX_BROADCAST_GRACE)
        frozen |= arx_wireup_frozen(&f->wireup, peers[i].node, &peers[i]);
    }
    if ((missing == count && arx_wireup_settled(&f->wireup)) || waited >= c->config.timeout) break;
    uint64_t before = c->now;
    arx_unlock(c);
    c->host.sleep(2 * ARX_MS);
    arx_lock(c);
    if (c->now < before + ARX_SECOND)
      waited += c->now - before; /* a longer gap means that this process was stopped */
    if (frozen && c->now < began + c->config.accept_timeout) waited = 0;
  }
  if (missing == count) return ARX_OK;
  arx_fail(error, ARX_ERROR_REMOTE, "no route from %s to rank %zu within %" PRIu64 " s (ARX_TIMEOUT_S).",
           c->self.name, missing, c->config.timeout / ARX_SECOND);
  arx_explain_no_route(&f->wireup, peers[missing].node, error->text, sizeof error->text);
  return error->status;
}

arx_reach arx_fabric_reach(uint64_t node) {
  ARX_LOCK_FABRIC(f);
  const arx_route *route = arx_route_to(&f->wireup, node);
  arx_reach reach = {route->paths[0].hops, arx_route_uses_sockets(route)};
  const arx_node *record = arx_map_node(&f->wireup.map, node);
  if (record) snprintf(reach.box, sizeof reach.box, "%s", record->name);
  return reach;
}

void arx_fabric_map(arx_map *map) {
  ARX_LOCK_FABRIC(f);
  *map = f->wireup.map;
}

arx_wait_state arx_fabric_wait_state(void) {
  ARX_LOCK_FABRIC(f);
  return (arx_wait_state){f->context.now, f->context.config.lane_timeout, arx_wireup_settled(&f->wireup)};
}

arx_status arx_fabric_check_wait(uint64_t node, uint64_t waited, const char *purpose, arx_error *error) {
  ARX_LOCK_FABRIC(f);
  arx_wireup *w = &f->wireup;
  const arx_context *c = &f->context;
  const arx_node *record = arx_map_node(&w->map, node);
  bool lives = arx_map_liveness(&w->map, node) == ARX_LIVE || arx_wireup_frozen(w, node, NULL);
  uint64_t limit = lives ? c->config.accept_timeout : c->config.timeout;
  if (waited < limit) return ARX_AGAIN;
  arx_fail(error, ARX_ERROR_REMOTE, "%s has waited %" PRIu64 " s (%s) for %s %s.", c->self.name,
           limit / ARX_SECOND, lives ? "ARX_ACCEPT_TIMEOUT_S" : "ARX_TIMEOUT_S",
           record ? record->name : "another process", purpose);
  arx_explain_no_route(w, node, error->text, sizeof error->text);
  return error->status;
}

void arx_status_callback_add(arx_status_callback *callback) {
  ARX_LOCK_FABRIC(f);
  arx_status_callback **end = &f->status_callbacks;
  while (*end) end = &(*end)->next;
  callback->next = NULL;
  *end = callback;
}

void arx_status_callback_remove(arx_status_callback *callback) {
  ARX_LOCK_FABRIC(f);
  arx_status_callback **at = &f->status_callbacks;
  while (*at && *at != callback) at = &(*at)->next;
  if (*at) *at = callback->next;
}

size_t arx_fabric_lanes(arx_lane_report *lanes, size_t capacity) {
  ARX_LOCK_FABRIC(f);
  return arx_status_list_lanes(f, lanes, capacity);
}

arx_fabric_report arx_fabric_counters(void) {
  ARX_LOCK_FABRIC(f);
  arx_fabric_report report = {f->wireup.ports.rdma};
#define COUNTER(name, help) report.name = f->context.counters.name;
#include "base/counters.def"
  /* Takes the fastest port's rate, not the sum: the PCIe functions of one physical port each report its
   * whole rate, and a flow leaves by one physical port. */
  for (size_t i = 0; i < f->wireup.ports.count; i++) {
    const arx_port *port = &f->wireup.ports.ports[i];
    if (arx_port_usable(port) && (int)port->megabits > report.megabits) report.megabits = (int)port->megabits;
  }
  return report;
}
