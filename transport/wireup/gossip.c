/* Keeps the map (topology/map.h). Each node floods its link-state record, which lists its lanes, whenever the
 * record changes. */
#include <stdio.h>
#include <string.h>

#include "transport/wireup/internal.h"

/* Each node repeats its record, in case a full socket dropped it. A record that is no longer repeated
 * expires, once no lane leads to its node. */
#define REPEAT_EVERY (2 * ARX_SECOND)
#define FORGET_AFTER (10 * ARX_SECOND)

#define BROADCASTS_FIRST (300 * ARX_MS) /* hellos get this long to find a pair, before the map is used */
#define ARP_TIME (20 * ARX_MS)          /* the first wait for the kernel to resolve a next hop */

bool arx_gossip_is_leaving(const arx_wireup *w, uint64_t node) {
  const arx_node *entry = arx_map_node(&w->map, node);
  return entry && entry->flags & ARX_NODE_LEAVING;
}

void arx_match_ports_soon(arx_wireup *w, uint64_t node) {
  for (int i = 1; i < w->map.count; i++) {
    if (node && w->map.nodes[i].id != node) continue;
    w->per_node[i].match_at = w->context->now + BROADCASTS_FIRST;
    w->per_node[i].match_gap = ARP_TIME;
  }
}

bool arx_map_overfull(const arx_wireup *w) {
  for (int i = 0; i < w->map.count; i++)
    if (w->map.nodes[i].flags & ARX_NODE_OVERFULL && w->map.liveness[i] == ARX_LIVE) return true;
  return false;
}

static void report_freezes(arx_wireup *w) {
  for (int i = 1; i < w->map.count; i++) {
    arx_liveness liveness = w->map.liveness[i];
    const char *name = w->map.nodes[i].name;
    if (liveness == ARX_FROZEN && !w->per_node[i].reported_frozen)
      arx_emit(ARX_EVENT(PEER_FROZEN, .peer_box = name));
    if (liveness == ARX_LIVE && w->per_node[i].reported_frozen)
      arx_emit(ARX_EVENT(PEER_RESUMED, .peer_box = name));
    /* Only ARX_FROZEN and ARX_LIVE say whether the node runs. The lower values leave the flag as it is. */
    if (liveness >= ARX_FROZEN) w->per_node[i].reported_frozen = liveness == ARX_FROZEN;
  }
}

