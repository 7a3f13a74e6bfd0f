/* What the fabric tells the user about the cabling and the settings. */
#include <stdio.h>
#include <string.h>

#include "topology/pairing.h"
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
}

void arx_report_failed_trial(arx_wireup *w, const arx_lane *trial) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_UP && lane->mtu < trial->mtu && lane->peer.node == trial->peer.node &&
        !strcmp(lane->port.device, trial->port.device))
      arx_emit_once(w->context,
                    ARX_EVENT(PATH_LIMITS_MTU, .device = lane->port.device, .peer_box = lane->peer.name,
                              .mtu = lane->mtu, .port_mtu = trial->mtu));
  }
}

static void check_sides(const arx_wireup *w, const arx_lane *lane) {
  unsigned faces = lane->port.faces;
  if (faces != lane->peer_port.faces || (faces != ARX_FACES_PREV && faces != ARX_FACES_NEXT)) return;
  const char *side = faces == ARX_FACES_PREV ? "PREV" : "NEXT";
  arx_emit_once(w->context, ARX_EVENT(SIDES_CONTRADICT, ENDS(lane), .side = side));
}

/* Equal for a lost lane and the lane that later takes its place. */
static uint64_t lane_key(const arx_lane *lane) {
  return lane->peer.node ^ arx_hash(lane->port.device, strlen(lane->port.device));
}

static void report_return(arx_wireup *w, const arx_lane *lane) {
  const uint64_t key = lane_key(lane);
  for (size_t i = 0; i < ARX_MAX_LANES; i++) {
    if (w->missed[i] != key) continue;
    w->missed[i] = 0;
    arx_emit(ARX_EVENT(LANE_BACK, ENDS(lane)));
  }
}

void arx_advise_on_lane(arx_wireup *w, const arx_lane *lane) {
  arx_context *c = w->context;
  if (lane->kind == ARX_LANE_GOSSIP_ONLY) return;
  report_return(w, lane);
  if (lane->kind != ARX_LANE_RDMA) {
    arx_emit(ARX_EVENT(SOCKET_LANE_UP, ENDS(lane)));
    if (lane->kind == ARX_LANE_TCP && w->ports.rdma)
      arx_emit_once(c, ARX_EVENT(PEER_USES_TCP, .peer_box = lane->peer.name));
    return;
  }
  arx_address_text address = arx_address_show(&lane->address);
  arx_emit(ARX_EVENT(RDMA_LANE_UP, ENDS(lane), .address = address.text, .gid_index = lane->address.gid_index,
                     .mtu = lane->mtu));
  if (lane->out_of_band)
    arx_emit_once(c, ARX_EVENT(SOCKET_OUT_OF_BAND, .interface = lane->port.netdev,
                               .peer_box = lane->peer.name, .first_port = c->config.udp_port));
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
        w->bypassed_at[lane->id % ARX_MAX_LANES] = w->context->now;
  }
}

/* A peer that exits deserves no warning, unless it was a relay for this node. A peer also counts as a relay
 * if flows have only just left it (bypassed_at). That happens when its other neighbours report its exit
 * first. */
static bool deserves_warning(const arx_wireup *w, const arx_lane *lane) {
  arx_context *c = w->context;
  if (lane->peer.node == w->warned_peer && c->now < w->warned_at + ONE_WARNING_IN) return false;
  /* A queue pair can fail before the BYE of an orderly exit has been read. */
  if (lane->loss != ARX_LOSS_PEER_GONE)
    return lane->loss == ARX_LOSS_FAULT && !arx_gossip_is_leaving(w, lane->peer.node);
  uint64_t bypassed_at = w->bypassed_at[lane->id % ARX_MAX_LANES];
  return (bypassed_at && c->now < bypassed_at + c->config.lane_timeout) ||
         arx_node_relays_through(&w->map.nodes[0], lane->peer.node);
}

