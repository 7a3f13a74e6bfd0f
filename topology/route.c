#include "topology/route.h"

#include <string.h>

/* The extra cost of relaying through a leaving or a frozen node. Each exceeds the cost of any route that
 * avoids such nodes. */
enum { LEAVING_COST = 1024, FROZEN_COST = 1 << 18, UNREACHABLE = 1 << 30 };

static int edge_cost(const arx_edge *edge) { return edge->kind == ARX_LANE_RDMA ? 1 : ARX_MAX_HOPS + 1; }
static bool is_leaving(const arx_map *map, int node) { return map->nodes[node].flags & ARX_NODE_LEAVING; }

static int relay_cost(const arx_map *map, int node, int target) {
  if (node == target) return 0;
  return map->liveness[node] != ARX_LIVE ? FROZEN_COST : is_leaving(map, node) ? LEAVING_COST : 0;
}

/* Sets the cost of the cheapest path from each node to the target, by Dijkstra's algorithm. */
static void find_costs(const arx_map *map, int target, int cost[ARX_MAX_NODES]) {
  bool done[ARX_MAX_NODES] = {false};
  for (int i = 0; i < ARX_MAX_NODES; i++) cost[i] = i == target ? 0 : UNREACHABLE;
  for (;;) {
    int near = ARX_NO_NODE;
    for (int i = 0; i < map->count; i++)
      if (!done[i] && cost[i] < UNREACHABLE && (near == ARX_NO_NODE || cost[i] < cost[near])) near = i;
    if (near == ARX_NO_NODE) return;
    done[near] = true;
    for (size_t e = 0; e < map->nodes[near].edge_count; e++) {
      int far = (int)map->far_end[near][e];
      int through = cost[near] + relay_cost(map, near, target) + edge_cost(&map->nodes[near].edges[e]);
      if (far != ARX_NO_NODE && through < cost[far]) cost[far] = through;
    }
  }
}

/* The neighbour with the lowest id that lies on a cheapest path and is not on the box of node `avoid`. */
static int next_node(const arx_map *map, const int *cost, int from, int target, int avoid) {
  int best = ARX_NO_NODE;
  for (size_t e = 0; e < map->nodes[from].edge_count; e++) {
    int far = (int)map->far_end[from][e];
    if (far == ARX_NO_NODE || (avoid != ARX_NO_NODE && map->nodes[far].box == map->nodes[avoid].box))
      continue;
    if (cost[far] + relay_cost(map, far, target) + edge_cost(&map->nodes[from].edges[e]) != cost[from])
      continue;
    if (best == ARX_NO_NODE || map->nodes[far].id < map->nodes[best].id) best = far;
  }
  return best;
}

typedef struct hop {
  int count;
  const arx_edge *lanes[ARX_MAX_PATHS];
} hop;

/* The lanes of the best kind between two nodes. The first two are on different PCIe roots if possible. */
static hop lanes_between(const arx_map *map, int from, int to) {
  hop found = {0};
  const arx_node *node = &map->nodes[from];
  for (int kind = 0; kind < ARX_LANE_KINDS && !found.count; kind++) {
    for (size_t e = 0; e < node->edge_count && found.count < ARX_MAX_PATHS; e++) {
      const arx_edge *edge = &node->edges[e];
      if (map->far_end[from][e] != to || edge->kind != kind) continue;
      found.lanes[found.count++] = edge;
      if (found.count > 2 && found.lanes[1]->root == found.lanes[0]->root &&
          edge->root != found.lanes[0]->root) {
        found.lanes[found.count - 1] = found.lanes[1];
        found.lanes[1] = edge;
      }
    }
  }
  return found;
}