static void map_changed(arx_wireup *w) {
  arx_map_link(&w->map);
  report_freezes(w);
  memset(w->route_known, 0, sizeof w->route_known);
  w->routes_changed = true;
  arx_tick_by(w->context, 0);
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

/* Sends a record on to the neighbours. This node's own record goes on every lane, since any of them may be
 * about to fail. Another node's record skips that node's own neighbours, who have it already. A frozen peer
 * gets no records, or its socket's buffer would fill. */
static void flood(arx_wireup *w, const arx_node *node, uint64_t heard_from) {
  ARX_EACH_LANE (w->links, lane) {
    uint64_t peer = lane->peer.node;
    if (lane->state != ARX_UP || lane->stalled || peer == heard_from || peer == node->id) continue;
    if (node->id == w->context->self.node || !lists_peer(node, peer))
      arx_lane_send_message(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

static void note_lost_lane(arx_wireup *w, const arx_node *before, const arx_node *after) {
  for (size_t e = 0; e < before->edge_count; e++) {
    const arx_edge *edge = &before->edges[e];
    const arx_node *peer = arx_map_node(&w->map, edge->peer);
    if (!peer || arx_node_edge(after, edge->lane_id)) continue;
    snprintf(w->last_loss, sizeof w->last_loss, "from %s on %s to %s", edge->device, before->name,
             peer->name);
  }
}

static bool same_ports(const arx_node *a, const arx_node *b) {
  return a->tcp_port == b->tcp_port && a->port_count == b->port_count &&
         !memcmp(a->hints, b->hints, sizeof a->hints) &&
         !memcmp(a->ports, b->ports, a->port_count * sizeof *a->ports);
}

static void store(arx_wireup *w, int index, const arx_node *node) {
  arx_node *known = &w->map.nodes[index];
  bool is_new = known->id != node->id, same = !is_new && arx_node_same(known, node);
  bool must_match_ports =
      is_new || !same_ports(known, node) || w->context->now > w->map.heard_at[index] + 2 * REPEAT_EVERY;
  if (is_new) {
    w->map.liveness[index] = ARX_UNREACHED;
    w->per_node[index].reported_frozen = false;
  } else {
    note_lost_lane(w, known, node);
  }
  memcpy(known, node, arx_node_bytes(node));
  w->map.heard_at[index] = w->context->now;
  if (must_match_ports) arx_match_ports_soon(w, node->id);
  if (!same) map_changed(w);
}

/* Returns a free entry of the map, or that of an unreachable node. A node that was never reachable keeps its
 * entry for a while: if it were evicted at once, its record would look new each time it arrived, and
 * circulate for ever. */
static int make_room(arx_wireup *w) {
  arx_context *c = w->context;
  if (w->map.count < ARX_MAX_NODES) {
    w->map.nodes[w->map.count].id = 0;
    return w->map.count++;
  }
  for (int i = 1; i < w->map.count; i++)
    if (w->map.liveness[i] == ARX_GONE ||
        (w->map.liveness[i] == ARX_UNREACHED && c->now > w->map.heard_at[i] + REPEAT_EVERY))
      return i;
  arx_emit_once(c, ARX_EVENT(TOO_MANY_NODES, .limit = ARX_MAX_NODES));
  w->overfull_until = c->now + 2 * REPEAT_EVERY;
  return ARX_NO_NODE;
}

bool arx_wireup_gossip(arx_wireup *w, const arx_lane *lane, const void *data, size_t bytes) {
  arx_node node;
  if (!arx_node_parse(data, bytes, &node)) return false;
  int index = arx_map_find(&w->map, node.id);
  if (index == 0 || (index != ARX_NO_NODE && node.version <= w->map.nodes[index].version)) return true;
  if (index == ARX_NO_NODE) index = make_room(w);
  if (index == ARX_NO_NODE) return true;
  store(w, index, &node);
  flood(w, &node, lane->peer.node);
  return true;
}

void arx_gossip_send_map(const arx_wireup *w, arx_lane *lane) {
  for (int i = 1; i < w->map.count; i++) {
    const arx_node *node = &w->map.nodes[i];
    bool is_fresh = w->context->now < w->map.heard_at[i] + REPEAT_EVERY;
    /* Above ARX_GONE, lanes lead to the node. An unreached node is sent if its record is fresh, since the
     * records that list the lanes to it may not have arrived yet. */
    if (w->map.liveness[i] > ARX_GONE || (w->map.liveness[i] == ARX_UNREACHED && is_fresh))
      arx_lane_send_message(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

void arx_wireup_self_changed(arx_wireup *w) {
  w->self_changed = true;
  arx_tick_by(w->context, 0);
}

static void publish(arx_wireup *w, bool even_if_same) {
  arx_context *c = w->context;
  arx_node node = {.id = c->self.node, .box = c->self.box, .version = w->map.nodes[0].version + 1};
  memcpy(node.name, c->self.name, sizeof node.name);
  node.flags = (w->leaving ? ARX_NODE_LEAVING : 0) | (w->ports.rdma ? ARX_NODE_RDMA : 0) |
               (c->now < w->overfull_until ? ARX_NODE_OVERFULL : 0) |
               (arx_lan_is_allowed(w) ? ARX_NODE_LAN_FAILOVER : 0);
  w->describe(c, &node);
  memcpy(node.hints, w->hints, sizeof node.hints);
  node.tcp_port = w->tcp_port;
  for (size_t i = 0; i < w->ports.count && w->ports.rdma && node.port_count < ARX_LISTED_PORTS; i++)
    if (arx_port_usable(&w->ports.ports[i])) node.ports[node.port_count++] = w->ports.ports[i];
  ARX_EACH_LANE (w->links, lane) {
    if (!arx_lane_in_use(lane)) continue;
    arx_edge *edge = &node.edges[node.edge_count++];
    *edge = (arx_edge){lane->peer.node,         lane->id,        lane->peer_lane_id,
                       (uint8_t)lane->kind,     lane->port.root, (uint16_t)lane->mtu,
                       .stalled = lane->stalled};
    snprintf(edge->device, sizeof edge->device, "%s", lane->port.device);
  }
  w->self_changed = false;
  const arx_node *last = &w->map.nodes[0];
  if (!even_if_same && arx_node_same(&node, last) && same_ports(&node, last) &&
      !memcmp(node.attributes, last->attributes, sizeof node.attributes))
    return;
  store(w, 0, &node);
  flood(w, &node, 0);
}

void arx_gossip_tick(arx_wireup *w) {
  bool repeat = w->context->now >= w->map.heard_at[0] + REPEAT_EVERY;
  if (w->self_changed || repeat) publish(w, repeat);
  for (int i = w->map.count - 1; repeat && i > 0; i--) {
    /* A node to which lanes still lead (above ARX_GONE) is kept, even if it is frozen and silent. */
    if (w->context->now < w->map.heard_at[i] + FORGET_AFTER || w->map.liveness[i] > ARX_GONE) continue;
    arx_map_remove(&w->map, i);
    w->per_node[i] = w->per_node[w->map.count];
    map_changed(w);
  }
}