void arx_report_loss(arx_wireup *w, const arx_lane *lane) {
  if (lane->loss != ARX_LOSS_INTENDED) w->lost_at = w->context->now;
  if (lane->loss == ARX_LOSS_PEER_GONE) w->closed_by = lane->peer.node;
  if (lane->kind == ARX_LANE_GOSSIP_ONLY) return;
  bool warns = deserves_warning(w, lane);
  if (warns) {
    w->warned_peer = lane->peer.node;
    w->warned_at = w->context->now;
    w->missed[w->missed_count++ % ARX_MAX_LANES] = lane_key(lane);
  }
  w->context->counters.lanes_lost++;
  if (w->leaving)
    arx_emit(ARX_EVENT(LANE_TOTALS, .device = lane->port.device, .peer_box = lane->peer.name,
                       .sent_bytes = lane->sent_bytes, .received_bytes = lane->received_bytes));
  else
    arx_emit(
        ARX_EVENT(LANE_LOST, ENDS(lane), .out_of_band = lane->out_of_band, .why = lane->why, .warns = warns));
}

static bool is_first_to_its_box(const arx_lane *lane) {
  ARX_EACH_LANE (lane->links, other) {
    if (arx_lane_in_use(other) && other->peer.box == lane->peer.box) return other == lane;
  }
  return false;
}

