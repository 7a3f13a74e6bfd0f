/* Failover to the LAN: which nodes may have a LAN lane, when one is dialled, and what the user is told.
 *
 * A LAN lane joins two RDMA nodes by TCP, on the interface of NCCL's bootstrap, while no RDMA route does.
 * Each end must have *met* the other: had it within reach on the map. So the LAN lets in no new process, and
 * a job that the cables never joined still fails. */
#include "transport/wireup/internal.h"

/* Lanes that were closed on purpose are back within this time. It also leaves time for news of another
 * route. */
static uint64_t grace(const arx_wireup *w) { return w->context->config.lane_timeout / 4; }

/* The node's index in `met` or, if it is not there, that of the entry that has been out of reach longest. */
static size_t place_of(const arx_wireup *w, uint64_t node) {
  size_t oldest = 0;
  for (size_t i = 0; i < ARX_MET_NODES; i++) {
    if (w->met[i].node == node) return i;
    if (w->met[i].reached_until < w->met[oldest].reached_until) oldest = i;
  }
  return oldest;
}

static bool has_met(const arx_wireup *w, uint64_t node) { return w->met[place_of(w, node)].node == node; }
static bool is_in_reach(const arx_wireup *w, uint64_t node) {
  return arx_map_liveness(&w->map, node) > ARX_GONE;
}

bool arx_lan_admits(const arx_wireup *w, uint64_t node) { return arx_lan_is_allowed(w) && has_met(w, node); }

static bool has_gossip_lane(const arx_wireup *w, uint64_t node) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_UP && lane->kind == ARX_LANE_GOSSIP_ONLY && lane->peer.node == node) return true;
  }
  return false;
}

bool arx_lan_is_wanted(arx_wireup *w, uint64_t node) {
  const arx_node *peer = arx_map_node(&w->map, node);
  if (!peer || !(peer->flags & ARX_NODE_LAN_FAILOVER) || peer->box == w->context->self.box ||
      !arx_lan_admits(w, node))
    return false;
  const arx_route *route = arx_route_to(w, node);
  if (route->path_count) return arx_route_is_relayed_over_lan(route);
  /* The gossip-only lane shows that the peer still runs, and that its record is fresh. */
  return has_gossip_lane(w, node) && w->met[place_of(w, node)].reached_until <= w->context->now - grace(w);
}

static void update_met(arx_wireup *w) {
  for (arx_met_node *met = w->met; met < w->met + ARX_MET_NODES; met++)
    if (met->reached_until == UINT64_MAX && !is_in_reach(w, met->node)) met->reached_until = w->context->now;
  for (int i = 1; i < w->map.count; i++)
    if (w->map.liveness[i] > ARX_GONE)
      w->met[place_of(w, w->map.nodes[i].id)] = (arx_met_node){w->map.nodes[i].id, UINT64_MAX};
}

/* Finds a LAN lane within reach, and sets `ends` to its two nodes. This node's own lanes come first. */
static const arx_edge *find_lan_lane(const arx_map *map, const arx_node *ends[2]) {
  for (int i = 0; i < map->count; i++) {
    for (size_t e = 0; map->liveness[i] > ARX_GONE && e < map->nodes[i].edge_count; e++) {
      if (map->nodes[i].edges[e].kind != ARX_LANE_LAN || map->far_end[i][e] == ARX_NO_NODE) continue;
      ends[0] = &map->nodes[i];
      ends[1] = &map->nodes[map->far_end[i][e]];
      return &map->nodes[i].edges[e];
    }
  }
  return NULL;
}

/* Every node of the job warns once, since all ranks of a collective wait for the slowest pair. A map
 * can briefly show no LAN lane while the cables come back, so the warning ends only after the grace. */
static void tell_user(arx_wireup *w) {
  const arx_node *ends[2];
  const arx_edge *lane = find_lan_lane(&w->map, ends);
  uint64_t *warned = w->warned_of_lan;
  if (lane) w->lan_seen_at = w->context->now;
  if (lane && !warned[0]) {
    arx_emit(ARX_EVENT(ON_LAN, .box = ends[0]->name, .peer_box = ends[1]->name, .interface = lane->device));
    warned[0] = ends[0]->id;
    warned[1] = ends[1]->id;
  } else if (warned[0] && w->context->now > w->lan_seen_at + grace(w)) {
    if (is_in_reach(w, warned[0]) && is_in_reach(w, warned[1]))
      arx_emit(ARX_EVENT(OFF_LAN, .peer_box = arx_map_node(&w->map, warned[1])->name));
    warned[0] = 0;
  }
}

void arx_lan_tick(arx_wireup *w) {
  if (w->routes_changed) update_met(w);
  if (w->routes_changed || w->warned_of_lan[0]) tell_user(w);
}

void arx_lan_explain(const arx_wireup *w, uint64_t node, char *text, size_t capacity) {
  const arx_node *peer = arx_map_node(&w->map, node);
  if (!node || !w->ports.rdma || !has_met(w, node) || is_in_reach(w, node)) return;
  const char *why = !w->context->config.lan_failover     ? "ARX_LAN_FAILOVER=0 is set"
                    : !w->ports.lan.ifindex              ? "it is down, or NCCL_SOCKET_IFNAME leaves it out"
                    : !peer || !has_gossip_lane(w, node) ? "the peer does not answer there"
                    : !(peer->flags & ARX_NODE_LAN_FAILOVER)
                        ? "the peer has ARX_LAN_FAILOVER=0, or NCCL_SOCKET_IFNAME leaves it out there"
                        : "the peer refuses";
  arx_append(text, capacity, " The LAN cannot take over: %s.", why);
}
