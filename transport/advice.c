#include "transport/advice.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "transport/gossip.h"

void arx_advise_once(arx_fabric *f, const char *format, ...) {
  char line[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  uint64_t mark = arx_hash(line, strlen(line));
  for (size_t i = 0; i < f->advice_count; i++)
    if (f->advice_given[i] == mark) return;
  if (f->advice_count == ARX_ADVICE_LIMIT) return;
  f->advice_given[f->advice_count++] = mark;
  arx_log(ARX_LOG_WARN, "%s", line);
}

/* It takes up to twice the lane's limit to notice a device that has hung, and a cable's two devices can be
 * noticed one after the other. */
void arx_advise_on_time_limits(const arx_config *config) {
  if (config->timeout > 4 * config->lane_timeout) return;
  arx_log(ARX_LOG_WARN,
          "ARX_TIMEOUT_S is %llu and ARX_LANE_TIMEOUT_MS is %llu, so a call can fail before its traffic has "
          "left a dead lane; make the first more than four times as long as the second",
          (unsigned long long)(config->timeout / ARX_SECOND),
          (unsigned long long)(config->lane_timeout / ARX_MS));
}

static void check_mtu(const arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  const arx_port *own = &lane->port, *far = &lane->peer_port;
  bool own_is_lower = own->mtu < far->mtu;
  const arx_port *lower = own_is_lower ? own : far;
  if (own->mtu != far->mtu)
    arx_advise_once(f,
                    "the lane from %s to %s runs at MTU %u, the most that %s on %s allows; set that "
                    "interface's MTU to 9000",
                    own->device, lane->peer.name, lane->mtu, lower->netdev,
                    own_is_lower ? f->self.name : lane->peer.name);
  else if (lane->mtu < own->mtu)
    arx_advise_once(f,
                    "the lane from %s to %s runs at MTU %u, since packets of %u bytes did not cross it; "
                    "allow jumbo frames on the switch",
                    own->device, lane->peer.name, lane->mtu, own->mtu);
}

static void check_sides(const arx_lane *lane) {
  unsigned faces = lane->port.faces;
  if (faces != lane->peer_port.faces || (faces != ARX_FACES_PREV && faces != ARX_FACES_NEXT)) return;
  const char *side = faces == ARX_FACES_PREV ? "PREV" : "NEXT";
  arx_advise_once(
      lane->fabric,
      "%s is in ARX_RING_%s_HCAS, but its cable leads to %s on %s, which is in ARX_RING_%s_HCAS there too. "
      "arx follows the cables; swap the two variables on one of the boxes, or unset them",
      lane->port.device, side, lane->peer_port.device, lane->peer.name, side);
}

void arx_advise_on_lane(const arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  if (lane->kind != ARX_LANE_RDMA) {
    arx_log(ARX_LOG_INFO, "lane up: %s to %s on %s, by socket", lane->port.device, lane->peer_port.device,
            lane->peer.name);
    if (lane->kind == ARX_LANE_TCP && f->ports.rdma)
      arx_advise_once(f, "%s has no usable RDMA device, so traffic with it goes over TCP; its log says why",
                      lane->peer.name);
    return;
  }
  arx_log(ARX_LOG_INFO, "lane up: %s (%s, GID %u) to %s on %s, MTU %u", lane->port.device,
          arx_address_show(&lane->address).text, lane->address.gid_index, lane->peer_port.device,
          lane->peer.name, lane->mtu);
  check_mtu(lane);
  check_sides(lane);
  if (f->config.gid_index >= 0 && f->config.gid_index != lane->address.gid_index)
    arx_advise_once(f,
                    "NCCL_IB_GID_INDEX=%ld is overridden on %s, where the RoCE v2 GID of %s is at index %u; "
                    "arx needs no such setting",
                    f->config.gid_index, lane->port.device, arx_address_show(&lane->address).text,
                    lane->address.gid_index);
}

static bool names_box_first(const arx_lane *lane) {
  ARX_EACH_LANE (lane->fabric, other) {
    if (other->state == ARX_UP && other->peer.box == lane->peer.box) return other == lane;
  }
  return false;
}

/* As in "box1 (rocep1s0f1, roceP2p1s0f1), box3 (rocep1s0f0)". */
static void list_lanes(const arx_fabric *f, char *text, size_t capacity) {
  const char *comma = "";
  ARX_EACH_LANE (f, lane) {
    if (!names_box_first(lane)) continue;
    arx_append(text, capacity, "%s%s (%s", comma, lane->peer.name, lane->port.device);
    for (const arx_lane *more = lane->next; more; more = more->next)
      if (more->state == ARX_UP && more->peer.node == lane->peer.node)
        arx_append(text, capacity, ", %s", more->port.device);
    arx_append(text, capacity, ")");
    comma = ", ";
  }
  if (!*comma) arx_append(text, capacity, "nobody");
}

void arx_announce(const arx_fabric *f) {
  char lanes[ARX_ERROR_BYTES] = "";
  list_lanes(f, lanes, sizeof lanes);
  arx_log(ARX_LOG_NOTICE, "version " ARX_VERSION " is active over %s, with %zu KiB pinned and lanes to %s",
          f->ports.rdma ? "RDMA" : "TCP", f->counters.pinned_bytes >> 10, lanes);
}

static bool has_lane(const arx_fabric *f, const arx_port *port) {
  ARX_EACH_LANE (f, lane) {
    if (lane->state == ARX_UP && !strcmp(lane->port.device, port->device)) return true;
  }
  return false;
}

void arx_advise_on_silent_ports(arx_fabric *f) {
  if (!f->ports.rdma && !f->map.nodes[0].edge_count)
    arx_advise_once(
        f,
        "a peer has not connected yet, and no other arx process is in reach over TCP; unless it is "
        "just late, see its log. The wait ends after %llu s (ARX_ACCEPT_TIMEOUT_S)",
        (unsigned long long)(f->config.accept_timeout / ARX_SECOND));
  if (!f->ports.rdma || !f->map.nodes[0].edge_count) return;
  for (size_t i = 0; i < f->ports.count; i++) {
    const arx_port *port = &f->ports.ports[i];
    if (!arx_port_usable(port) || has_lane(f, port)) continue;
    arx_advise_once(
        f,
        "a peer has not connected yet, and no arx process answers on %s; if ranks lie beyond that "
        "cable, start `arx relay` on the boxes between",
        port->device);
    return;
  }
}

void arx_explain_no_route(arx_fabric *f, char *text, size_t capacity) {
  if (f->last_loss[0]) arx_append(text, capacity, " The last lane lost was %s.", f->last_loss);
  if (f->map.count > ARX_MAX_HOPS + 1)
    arx_append(text, capacity, " A route has at most %d hops.", ARX_MAX_HOPS);
  arx_append(text, capacity, " %s has lanes to ", f->self.name);
  list_lanes(f, text, capacity);
  const char *lead = "; no arx process answers on ";
  for (size_t i = 0; i < f->ports.count; i++) {
    const arx_port *port = &f->ports.ports[i];
    if (!port->selected || has_lane(f, port)) continue;
    arx_append(text, capacity, "%s%s%s", lead, port->device, port->up ? "" : " (down)");
    lead = ", ";
  }
  arx_append(text, capacity,
             ". Check that the peer runs, that the cables are in, and that every box on the way runs a rank "
             "or `arx relay`;"
             " `arx doctor` shows the cabling");
}