/* Adds `width` parallel paths along the hops. Paths share a lane on a hop that has fewer than `width`. */
static void add_paths(arx_route *route, const hop *hops, int hop_count, int width) {
  for (int lane = 0; lane < width; lane++) {
    arx_path *path = &route->paths[route->path_count];
    path->hops = (uint16_t)hop_count;
    for (int h = 0; h < hop_count; h++) {
      const arx_edge *edge = hops[h].lanes[lane % hops[h].count];
      path->lane_ids[h] = edge->lane_id;
      route->kinds |= (uint16_t)(1U << edge->kind);
      if (!route->path_count) route->back.lane_ids[hop_count - 1 - h] = edge->peer_lane_id;
      if (hop_count == 1) route->far_lane_ids[lane] = edge->peer_lane_id;
    }
    route->path_count++;
  }
  route->back.hops = route->paths[0].hops;
  route->direct = hop_count == 1 && !arx_route_uses_sockets(route);
}

static void add_route_via(const arx_map *map, const int *cost, int first, int target, arx_route *route) {
  hop hops[ARX_MAX_HOPS];
  int nodes[ARX_MAX_HOPS], count = 0, width = 1;
  for (int from = 0, to = first; from != target;
       from = to, to = next_node(map, cost, to, target, ARX_NO_NODE)) {
    if (count == ARX_MAX_HOPS || to == ARX_NO_NODE) return;
    hops[count] = lanes_between(map, from, to);
    if (!hops[count].count) return;
    if (hops[count].count > width) width = hops[count].count;
    nodes[count++] = to;
  }
  for (int h = 0; h + 1 < count; h++) route->relays[route->relay_count++] = map->nodes[nodes[h]].id;
  add_paths(route, hops, count, count > 1 && width > 2 ? 2 : width);
}

void arx_route_find(const arx_map *map, int target, arx_route *route) {
  memset(route, 0, sizeof *route);
  if (target == 0) {
    hop loop = lanes_between(map, 0, 0);
    if (loop.count) add_paths(route, &loop, 1, 1);
    return;
  }
  int cost[ARX_MAX_NODES];
  find_costs(map, target, cost);
  if (cost[0] == UNREACHABLE) return;
  int first = next_node(map, cost, 0, target, ARX_NO_NODE);
  add_route_via(map, cost, first, target, route);
  int second = first == target ? ARX_NO_NODE : next_node(map, cost, 0, target, first);
  if (second != ARX_NO_NODE && second != target) add_route_via(map, cost, second, target, route);
}

const arx_edge *arx_route_first_lane(const arx_map *map, int target) {
  int cost[ARX_MAX_NODES];
  find_costs(map, target, cost);
  int first =
      target == 0 || cost[0] == UNREACHABLE ? ARX_NO_NODE : next_node(map, cost, 0, target, ARX_NO_NODE);
  return first == ARX_NO_NODE ? NULL : lanes_between(map, 0, first).lanes[0];
}

void arx_route_over_lane(const arx_map *map, uint16_t lane_id, arx_route *route) {
  memset(route, 0, sizeof *route);
  hop only = {1, {arx_node_edge(&map->nodes[0], lane_id)}};
  if (only.lanes[0] && map->far_end[0][only.lanes[0] - map->nodes[0].edges] != ARX_NO_NODE)
    add_paths(route, &only, 1, 1);
}

bool arx_route_equal(const arx_route *a, const arx_route *b) { return !memcmp(a, b, sizeof *a); }

bool arx_relay_needed(const arx_map *map) {
  int reached[ARX_MAX_NODES], cost[ARX_MAX_NODES], first_busy = ARX_NO_NODE;
  find_costs(map, 0, reached);
  for (int i = 1; i < map->count; i++) {
    if (reached[i] == UNREACHABLE || is_leaving(map, i)) continue;
    if (arx_node_relays_through(&map->nodes[i], map->nodes[0].id)) return true;
    if (!(map->nodes[i].flags & ARX_NODE_BUSY)) continue;
    if (first_busy == ARX_NO_NODE) {
      first_busy = i;
      find_costs(map, i, cost);
    }
    /* Such a cost means that every path between the two busy nodes crosses a leaving or frozen one. */
    if (cost[i] >= LEAVING_COST) return true;
  }
  return false;
}
