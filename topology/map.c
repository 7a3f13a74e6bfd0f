#include "topology/map.h"

#include <string.h>

bool arx_port_parse(arx_port *port) {
  arx_clean_name(port->device, sizeof port->device);
  arx_clean_name(port->netdev, sizeof port->netdev);
  return port->address_count <= ARX_PORT_ADDRESSES && (!port->rdma || arx_is_mtu(port->mtu));
}

bool arx_node_parse(const void *data, size_t bytes, arx_node *node) {
  if (bytes < offsetof(arx_node, edges) || bytes > sizeof *node) return false;
  memcpy(node, data, bytes);
  if (!node->id || node->relay_count > ARX_MAX_NODES || node->port_count > ARX_LISTED_PORTS ||
      bytes != arx_node_bytes(node))
    return false;
  arx_clean_name(node->name, sizeof node->name);
  for (size_t i = 0; i < node->port_count; i++)
    if (!arx_port_parse(&node->ports[i])) return false;
  for (size_t i = 0; i < node->edge_count; i++) {
    if (node->edges[i].kind >= ARX_LANE_KINDS) return false;
    arx_clean_name(node->edges[i].device, sizeof node->edges[i].device);
  }
  return true;
}

bool arx_node_same(const arx_node *a, const arx_node *b) {
  return a->flags == b->flags && a->relay_count == b->relay_count && a->edge_count == b->edge_count &&
         !memcmp(a->relays, b->relays, a->relay_count * sizeof *a->relays) &&
         !memcmp(a->edges, b->edges, a->edge_count * sizeof *a->edges);
}

const arx_edge *arx_node_edge(const arx_node *node, uint16_t lane_id) {
  for (size_t i = 0; i < node->edge_count; i++)
    if (node->edges[i].lane_id == lane_id) return &node->edges[i];
  return NULL;
}

bool arx_node_relays_through(const arx_node *node, uint64_t relay) {
  for (size_t i = 0; i < node->relay_count; i++)
    if (node->relays[i] == relay) return true;
  return false;
}

int arx_map_find(const arx_map *map, uint64_t id) {
  for (int i = 0; i < map->count; i++)
    if (map->nodes[i].id == id) return i;
  return ARX_NO_NODE;
}

const arx_node *arx_map_node(const arx_map *map, uint64_t id) {
  int index = arx_map_find(map, id);
  return index == ARX_NO_NODE ? NULL : &map->nodes[index];
}

arx_liveness arx_map_liveness(const arx_map *map, uint64_t id) {
  int index = arx_map_find(map, id);
  return index == ARX_NO_NODE ? ARX_UNREACHED : map->liveness[index];
}

void arx_map_remove(arx_map *map, int index) {
  if (index == --map->count) return;
  map->nodes[index] = map->nodes[map->count];
  map->heard_at[index] = map->heard_at[map->count];
  map->liveness[index] = map->liveness[map->count];
}

/* Sets each node's liveness, by a search outward from this process. A frozen node's record is stale, so only
 * the record of a live node can say which nodes are frozen. */
static void find_liveness(arx_map *map) {
  arx_liveness *liveness = map->liveness;
  /* A node that was reachable before counts as gone, unless the search below reaches it again. */
  for (int i = 1; i < map->count; i++)
    if (liveness[i] > ARX_GONE) liveness[i] = ARX_GONE;
  liveness[0] = ARX_LIVE;
  int queue[3 * ARX_MAX_NODES] = {0}; /* a node is queued each time its liveness improves */
  for (int next = 0, count = 1; next < count; next++) {
    int near = queue[next];
    for (size_t e = 0; e < map->nodes[near].edge_count; e++) {
      int far = (int)map->far_end[near][e];
      arx_liveness seen = liveness[near] != ARX_LIVE          ? ARX_BEHIND_FROZEN
                          : map->nodes[near].edges[e].stalled ? ARX_FROZEN
                                                              : ARX_LIVE;
      if (far == ARX_NO_NODE || liveness[far] >= seen) continue; /* a higher liveness is a better one */
      liveness[far] = seen;
      queue[count++] = far;
    }
  }
  for (int i = 1; i < map->count; i++) {
    for (size_t e = 0; liveness[i] == ARX_BEHIND_FROZEN && e < map->nodes[i].edge_count; e++)
      if (arx_map_liveness(map, map->nodes[i].edges[e].peer) == ARX_LIVE) liveness[i] = ARX_DOUBTFUL;
  }
}

void arx_map_link(arx_map *map) {
  for (int i = 0; i < map->count; i++) {
    for (size_t e = 0; e < map->nodes[i].edge_count; e++) {
      const arx_edge *edge = &map->nodes[i].edges[e];
      int peer = arx_map_find(map, edge->peer);
      const arx_edge *back =
          peer == ARX_NO_NODE ? NULL : arx_node_edge(&map->nodes[peer], edge->peer_lane_id);
      bool agreed = back && back->peer == map->nodes[i].id && back->peer_lane_id == edge->lane_id &&
                    back->kind == edge->kind;
      map->far_end[i][e] = (int8_t)(agreed ? peer : ARX_NO_NODE);
    }
  }
  find_liveness(map);
}
