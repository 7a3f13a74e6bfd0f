/* What the fabric tells the user about the cabling and the settings. */
#include <string.h>

#include "transport/wireup/internal.h"

#define ONE_WARNING_IN (10 * ARX_SECOND) /* a cable has several lanes, which fail together */

/* The fields that name a lane in an event */
#define ENDS(lane) \
  .device = (lane)->port.device, .peer_device = (lane)->peer_port.device, .peer_box = (lane)->peer.name

static void check_mtu(const arx_wireup *w, const arx_lane *lane) {
  arx_context *c = w->context;
  const arx_port *own = &lane->port, *far = &lane->peer_port;
  bool own_is_lower = own->mtu < far->mtu;
  const arx_port *lower = own_is_lower ? own : far;
  if (own->mtu != far->mtu)
    arx_emit_once(c, ARX_EVENT(PORT_LIMITS_MTU, .device = own->device, .peer_box = lane->peer.name,
                               .mtu = lane->mtu, .interface = lower->netdev,
                               .interface_box = own_is_lower ? c->self.name : lane->peer.name));
  else if (lane->mtu < own->mtu)
    arx_emit_once(c, ARX_EVENT(PATH_LIMITS_MTU, .device = own->device, .peer_box = lane->peer.name,
                               .mtu = lane->mtu, .port_mtu = own->mtu));
}

static void check_sides(const arx_wireup *w, const arx_lane *lane) {
  unsigned faces = lane->port.faces;
  if (faces != lane->peer_port.faces || (faces != ARX_FACES_PREV && faces != ARX_FACES_NEXT)) return;
  const char *side = faces == ARX_FACES_PREV ? "PREV" : "NEXT";
  arx_emit_once(w->context, ARX_EVENT(SIDES_CONTRADICT, ENDS(lane), .side = side));
}

void arx_advise_on_lane(const arx_wireup *w, const arx_lane *lane) {
  arx_context *c = w->context;
  if (lane->kind != ARX_LANE_RDMA) {
    arx_emit(ARX_EVENT(SOCKET_LANE_UP, ENDS(lane)));
    if (lane->kind == ARX_LANE_TCP && w->ports.rdma)
      arx_emit_once(c, ARX_EVENT(PEER_USES_TCP, .peer_box = lane->peer.name));
    return;
  }
  arx_address_text address = arx_address_show(&lane->address);
  arx_emit(ARX_EVENT(RDMA_LANE_UP, ENDS(lane), .address = address.text, .gid_index = lane->address.gid_index,
                     .mtu = lane->mtu));
  check_mtu(w, lane);
  check_sides(w, lane);
  if (c->config.gid_index >= 0 && c->config.gid_index != lane->address.gid_index)
    arx_emit_once(c, ARX_EVENT(GID_OVERRIDDEN, .device = lane->port.device, .address = address.text,
                               .asked = c->config.gid_index, .used = lane->address.gid_index));
}

void arx_wireup_route_left(arx_wireup *w, const arx_route *route) {
  ARX_EACH_LANE (w->links, lane) {
    for (size_t i = 0; i < route->relay_count; i++)
      if (route->relays[i] == lane->peer.node && lane->state != ARX_CLOSED)
        w->bypassed_at[lane->label % ARX_MAX_LANES] = w->context->now;
  }
}

/* A peer that ends is no fault, unless it was relaying. Its other neighbours may have said so first. */
static bool is_alarming(const arx_wireup *w, const arx_lane *lane) {
  arx_context *c = w->context;
  if (lane->peer.node == w->warned_peer && c->now < w->warned_at + ONE_WARNING_IN) return false;
  if (lane->loss != ARX_LOSS_PEER_GONE) return lane->loss == ARX_LOSS_FAULT;
  uint64_t bypassed_at = w->bypassed_at[lane->label % ARX_MAX_LANES];
  return (bypassed_at && c->now < bypassed_at + c->config.lane_timeout) ||
         arx_node_relays_through(&w->map.nodes[0], lane->peer.node);
}

void arx_report_loss(arx_wireup *w, const arx_lane *lane) {
  bool alarming = is_alarming(w, lane);
  if (alarming) w->warned_peer = lane->peer.node, w->warned_at = w->context->now;
  w->context->counters.lanes_lost++;
  w->lost_a_lane |= lane->loss != ARX_LOSS_MEANT;
  if (w->leaving)
    arx_emit(ARX_EVENT(LANE_TOTALS, .device = lane->port.device, .peer_box = lane->peer.name,
                       .sent_bytes = lane->sent_bytes, .received_bytes = lane->received_bytes));
  else
    arx_emit(ARX_EVENT(LANE_LOST, ENDS(lane), .why = lane->why, .alarming = alarming));
}

static bool names_box_first(const arx_lane *lane) {
  ARX_EACH_LANE (lane->links, other) {
    if (other->state == ARX_UP && other->peer.box == lane->peer.box) return other == lane;
  }
  return false;
}

/* As in "box1 (rocep1s0f1, roceP2p1s0f1), box3 (rocep1s0f0)". */
static void list_lanes(const arx_wireup *w, char *text, size_t capacity) {
  const char *comma = "";
  ARX_EACH_LANE (w->links, lane) {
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

void arx_announce(const arx_wireup *w) {
  char lanes[ARX_ERROR_BYTES] = "";
  list_lanes(w, lanes, sizeof lanes);
  arx_emit(ARX_EVENT(ACTIVE, .rdma = w->ports.rdma, .pinned_bytes = w->context->counters.pinned_bytes,
                     .lanes = lanes));
}

static bool has_lane(const arx_wireup *w, const arx_port *port) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_UP && !strcmp(lane->port.device, port->device)) return true;
  }
  return false;
}

void arx_advise_on_silent_ports(const arx_wireup *w) {
  arx_context *c = w->context;
  if (!w->ports.rdma && !w->map.nodes[0].edge_count)
    arx_emit_once(c, ARX_EVENT(NOBODY_OVER_TCP, .accept_timeout_s = c->config.accept_timeout / ARX_SECOND));
  if (!w->ports.rdma || !w->map.nodes[0].edge_count) return;
  for (size_t i = 0; i < w->ports.count; i++) {
    const arx_port *port = &w->ports.ports[i];
    if (!arx_port_usable(port) || has_lane(w, port)) continue;
    arx_emit_once(c, ARX_EVENT(PORT_SILENT, .device = port->device));
    return;
  }
}

void arx_explain_no_route(const arx_wireup *w, char *text, size_t capacity) {
  if (w->last_loss[0]) arx_append(text, capacity, " The last lane lost was %s.", w->last_loss);
  if (w->map.count > ARX_MAX_HOPS + 1)
    arx_append(text, capacity, " A route has at most %d hops.", ARX_MAX_HOPS);
  arx_append(text, capacity, " %s has lanes to ", w->context->self.name);
  list_lanes(w, text, capacity);
  const char *lead = "; no arx process answers on ";
  for (size_t i = 0; i < w->ports.count; i++) {
    const arx_port *port = &w->ports.ports[i];
    if (!port->selected || has_lane(w, port)) continue;
    arx_append(text, capacity, "%s%s%s", lead, port->device, port->up ? "" : " (down)");
    lead = ", ";
  }
  arx_append(text, capacity,
             ". Check that the peer runs, that the cables are in, and that every box on the way runs a rank "
             "or `arx relay`;"
             " `arx doctor` shows the cabling");
}
