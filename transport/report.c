/* What callers can ask of the fabric as a whole. */
#include <inttypes.h>
#include <stdio.h>

#include "transport/state.h"

uint64_t arx_fabric_node(void) { return arx_the_fabric()->context.self.node; }

void arx_fabric_hold(int change) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(&f->context);
  f->holds += change;
  arx_wireup_self_changed(&f->wireup);
  arx_unlock(&f->context);
}

static size_t first_out_of_reach(arx_fabric *f, const uint64_t *nodes, size_t count) {
  size_t i = 0;
  while (i < count && (nodes[i] == f->context.self.node || arx_route_to(&f->wireup, nodes[i])->path_count))
    i++;
  return i;
}

arx_status arx_fabric_settle(const uint64_t *nodes, size_t count, arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  if (arx_fabric_running(error)) return error->status;
  arx_lock(&f->context);
  size_t missing;
  uint64_t began = f->context.now;
  while (((missing = first_out_of_reach(f, nodes, count)) < count || !arx_wireup_settled(&f->wireup)) &&
         f->context.now < began + f->context.config.timeout) {
    arx_unlock(&f->context);
    f->context.host.sleep(2 * ARX_MS);
    arx_lock(&f->context);
  }
  if (missing < count) {
    arx_fail(error, ARX_ERROR_REMOTE, "no route from %s to rank %zu within %" PRIu64 " s (ARX_TIMEOUT_S).",
             f->context.self.name, missing, f->context.config.timeout / ARX_SECOND);
    arx_explain_no_route(&f->wireup, error->text, sizeof error->text);
  }
  arx_unlock(&f->context);
  return missing < count ? error->status : ARX_OK;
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

size_t arx_fabric_lanes(arx_lane_report *lanes, size_t capacity) {
  arx_fabric *f = arx_the_fabric();
  size_t count = 0;
  arx_lock(&f->context);
  ARX_EACH_LANE (&f->links, lane) {
    if (lane->state != ARX_UP || count == capacity) continue;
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
