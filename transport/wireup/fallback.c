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
                          const arx_node_address *peer_address) {
  arx_context *c = w->context;
  unsigned rounds = attempts->tries / ARX_HINTS < MAX_DOUBLINGS ? attempts->tries / ARX_HINTS : MAX_DOUBLINGS;
  arx_dial dial = {
      .peer = {.node = peer_address->node, .box = peer_address->box_id},
      .kind = peer_address->box_id == c->self.box   ? ARX_LANE_SAME_BOX
              : w->ports.rdma && peer_address->rdma ? ARX_LANE_GOSSIP_ONLY
                                                    : ARX_LANE_TCP,
      .to = peer_address->hints[peer_address->hints[1].tcp_port ? attempts->tries % ARX_HINTS : 0],
      .connect_timeout = ARX_CONNECT_TIMEOUT << rounds};
  memcpy(dial.peer.name, peer_address->box, sizeof dial.peer.name);
  arx_clean_name(dial.peer.name, sizeof dial.peer.name);
  memcpy(dial.peer_address.bytes, dial.to.address, sizeof dial.to.address);
  if (dial.kind != ARX_LANE_SAME_BOX && !dial.to.tcp_port) return;
  attempts->tries++;
  attempts->again_at = c->now + (FIRST_RETRY << rounds);
  arx_lane *lane = arx_handshake_dial(w, &dial);
  if (lane) lane->on_demand = true;
}

bool arx_wireup_address_of(const arx_wireup *w, uint64_t node, arx_node_address *peer_address) {
  const arx_node *entry = arx_map_node(&w->map, node);
  if (!entry) return false;
  *peer_address = (arx_node_address){
      node, "", entry->box, {entry->hints[0], entry->hints[1]}, entry->flags & ARX_NODE_RDMA};
  memcpy(peer_address->box, entry->name, sizeof peer_address->box);
  return true;
}

void arx_wireup_dial_node(arx_wireup *w, uint64_t node, const arx_node_address *peer_address) {
  if (!w->running || w->context->now < attempts_for(w, node)->again_at) return;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state < ARX_FAILED && lane->peer.node == node && (lane->state == ARX_UP || lane->on_demand))
      return;
  }
  arx_node_address newer;
  if (arx_wireup_address_of(w, node, &newer)) peer_address = &newer;
  if (peer_address) dial_fallback(w, attempts_for(w, node), peer_address);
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
  if (liveness != ARX_LIVE) arx_wireup_dial_node(w, node, peer_address);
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
