/* What callers can ask of the fabric as a whole. */
#include <inttypes.h>
#include <stdio.h>

#include "transport/advice.h"
#include "transport/discovery.h"
#include "transport/gossip.h"
#include "transport/progress.h"

uint64_t arx_fabric_node(void) { return arx_the_fabric()->self.node; }

void arx_fabric_hold(int change) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  f->holds += change;
  arx_gossip_self_changed(f);
  arx_unlock(f);
}

static size_t first_out_of_reach(arx_fabric *f, const uint64_t *nodes, size_t count) {
  size_t i = 0;
  while (i < count && (nodes[i] == f->self.node || arx_route_to(f, nodes[i])->path_count)) i++;
  return i;
}

arx_status arx_fabric_settle(const uint64_t *nodes, size_t count, arx_error *error) {
  arx_fabric *f = arx_the_fabric();
  if (arx_fabric_running(NULL, error)) return error->status;
  arx_lock(f);
  size_t missing;
  uint64_t began = f->now;
  while (((missing = first_out_of_reach(f, nodes, count)) < count || !arx_discovery_settled(f)) &&
         f->now < began + f->config.timeout) {
    arx_unlock(f);
    arx_sleep(2 * ARX_MS);
    arx_lock(f);
  }
  if (missing < count) {
    arx_fail(error, ARX_ERROR_REMOTE, "no route from %s to rank %zu within %" PRIu64 " s (ARX_TIMEOUT_S).",
             f->self.name, missing, f->config.timeout / ARX_SECOND);
    arx_explain_no_route(f, error->text, sizeof error->text);
  }
  arx_unlock(f);
  return missing < count ? error->status : ARX_OK;
}

arx_reach arx_fabric_reach(uint64_t node) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  const arx_route *route = arx_route_to(f, node);
  arx_reach reach = {route->paths[0].hops, route->tcp};
  int index = arx_map_find(&f->map, node);
  if (index != ARX_NO_NODE) snprintf(reach.box, sizeof reach.box, "%s", f->map.nodes[index].name);
  arx_unlock(f);
  return reach;
}

size_t arx_fabric_lanes(arx_lane_report *lanes, size_t capacity) {
  arx_fabric *f = arx_the_fabric();
  size_t count = 0;
  arx_lock(f);
  ARX_EACH_LANE (f, lane) {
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
  arx_unlock(f);
  return count;
}

arx_fabric_report arx_fabric_counters(void) {
  arx_fabric *f = arx_the_fabric();
  arx_lock(f);
  arx_fabric_report report = f->counters;
  report.rdma = f->ports.rdma;
  /* The functions of a port each report the whole port's rate, and a flow leaves by one port. */
  for (size_t i = 0; i < f->ports.count; i++) {
    const arx_port *port = &f->ports.ports[i];
    if (arx_port_usable(port) && (int)port->megabits > report.megabits) report.megabits = (int)port->megabits;
  }
  arx_unlock(f);
  return report;
}
