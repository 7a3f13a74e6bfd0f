#include "cli/doctor/cabling.h"

#include <stdio.h>
#include <string.h>

int doctor_box_find(const doctor_cabling *cabling, uint64_t id) {
  for (int i = 0; i < cabling->box_count; i++)
    if (cabling->boxes[i].id == id) return i;
  return DOCTOR_NO_BOX;
}

int doctor_box_compare(const doctor_cabling *cabling, int a, int b) {
  const doctor_box *left = &cabling->boxes[a], *right = &cabling->boxes[b];
  int order = strverscmp(left->name, right->name);
  return order ? order : (left->id > right->id) - (left->id < right->id);
}

int doctor_end_on(const doctor_lane *lane, int box) {
  if (lane->ends[0].box == box) return 0;
  return lane->ends[1].box == box ? 1 : -1;
}

bool doctor_has_lane(const doctor_cabling *cabling, const arx_port *port) {
  for (const doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    int end = doctor_end_on(lane, 0);
    if (end >= 0 && !strcmp(lane->ends[end].device, port->device)) return true;
  }
  return false;
}

const doctor_box *doctor_lacks_a_partner(const doctor_cabling *cabling, const arx_ports *ports,
                                         const doctor_adapter *adapters, size_t port) {
  const doctor_box *far = NULL;
  for (size_t twin = 0; twin < ports->count; twin++) {
    if (!doctor_are_twins(ports, adapters, port, twin)) continue;
    for (const doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
      int end = doctor_end_on(lane, 0);
      if (end < 0 || strcmp(lane->ends[end].device, ports->ports[twin].device) != 0) continue;
      far = &cabling->boxes[lane->ends[!end].box];
      if (far->card.roots != 1) return NULL;
    }
  }
  return far;
}

doctor_lane_text doctor_lane_show(const doctor_cabling *cabling, const doctor_lane *lane) {
  doctor_lane_text shown;
  const doctor_end *ends = lane->ends;
  snprintf(shown.text, sizeof shown.text, "%s %s - %s %s", cabling->boxes[ends[0].box].name, ends[0].device,
           cabling->boxes[ends[1].box].name, ends[1].device);
  return shown;
}

static bool in_reach(const arx_map *map, int node) {
  arx_route route;
  arx_route_find(map, node, &route);
  return node == 0 || route.path_count;
}

static bool stays_and_surveys(const arx_node *node) {
  return (node->flags & (ARX_NODE_SERVES(1) | ARX_NODE_LEAVING)) == ARX_NODE_SERVES(1);
}

bool doctor_is_present(const arx_map *map, int node) {
  return stays_and_surveys(&map->nodes[node]) && in_reach(map, node);
}

static int add_box(doctor_cabling *cabling, const arx_node *node) {
  int index = doctor_box_find(cabling, node->box);
  if (index == DOCTOR_NO_BOX) {
    if (cabling->box_count == DOCTOR_MAX_BOXES) return DOCTOR_NO_BOX;
    index = cabling->box_count++;
    cabling->boxes[index].id = node->box;
    memcpy(cabling->boxes[index].name, node->name, sizeof node->name);
  }
  doctor_runs runs = node->flags & ARX_NODE_BUSY ? DOCTOR_RUNS_RANK : DOCTOR_RUNS_RELAY;
  if (node->flags & ARX_NODE_SERVES(1)) runs = DOCTOR_RUNS_DOCTOR;
  if (runs > cabling->boxes[index].runs) cabling->boxes[index].runs = runs;
  return index;
}

static bool is_end(const doctor_end *end, int box, const arx_edge *edge) {
  return end->box == box && !strcmp(end->device, edge->device);
}

static doctor_lane *add_lane(doctor_cabling *cabling, const int boxes[2], const arx_edge *const edges[2]) {
  bool rdma = edges[0]->kind == ARX_LANE_RDMA;
  for (doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->rdma == rdma && is_end(&lane->ends[0], boxes[0], edges[0]) &&
        is_end(&lane->ends[1], boxes[1], edges[1]))
      return lane;
  if (cabling->lane_count == DOCTOR_MAX_LANES) return NULL;
  doctor_lane *lane = &cabling->lanes[cabling->lane_count++];
  lane->rdma = rdma;
  for (int side = 0; side < 2; side++) {
    lane->ends[side] = (doctor_end){boxes[side], edges[side]->root};
    memcpy(lane->ends[side].device, edges[side]->device, ARX_NAME_BYTES);
  }
  return lane;
}

