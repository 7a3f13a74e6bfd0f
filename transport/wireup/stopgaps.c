/* Sockets to nodes that have no route, made from their hints. */
#include <string.h>

#include "transport/wireup/internal.h"

#define SEARCH_GAP (50 * ARX_MS)
enum { MOST_DOUBLINGS = 3 };

static arx_search *search_for(const arx_wireup *w, uint64_t node) {
  return &w->discovery->searches[node / 2 % ARX_SEARCHES];
}

static void dial_hint(arx_wireup *w, arx_search *search, const arx_node_address *contact) {
  arx_context *c = w->context;
  unsigned rounds = search->tries / ARX_HINTS < MOST_DOUBLINGS ? search->tries / ARX_HINTS : MOST_DOUBLINGS;
  arx_dial dial = {.peer = {.node = contact->node, .box = contact->box_id},
                   .kind = contact->box_id == c->self.box   ? ARX_LANE_SAME_BOX
                           : w->ports.rdma && contact->rdma ? ARX_LANE_INTRODUCTION
                                                            : ARX_LANE_TCP,
                   .to = contact->hints[contact->hints[1].tcp_port ? search->tries % ARX_HINTS : 0],
                   .connect_timeout = ARX_PATIENCE << rounds};
  memcpy(dial.peer.name, contact->box, sizeof dial.peer.name);
  arx_clean_name(dial.peer.name, sizeof dial.peer.name);
  memcpy(dial.peer_address.bytes, dial.to.address, sizeof dial.to.address);
  if (dial.kind != ARX_LANE_SAME_BOX && !dial.to.tcp_port) return;
  search->tries++;
  search->again_at = c->now + (SEARCH_GAP << rounds);
  arx_lane *lane = arx_handshake_dial(w, &dial);
  if (lane) lane->seeks = true;
}

bool arx_wireup_contact(const arx_wireup *w, uint64_t node, arx_node_address *contact) {
  const arx_node *account = arx_gossip_account(w, node);
  if (!account) return false;
  *contact = (arx_node_address){
      node, "", account->box, {account->hints[0], account->hints[1]}, account->flags & ARX_NODE_RDMA};
  memcpy(contact->box, account->name, sizeof contact->box);
  return true;
}

void arx_wireup_seek(arx_wireup *w, uint64_t node, const arx_node_address *contact) {
  if (!w->discovery || w->context->now < search_for(w, node)->again_at) return;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state < ARX_FAILED && lane->peer.node == node && (lane->state == ARX_UP || lane->seeks)) return;
  }
  arx_node_address newer;
  if (arx_wireup_contact(w, node, &newer)) contact = &newer;
  if (contact) dial_hint(w, search_for(w, node), contact);
}

static arx_liveness standing_of(const arx_wireup *w, uint64_t node) {
  int index = arx_map_find(&w->map, node);
  return index == ARX_NO_NODE ? ARX_UNREACHED : w->map.liveness[index];
}

void arx_stopgaps_retire(arx_wireup *w) {
  ARX_EACH_LANE (w->links, stopgap) {
    uint64_t peer = stopgap->peer.node;
    if (stopgap->seeks && stopgap->state == ARX_UP) {
      stopgap->seeks = false;
      *search_for(w, peer) = (arx_search){0};
    }
    if (stopgap->state >= ARX_FAILED || !arx_lane_is_stopgap(stopgap)) continue;
    if (stopgap->kind == ARX_LANE_INTRODUCTION && stopgap->dialled && standing_of(w, peer) != ARX_DOUBTFUL &&
        arx_route_to(w, peer)->path_count)
      arx_lane_fail(stopgap, ARX_LOSS_MEANT, "a route has replaced it");
    ARX_EACH_LANE (w->links, lane) {
      if (stopgap->kind == ARX_LANE_TCP && lane->state == ARX_UP && lane->peer.node == peer &&
          !arx_lane_is_stopgap(lane))
        arx_lane_fail(stopgap, ARX_LOSS_MEANT, "a direct lane has replaced it");
    }
  }
}

bool arx_wireup_frozen(arx_wireup *w, uint64_t node, const arx_node_address *contact) {
  arx_liveness liveness = standing_of(w, node);
  if (liveness == ARX_FROZEN || liveness == ARX_BEHIND_FROZEN) return true;
  if (liveness != ARX_LIVE) arx_wireup_seek(w, node, contact);
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state < ARX_FAILED && lane->peer.node == node &&
        (lane->stalled || (liveness == ARX_DOUBTFUL && lane->state == ARX_UP)))
      return true;
  }
  return false;
}

arx_lane *arx_wireup_last_resort(const arx_wireup *w, uint64_t node) {
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state == ARX_UP && lane->peer.node == node) return lane;
  }
  int index = arx_map_find(&w->map, node);
  const arx_edge *first = index == ARX_NO_NODE ? NULL : arx_route_first_lane(&w->map, index);
  return first ? arx_lane_up(w->links, first->lane_id) : NULL;
}
