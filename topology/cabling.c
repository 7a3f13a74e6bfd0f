#include "topology/cabling.h"

#include <stdio.h>
#include <string.h>

int arx_box_find(const arx_cabling *cabling, uint64_t id) {
  for (int i = 0; i < cabling->box_count; i++)
    if (cabling->boxes[i].id == id) return i;
  return ARX_NO_BOX;
}

int arx_box_compare(const arx_box *a, const arx_box *b) {
  int order = strverscmp(a->name, b->name);
  return order ? order : (a->id > b->id) - (a->id < b->id);
}

int arx_lane_end_on(const arx_box_lane *lane, int box) {
  if (lane->ends[0].box == box) return 0;
  return lane->ends[1].box == box ? 1 : -1;
}

bool arx_port_has_lane(const arx_cabling *cabling, const arx_port *port) {
  for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    int end = arx_lane_end_on(lane, 0);
    if (end >= 0 && !strcmp(lane->ends[end].device, port->device)) return true;
  }
  return false;
}

arx_box_lane_text arx_box_lane_show(const arx_cabling *cabling, const arx_box_lane *lane) {
  arx_box_lane_text shown;
  const arx_lane_end *ends = lane->ends;
  snprintf(shown.text, sizeof shown.text, "%s %s - %s %s", cabling->boxes[ends[0].box].name, ends[0].device,
           cabling->boxes[ends[1].box].name, ends[1].device);
  return shown;
}

bool arx_node_in_reach(const arx_map *map, int node) {
  arx_route route;
  arx_route_find(map, node, &route);
  return node == 0 || route.path_count;
}

static int add_box(arx_cabling *cabling, const arx_node *node) {
  int index = arx_box_find(cabling, node->box);
  if (index == ARX_NO_BOX) {
    if (cabling->box_count == ARX_MAX_BOXES) return ARX_NO_BOX;
    index = cabling->box_count++;
    cabling->boxes[index].id = node->box;
    memcpy(cabling->boxes[index].name, node->name, sizeof node->name);
  }
  cabling->boxes[index].flags |= node->flags;
  return index;
}

static bool is_end(const arx_lane_end *end, int box, const arx_edge *edge) {
  return end->box == box && !strcmp(end->device, edge->device);
}

static arx_box_lane *add_lane(arx_cabling *cabling, const int boxes[2], const arx_edge *const edges[2]) {
  bool rdma = edges[0]->kind == ARX_LANE_RDMA;
  for (arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->rdma == rdma && is_end(&lane->ends[0], boxes[0], edges[0]) &&
        is_end(&lane->ends[1], boxes[1], edges[1]))
      return lane;
  if (cabling->lane_count == ARX_MAX_BOX_LANES) return NULL;
  arx_box_lane *lane = &cabling->lanes[cabling->lane_count++];
  lane->rdma = rdma;
  for (int side = 0; side < 2; side++) {
    lane->ends[side] = (arx_lane_end){boxes[side], edges[side]->root};
    memcpy(lane->ends[side].device, edges[side]->device, ARX_NAME_BYTES);
  }
  return lane;
}

/* Adds node `near`'s lanes to boxes that sort after its own, so no lane is added twice. Returns how many. */
static int add_lanes_of(arx_cabling *cabling, const arx_map *map, int near, const int *box_of) {
  int count = 0;
  for (size_t e = 0; e < map->nodes[near].edge_count; e++) {
    int far = (int)map->far_end[near][e];
    if (far == ARX_NO_NODE || box_of[far] == ARX_NO_BOX ||
        arx_box_compare(&cabling->boxes[box_of[near]], &cabling->boxes[box_of[far]]) >= 0)
      continue;
    const arx_edge *edge = &map->nodes[near].edges[e];
    const arx_edge *const edges[2] = {edge, arx_node_edge(&map->nodes[far], edge->peer_lane_id)};
    arx_box_lane *lane = add_lane(cabling, (int[]){box_of[near], box_of[far]}, edges);
    if (!lane) continue;
    count++;
    lane->mtu = edge->mtu;
    cabling->lane_of[near][e] = cabling->lane_of[far][edges[1] - map->nodes[far].edges] = lane;
  }
  return count;
}

static arx_box_route boxes_along(const arx_map *map, const arx_path *path, const int *box_of) {
  arx_box_route route = {0};
  for (int hop = 0, node = 0; hop < path->hops; hop++) {
    int next = arx_map_find(map, arx_node_edge(&map->nodes[node], path->lane_ids[hop])->peer);
    if (box_of[next] != box_of[node] && box_of[next] != ARX_NO_BOX)
      route.boxes[route.hops++] = (uint8_t)box_of[next];
    node = next;
  }
  return route;
}

/* Sets the routes to the node's box. If both ways round a ring are equally short, the route's first path goes
 * one way and its last path the other. */
static void set_route(arx_cabling *cabling, const arx_map *map, int node, const int *box_of) {
  arx_box *box = &cabling->boxes[box_of[node]];
  arx_route route;
  arx_route_find(map, node, &route);
  box->paths = route.path_count;
  box->tcp = arx_route_uses_sockets(&route);
  arx_box_route first = boxes_along(map, &route.paths[0], box_of);
  arx_box_route last = boxes_along(map, &route.paths[route.path_count - 1], box_of);
  int order = arx_box_compare(&cabling->boxes[first.boxes[0]], &cabling->boxes[last.boxes[0]]);
  box->routes[0] = order > 0 ? last : first;
  box->routes[1] = order > 0 ? first : last;
  box->route_count = order ? 2 : 1;
}

void arx_cabling_update(arx_cabling *cabling, const arx_map *map) {
  int box_of[ARX_MAX_NODES] = {0}, edges = 0;
  bool any_leaving = false;
  if (!map->nodes[0].version) return; /* this node has not described itself yet */
  for (int node = 0; node < map->count; node++) {
    box_of[node] = arx_node_in_reach(map, node) ? add_box(cabling, &map->nodes[node]) : ARX_NO_BOX;
    any_leaving |= box_of[node] != ARX_NO_BOX && (map->nodes[node].flags & ARX_NODE_LEAVING);
  }
  memset((void *)cabling->lane_of, 0, map->count * sizeof *cabling->lane_of);
  for (int node = 0; node < map->count; node++)
    if (box_of[node] != ARX_NO_BOX) edges += add_lanes_of(cabling, map, node, box_of);

  /* Keep the routes of the map with the most lanes: once nodes begin to leave, routes become detours. */
  bool is_fullest_map = edges >= cabling->max_edges && !any_leaving;
  if (is_fullest_map) cabling->max_edges = edges;
  for (int node = 1; node < map->count; node++)
    if (box_of[node] > 0 && (is_fullest_map || !cabling->boxes[box_of[node]].route_count))
      set_route(cabling, map, node, box_of);
}
