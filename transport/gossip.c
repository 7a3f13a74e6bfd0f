#include "transport/gossip.h"

#include <stdio.h>
#include <string.h>

#include "transport/advice.h"
#include "transport/flow.h"

/* An account is repeated, so that one dropped by a backed-up socket is made up for, and so that those
 * of nodes that have ended can be forgotten. */
#define REPEAT_EVERY (2 * ARX_SECOND)
#define FORGET_AFTER (10 * ARX_SECOND)

static void map_changed(arx_fabric *f) {
  arx_map_link(&f->map);
  memset(f->route_known, 0, sizeof f->route_known);
  f->routes_changed = true;
  arx_remind(f, 0);
}

const arx_route *arx_route_to(arx_fabric *f, uint64_t node) {
  static const arx_route none;
  int index = arx_map_find(&f->map, node);
  if (index == ARX_NO_NODE) return &none;
  if (!f->route_known[index]) arx_route_find(&f->map, index, &f->routes[index]);
  f->route_known[index] = true;
  return &f->routes[index];
}

static bool lists_peer(const arx_node *node, uint64_t peer) {
  for (size_t e = 0; e < node->edge_count; e++)
    if (node->edges[e].peer == peer) return true;
  return false;
}

/* Every lane carries this node's own account, since any of them may be about to fail. Another's goes
 * only to those who do not get it from the node itself. */
static void flood(arx_fabric *f, const arx_node *node, uint64_t heard_from) {
  ARX_EACH_LANE (f, lane) {
    uint64_t peer = lane->peer.node;
    if (lane->state != ARX_UP || peer == heard_from || peer == node->id) continue;
    if (node->id == f->self.node || !lists_peer(node, peer))
      arx_lane_say(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

static void note_lost_lane(arx_fabric *f, const arx_node *before, const arx_node *after) {
  for (size_t e = 0; e < before->edge_count; e++) {
    const arx_edge *edge = &before->edges[e];
    int peer = arx_map_find(&f->map, edge->peer);
    if (peer == ARX_NO_NODE || arx_node_edge(after, edge->label)) continue;
    snprintf(f->last_loss, sizeof f->last_loss, "from %s on %s to %s", edge->device, before->name,
             f->map.nodes[peer].name);
  }
}

static void record(arx_fabric *f, int index, const arx_node *node) {
  arx_node *known = &f->map.nodes[index];
  bool same = known->id == node->id && arx_node_same(known, node);
  if (known->id == node->id) note_lost_lane(f, known, node);
  memcpy(known, node, arx_node_bytes(node));
  f->map.heard_at[index] = f->now;
  if (!same) map_changed(f);
}

/* A free entry, or that of a node out of reach. */
static int make_room(arx_fabric *f) {
  if (f->map.count < ARX_MAX_NODES) {
    f->map.nodes[f->map.count].id = 0;
    return f->map.count++;
  }
  for (int i = 1; i < f->map.count; i++)
    if (f->now > f->map.heard_at[i] + REPEAT_EVERY && !arx_route_to(f, f->map.nodes[i].id)->path_count)
      return i;
  arx_advise_once(
      f, "the fabric has more than %d processes, and the rest cannot be reached; part the jobs with ARX_JOB",
      ARX_MAX_NODES);
  return ARX_NO_NODE;
}

bool arx_gossip_heard(const arx_lane *lane, const void *data, size_t bytes) {
  arx_fabric *f = lane->fabric;
  arx_node node;
  if (!arx_node_parse(data, bytes, &node)) return false;
  int index = arx_map_find(&f->map, node.id);
  if (index == 0 || (index != ARX_NO_NODE && node.version <= f->map.nodes[index].version)) return true;
  if (index == ARX_NO_NODE) index = make_room(f);
  if (index == ARX_NO_NODE) return true;
  record(f, index, &node);
  flood(f, &node, lane->peer.node);
  return true;
}

void arx_gossip_greet(arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  for (int i = 1; i < f->map.count; i++) {
    const arx_node *node = &f->map.nodes[i];
    if (f->now < f->map.heard_at[i] + 2 * REPEAT_EVERY)
      arx_lane_say(lane, ARX_MESSAGE_NODE, node, arx_node_bytes(node));
  }
}

void arx_gossip_self_changed(arx_fabric *f) {
  f->self_changed = true;
  arx_remind(f, 0);
}

static void describe_flows(const arx_fabric *f, arx_node *node) {
  ARX_EACH_FLOW (f, flow) {
    if (arx_flow_failed(flow)) continue;
    node->flags |= ARX_NODE_BUSY;
    for (size_t i = 0; i < flow->route.relay_count && node->relay_count < ARX_MAX_NODES; i++)
      if (!arx_node_relays_through(node, flow->route.relays[i]))
        node->relays[node->relay_count++] = flow->route.relays[i];
  }
}

static void publish(arx_fabric *f, bool even_if_same) {
  arx_node node = {.id = f->self.node, .box = f->self.box, .version = f->map.nodes[0].version + 1};
  memcpy(node.name, f->self.name, sizeof node.name);
  node.flags = (f->exiting ? ARX_NODE_LEAVING : 0) | (f->holds > 0 ? ARX_NODE_BUSY : 0) |
               (f->inbox ? ARX_NODE_SURVEYS : 0);
  describe_flows(f, &node);
  ARX_EACH_LANE (f, lane) {
    if (lane->state != ARX_UP) continue;
    arx_edge *edge = &node.edges[node.edge_count++];
    *edge = (arx_edge){lane->peer.node,     lane->label,     lane->peer_label,
                       (uint8_t)lane->kind, lane->port.root, (uint16_t)lane->mtu};
    snprintf(edge->device, sizeof edge->device, "%s", lane->port.device);
  }
  f->self_changed = false;
  if (!even_if_same && arx_node_same(&node, &f->map.nodes[0])) return;
  record(f, 0, &node);
  flood(f, &node, 0);
}

void arx_gossip_tick(arx_fabric *f) {
  bool repeat = f->now >= f->map.heard_at[0] + REPEAT_EVERY;
  if (f->self_changed || repeat) publish(f, repeat);
  for (int i = f->map.count - 1; repeat && i > 0; i--) {
    if (f->now < f->map.heard_at[i] + FORGET_AFTER || arx_route_to(f, f->map.nodes[i].id)->path_count)
      continue;
    arx_map_remove(&f->map, i);
    map_changed(f);
  }
}
