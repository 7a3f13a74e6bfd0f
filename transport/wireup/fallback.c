/* Fallback lanes: sockets to nodes that have no route, dialled at the addresses that they publish
 * (arx_hint). */
#include <string.h>

#include "transport/wireup/internal.h"

#define FIRST_RETRY (50 * ARX_MS)
enum { MAX_DOUBLINGS = 3 };

static arx_fallback_attempts *attempts_for(arx_wireup *w, uint64_t node) {
  return &w->fallbacks[node / 2 % ARX_FALLBACK_NODES]; /* node ids are odd */
}

static void dial_fallback(arx_wireup *w, arx_fallback_attempts *attempts,
                          const arx_node_address *peer_address, bool over_lan) {
  arx_context *c = w->context;
  unsigned hint = over_lan || !peer_address->hints[1].tcp_port ? 0 : attempts->tries % ARX_HINTS;
  unsigned rounds = attempts->tries / ARX_HINTS < MAX_DOUBLINGS ? attempts->tries / ARX_HINTS : MAX_DOUBLINGS;
  arx_dial dial = {.peer = {.node = peer_address->node, .box = peer_address->box_id},
                   .kind = peer_address->box_id == c->self.box   ? ARX_LANE_SAME_BOX
                           : over_lan                            ? ARX_LANE_LAN
                           : w->ports.rdma && peer_address->rdma ? ARX_LANE_GOSSIP_ONLY
                                                                 : ARX_LANE_TCP,
                   .port = over_lan ? &w->ports.lan : NULL,
                   .to = peer_address->hints[hint],
                   .connect_timeout = ARX_CONNECT_TIMEOUT << rounds};
  if (over_lan) dial.address = w->ports.lan.addresses[0];
  memcpy(dial.peer.name, peer_address->box, sizeof dial.peer.name);
  arx_clean_name(dial.peer.name, sizeof dial.peer.name);
  memcpy(dial.peer_address.bytes, dial.to.address, sizeof dial.to.address);
  if (dial.kind != ARX_LANE_SAME_BOX && !dial.to.tcp_port) return;
  attempts->tries++;
  attempts->again_at = c->now + (FIRST_RETRY << rounds);
  arx_lane *lane = arx_handshake_dial(w, &dial);
  if (lane) lane->on_demand = true;
}

/* Dials, unless it is too soon or such a lane is there already. */
static void dial_once(arx_wireup *w, uint64_t node, const arx_node_address *peer_address, bool over_lan) {
  if (!w->running || w->context->now < attempts_for(w, node)->again_at) return;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state >= ARX_FAILED || lane->peer.node != node ||
        (over_lan && lane->kind == ARX_LANE_GOSSIP_ONLY))
      continue;
    if (lane->state == ARX_UP || lane->on_demand) return;
  }
  arx_node_address newer = peer_address ? *peer_address : (arx_node_address){0};
  if (arx_lan_address_of(w, node, &newer) || arx_wireup_address_of(w, node, &newer)) peer_address = &newer;
  if (peer_address) dial_fallback(w, attempts_for(w, node), peer_address, over_lan);
}

void arx_wireup_dial_node(arx_wireup *w, uint64_t node, const arx_node_address *peer_address) {
  dial_once(w, node, peer_address, false);
}

void arx_wireup_fail_over(arx_wireup *w, uint64_t node) {
  if (arx_lan_is_wanted(w, node)) dial_once(w, node, NULL, true);
  /* With no hellos to make a lane to each peer, all traffic could go through the first that was dialled. */
  if (arx_ports_all_quiet(&w->ports) && arx_route_to(w, node)->relay_count)
    arx_wireup_dial_node(w, node, NULL);
}

void arx_wireup_fail_over_all(arx_wireup *w) {
  for (const arx_met_node *met = w->met; arx_lan_is_allowed(w) && met < w->met + ARX_MET_NODES; met++) {
    if (!met->on_lan.node || met->reached_until == UINT64_MAX) continue;
    arx_wireup_dial_node(w, met->node, NULL);
    arx_wireup_fail_over(w, met->node);
  }
}

void arx_fallbacks_retire(arx_wireup *w) {
  ARX_EACH_LANE (w->links, fallback) {
    uint64_t peer = fallback->peer.node;
    if (fallback->on_demand && fallback->state == ARX_UP) {
      fallback->on_demand = false;
      *attempts_for(w, peer) = (arx_fallback_attempts){0};
    }
    if (fallback->state >= ARX_FAILED || !arx_lane_is_fallback(fallback)) continue;
    if (fallback->kind == ARX_LANE_GOSSIP_ONLY && fallback->dialled &&
        arx_map_liveness(&w->map, peer) != ARX_DOUBTFUL && arx_route_to(w, peer)->path_count)
      arx_lane_fail(fallback, ARX_LOSS_INTENDED, "a route has replaced it");
    if (fallback->kind == ARX_LANE_LAN && fallback->dialled && arx_route_to(w, peer)->path_count &&
        !arx_route_has(arx_route_to(w, peer), ARX_LANE_LAN))
      arx_lane_fail(fallback, ARX_LOSS_INTENDED, "an RDMA route is back");
    ARX_EACH_LANE (w->links, lane) {
      if (fallback->kind == ARX_LANE_TCP && lane->state == ARX_UP && lane->peer.node == peer &&
          !arx_lane_is_fallback(lane))
        arx_lane_fail(fallback, ARX_LOSS_INTENDED, "a direct lane has replaced it");
    }
  }
}

bool arx_wireup_frozen(arx_wireup *w, uint64_t node, const arx_node_address *peer_address) {
  arx_liveness liveness = arx_map_liveness(&w->map, node);
  if (liveness == ARX_FROZEN || liveness == ARX_BEHIND_FROZEN) return true;
  if (liveness != ARX_LIVE) {
    arx_wireup_dial_node(w, node, peer_address);
    arx_wireup_fail_over(w, node);
  }
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state < ARX_FAILED && lane->peer.node == node &&
        (lane->stalled || (liveness == ARX_DOUBTFUL && lane->state == ARX_UP)))
      return true;
  }
  return false;
}

arx_lane *arx_wireup_any_lane_to(const arx_wireup *w, uint64_t node) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_UP && lane->peer.node == node) return lane;
  }
  int index = arx_map_find(&w->map, node);
  const arx_edge *first = index == ARX_NO_NODE ? NULL : arx_route_first_lane(&w->map, index);
  return first ? arx_lane_up(w->links, first->lane_id) : NULL;
}
