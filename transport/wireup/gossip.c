/* Keeps the map: each node floods an account of its own lanes, again on every change. */
#include <stdio.h>
#include <string.h>

#include "transport/wireup/internal.h"

/* An account is repeated, so that one dropped by a backed-up socket is made up for, and so that those
 * of nodes that have ended can be forgotten. */
#define REPEAT_EVERY (2 * ARX_SECOND)
#define FORGET_AFTER (10 * ARX_SECOND)

static void map_changed(arx_wireup *w) {
  arx_map_link(&w->map);
  memset(w->route_known, 0, sizeof w->route_known);
  w->routes_changed = true;
  arx_remind(w->context, 0);
}

const arx_route *arx_route_to(arx_wireup *w, uint64_t node) {
  static const arx_route none;
  int index = arx_map_find(&w->map, node);
  if (index == ARX_NO_NODE) return &none;
  if (!w->route_known[index]) arx_route_find(&w->map, index, &w->routes[index]);
  w->route_known[index] = true;
  return &w->routes[index];
}

static bool lists_peer(const arx_node *node, uint64_t peer) {
  for (size_t e = 0; e < node->edge_count; e++)
    if (node->edges[e].peer == peer) return true;
  return false;
}

/* Every lane carries this node's own account, since any of them may be about to fail. Another's goes
 * only to those who do not get it from the node itself. */
static void flood(arx_wireup *w, const arx_node *node, uint64_t heard_from) {
  ARX_EACH_LANE (w->links, lane) {
    uint64_t peer = lane->peer.node;
    if (lane->state != ARX_UP || peer == heard_from || peer == node->id) continue;
    if (node->id == w->context->self.node || !lists_peer(node, peer))
      arx_lane_say(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

static void note_lost_lane(arx_wireup *w, const arx_node *before, const arx_node *after) {
  for (size_t e = 0; e < before->edge_count; e++) {
    const arx_edge *edge = &before->edges[e];
    int peer = arx_map_find(&w->map, edge->peer);
    if (peer == ARX_NO_NODE || arx_node_edge(after, edge->label)) continue;
    snprintf(w->last_loss, sizeof w->last_loss, "from %s on %s to %s", edge->device, before->name,
             w->map.nodes[peer].name);
  }
}

static void record(arx_wireup *w, int index, const arx_node *node) {
  arx_node *known = &w->map.nodes[index];
  bool same = known->id == node->id && arx_node_same(known, node);
  if (known->id == node->id) note_lost_lane(w, known, node);
  memcpy(known, node, arx_node_bytes(node));
  w->map.heard_at[index] = w->context->now;
  if (!same) map_changed(w);
}

/* A free entry, or that of a node out of reach. */
static int make_room(arx_wireup *w) {
  if (w->map.count < ARX_MAX_NODES) {
    w->map.nodes[w->map.count].id = 0;
    return w->map.count++;
  }
  for (int i = 1; i < w->map.count; i++)
    if (w->context->now > w->map.heard_at[i] + REPEAT_EVERY &&
        !arx_route_to(w, w->map.nodes[i].id)->path_count)
      return i;
  arx_emit_once(w->context, ARX_EVENT(TOO_MANY_NODES, .limit = ARX_MAX_NODES));
  return ARX_NO_NODE;
}

bool arx_wireup_gossip(arx_wireup *w, const arx_lane *lane, const void *data, size_t bytes) {
  arx_node node;
  if (!arx_node_parse(data, bytes, &node)) return false;
  int index = arx_map_find(&w->map, node.id);
  if (index == 0 || (index != ARX_NO_NODE && node.version <= w->map.nodes[index].version)) return true;
  if (index == ARX_NO_NODE) index = make_room(w);
  if (index == ARX_NO_NODE) return true;
  record(w, index, &node);
  flood(w, &node, lane->peer.node);
  return true;
}

void arx_gossip_greet(const arx_wireup *w, arx_lane *lane) {
  for (int i = 1; i < w->map.count; i++) {
    const arx_node *node = &w->map.nodes[i];
    if (w->context->now < w->map.heard_at[i] + 2 * REPEAT_EVERY)
      arx_lane_say(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

void arx_wireup_self_changed(arx_wireup *w) {
  w->self_changed = true;
  arx_remind(w->context, 0);
}

void arx_wireup_leave(arx_wireup *w) {
  w->leaving = true;
  arx_wireup_self_changed(w);
}

static void publish(arx_wireup *w, bool even_if_same) {
  arx_context *c = w->context;
  arx_node node = {.id = c->self.node, .box = c->self.box, .version = w->map.nodes[0].version + 1};
  memcpy(node.name, c->self.name, sizeof node.name);
  node.flags = w->leaving ? ARX_NODE_LEAVING : 0;
  w->describe(c, &node);
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state != ARX_UP) continue;
    arx_edge *edge = &node.edges[node.edge_count++];
    *edge = (arx_edge){lane->peer.node,     lane->label,     lane->peer_label,
                       (uint8_t)lane->kind, lane->port.root, (uint16_t)lane->mtu};
    snprintf(edge->device, sizeof edge->device, "%s", lane->port.device);
  }
  w->self_changed = false;
  if (!even_if_same && arx_node_same(&node, &w->map.nodes[0])) return;
  record(w, 0, &node);
  flood(w, &node, 0);
}

void arx_gossip_tick(arx_wireup *w) {
  bool repeat = w->context->now >= w->map.heard_at[0] + REPEAT_EVERY;
  if (w->self_changed || repeat) publish(w, repeat);
  for (int i = w->map.count - 1; repeat && i > 0; i--) {
    if (w->context->now < w->map.heard_at[i] + FORGET_AFTER ||
        arx_route_to(w, w->map.nodes[i].id)->path_count)
      continue;
    arx_map_remove(&w->map, i);
    map_changed(w);
  }
}