/* Appends the lanes that are in use, as in "box1 (rocep1s0f1, roceP2p1s0f1), box3 (rocep1s0f0)". */
static void list_lanes(const arx_wireup *w, char *text, size_t capacity) {
  const char *comma = "";
  ARX_EACH_LANE (w->links, lane) {
    if (!is_first_to_its_box(lane)) continue;
    arx_append(text, capacity, "%s%s (%s", comma, lane->peer.name, lane->port.device);
    for (const arx_lane *more = lane->next; more; more = more->next)
      if (arx_lane_in_use(more) && more->peer.node == lane->peer.node)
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
  if (!w->map.nodes[0].edge_count)
    arx_emit_once(c, ARX_EVENT(NOBODY_IN_REACH, .rdma = w->ports.rdma, .first_port = c->config.udp_port,
                               .accept_timeout_s = c->config.accept_timeout / ARX_SECOND));
  if (!w->ports.rdma || !w->map.nodes[0].edge_count) return;
  for (size_t i = 0; i < w->ports.count; i++) {
    const arx_port *port = &w->ports.ports[i];
    if (!arx_port_usable(port) || has_lane(w, port)) continue;
    arx_emit_once(c, ARX_EVENT(PORT_SILENT, .device = port->device));
    return;
  }
}

static void name_ports(const arx_wireup *w, char *text, size_t capacity) {
  unsigned first = w->context->config.udp_port;
  arx_append(text, capacity, "TCP and UDP ports %u to %u", first, first + ARX_ALL_PORTS - 1);
}

/* Whether ARP gives a MAC other than the far port's. By default, Linux answers ARP for any of its addresses
 * on both PCIe functions of a physical port. */
static bool arp_gives_wrong_mac(const arx_wireup *w, const arx_dial *dial) {
  const arx_context *c = w->context;
  arx_next_hop hop = c->host.next_hop(dial->port, &dial->address, &dial->peer_address, c->config.udp_port);
  return hop.resolved && arx_address_equal(&hop.address, &dial->peer_address) &&
         memcmp(hop.mac, dial->peer_port->mac, sizeof hop.mac) != 0;
}

void arx_explain_dial(const arx_wireup *w, const arx_dial *dial, const char *cause, bool unanswered,
                      char *text, size_t capacity) {
  const arx_port *own = dial->port, *far = dial->peer_port;
  snprintf(text, capacity, "from %s to %s, ", arx_address_show(&dial->address).text,
           arx_address_show(&dial->peer_address).text);
  if (unanswered) {
    arx_append(
        text, capacity,
        "no TCP connection got through (%.60s); if that process still runs, have the firewall there open ",
        cause);
    name_ports(w, text, capacity);
    arx_append(text, capacity, " on %s", far->netdev);
  } else {
    arx_append(text, capacity, "%.200s", cause);
  }
  if (!arx_address_same_subnet(&dial->address, &dial->peer_address))
    arx_append(text, capacity, "; the two are in different subnets");
  if (dial->kind != ARX_LANE_RDMA || unanswered) return;
  if (own->mtu != far->mtu) arx_append(text, capacity, "; their MTUs are %u and %u", own->mtu, far->mtu);
  if (arp_gives_wrong_mac(w, dial))
    arx_append(text, capacity,
               "; ARP gives another interface for that address, so set net.ipv4.conf.all.arp_ignore=1 and "
               "arp_announce=2 on both boxes");
}

/* The best candidate whose dial has failed and whose local port has no lane. A candidate that leads to `node`
 * is preferred. */
static const arx_candidate *best_failure(arx_wireup *w, uint64_t node) {
  const arx_candidate *best = NULL;
  int best_rank = -1;
  ARX_EACH_CANDIDATE (w, candidate) {
    int rank = candidate->score + (candidate->hello.from.node == node ? ARX_BEST_PAIRING + 1 : 0);
    if (!candidate->why[0] || rank <= best_rank || has_lane(w, &candidate->sockets->port)) continue;
    best = candidate;
    best_rank = rank;
  }
  return best;
}

static bool explain_limit(arx_wireup *w, uint64_t node, char *text, size_t capacity) {
  int index = arx_map_find(&w->map, node);
  /* Above ARX_GONE, lanes lead to the node, so only the limit on hops can leave it without a route. */
  bool too_far = index > 0 && w->map.liveness[index] > ARX_GONE && !arx_route_to(w, node)->path_count;
  bool out_of_lanes = w->context->now < w->out_of_lanes_until, overfull = arx_map_overfull(w);
  if (too_far)
    arx_append(
        text, capacity,
        " The peer is too far: a route has at most %d hops. Close the chain into a ring, or use a switch",
        ARX_MAX_HOPS);
  else if (overfull)
    arx_append(text, capacity, " The fabric has more than %d processes; separate the jobs with ARX_JOB",
               ARX_MAX_NODES);
  else if (out_of_lanes)
    arx_append(text, capacity, " A process has at most %d lanes; run fewer processes on a box",
               ARX_MAX_LANES);
  return too_far || overfull || out_of_lanes;
}

static void explain_selection(const arx_wireup *w, char *text, size_t capacity) {
  const arx_port_settings *settings = &w->context->config.ports;
  const char *variable =
      settings->prev[0] || settings->next[0] ? "ARX_RING_PREV_HCAS or ARX_RING_NEXT_HCAS" : "NCCL_IB_HCA";
  bool any = false;
  for (size_t i = 0; i < w->ports.count && w->ports.rdma; i++) {
    const arx_port *port = &w->ports.ports[i];
    if (port->selected || !port->up) continue;
    if (!any) arx_append(text, capacity, " %s leaves out the cable on", variable);
    arx_append(text, capacity, "%s %s", any ? "," : "", port->device);
    any = true;
  }
  if (any) arx_append(text, capacity, ".");
}

void arx_explain_no_route(arx_wireup *w, uint64_t node, char *text, size_t capacity) {
  if (explain_limit(w, node, text, capacity)) return;
  if (node && node == w->closed_by)
    arx_append(text, capacity, " The process there closed its socket, and may have ended: see its log.");
  if (w->last_loss[0]) arx_append(text, capacity, " The last lane lost was %s.", w->last_loss);
  if (node != w->closed_by) arx_lan_explain(w, node, text, capacity);
  explain_selection(w, text, capacity);
  arx_append(text, capacity, " %s has lanes to ", w->context->self.name);
  list_lanes(w, text, capacity);
  const arx_candidate *failure = best_failure(w, node);
  if (failure) {
    arx_append(text, capacity, ". %s knows of %s on %s, but %s", failure->sockets->port.device,
               failure->hello.port.device, failure->hello.from.name, failure->why);
    return;
  }
  const char *lead = "; no arx process answers on ";
  for (size_t i = 0; i < w->ports.count; i++) {
    const arx_port *port = &w->ports.ports[i];
    if (!port->selected || has_lane(w, port)) continue;
    arx_append(text, capacity, "%s%s%s", lead, port->device, port->up ? "" : " (down)");
    lead = ", ";
  }
  arx_append(text, capacity,
             ". Check that the peer runs, that the cables are in, that every box on the way runs a rank or "
             "`arx relay`, and that no firewall blocks ");
  name_ports(w, text, capacity);
  arx_append(text, capacity, "; `arx doctor` shows the cabling");
}