/* Those of which the node is end 0. Returns how many. */
static int add_lanes_of(doctor_cabling *cabling, const arx_map *map, int near, const int *box_of) {
  int count = 0;
  for (size_t e = 0; e < map->nodes[near].edge_count; e++) {
    int far = (int)map->far_end[near][e];
    if (far == ARX_NO_NODE || box_of[far] == DOCTOR_NO_BOX ||
        doctor_box_compare(cabling, box_of[near], box_of[far]) >= 0)
      continue;
    const arx_edge *edge = &map->nodes[near].edges[e];
    const arx_edge *const edges[2] = {edge, arx_node_edge(&map->nodes[far], edge->peer_lane_id)};
    doctor_lane *lane = add_lane(cabling, (int[]){box_of[near], box_of[far]}, edges);
    if (!lane) continue;
    count++;
    lane->mtu = edge->mtu;
    if (!lane->rdma || !stays_and_surveys(&map->nodes[near]) || !stays_and_surveys(&map->nodes[far]))
      continue;
    lane->measurable = true;
    if (near != 0 && far != 0) continue;
    const arx_edge *own = edges[far == 0];
    lane->peer = own->peer;
    lane->label = own->lane_id;
    lane->peer_label = own->peer_lane_id;
  }
  return count;
}

static doctor_way follow(const arx_map *map, const arx_path *path, const int *box_of) {
  doctor_way way = {0};
  for (int hop = 0, node = 0; hop < path->hops; hop++) {
    int next = arx_map_find(map, arx_node_edge(&map->nodes[node], path->lane_ids[hop])->peer);
    if (box_of[next] != box_of[node] && box_of[next] != DOCTOR_NO_BOX)
      way.boxes[way.hops++] = (uint8_t)box_of[next];
    node = next;
  }
  return way;
}

static void set_route(doctor_cabling *cabling, const arx_map *map, int node, const int *box_of) {
  doctor_box *box = &cabling->boxes[box_of[node]];
  arx_route route;
  arx_route_find(map, node, &route);
  box->paths = route.path_count;
  box->tcp = route.tcp;
  doctor_way first = follow(map, &route.paths[0], box_of);
  doctor_way last = follow(map, &route.paths[route.path_count - 1], box_of);
  int order = doctor_box_compare(cabling, first.boxes[0], last.boxes[0]);
  box->ways[0] = order > 0 ? last : first;
  box->ways[1] = order > 0 ? first : last;
  box->way_count = order ? 2 : 1;
}

void doctor_cabling_update(doctor_cabling *cabling, const arx_map *map) {
  int box_of[ARX_MAX_NODES] = {0}, edges = 0;
  bool leaving = false;
  if (!map->nodes[0].version) return; /* this node has not described itself yet */
  for (int node = 0; node < map->count; node++) {
    box_of[node] = in_reach(map, node) ? add_box(cabling, &map->nodes[node]) : DOCTOR_NO_BOX;
    leaving |= box_of[node] != DOCTOR_NO_BOX && (map->nodes[node].flags & ARX_NODE_LEAVING);
  }
  for (int i = 0; i < cabling->lane_count; i++) {
    cabling->lanes[i].measurable = false;
    cabling->lanes[i].peer = 0;
  }
  for (int node = 0; node < map->count; node++)
    if (box_of[node] != DOCTOR_NO_BOX) edges += add_lanes_of(cabling, map, node, box_of);

  /* Routes come from the fullest map, and not from one that others have begun to leave. */
  bool fullest = edges >= cabling->most_edges && !leaving;
  if (fullest) cabling->most_edges = edges;
  for (int node = 1; node < map->count; node++)
    if (box_of[node] > 0 && (fullest || !cabling->boxes[box_of[node]].way_count))
      set_route(cabling, map, node, box_of);
}
