/* The cabling: the boxes and the lanes between them. The map (map.h) has a node for each process. The cabling
 * merges the nodes of each box, and remembers boxes whose processes have left. */
#ifndef ARX_TOPOLOGY_CABLING_H
#define ARX_TOPOLOGY_CABLING_H

#include "topology/route.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_BOXES = ARX_MAX_NODES, ARX_MAX_BOX_LANES = 1024, ARX_NO_BOX = -1 };

/* A route from this box: the boxes that relay, in order, and then the destination. */
typedef struct arx_box_route {
  int hops;
  uint8_t boxes[ARX_MAX_HOPS];
} arx_box_route;

typedef struct arx_box {
  uint64_t id;
  char name[ARX_BOX_BYTES];
  uint32_t flags;  /* every ARX_NODE_ flag that one of its nodes has shown */
  int route_count; /* routes from this box: two if both ways round a ring are equally short */
  arx_box_route routes[2];
  int paths; /* how many paths a message to the box is striped over */
  bool tcp;  /* some hop of the route is not RDMA */
} arx_box;

/* What bandwidth tests have measured. It crosses the wire. */
typedef struct arx_lane_figures {
  float latency_us;
  float one_way_gbps[2];        /* indexed by the sending end */
  float both_ways_gbps;         /* the sum of the two directions */
  uint16_t attempts, successes; /* how many tests were run, and how many of them passed */
} arx_lane_figures;

typedef struct arx_lane_end {
  int box, root; /* an index into the cabling's `boxes`, and the device's PCIe root */
  char device[ARX_NAME_BYTES];
} arx_lane_end;

typedef struct arx_box_lane {
  arx_lane_end ends[2]; /* in the order of arx_box_compare */
  bool rdma;
  int mtu;
  arx_lane_figures figures;          /* the doctor fills in `figures` and `failure` */
  char failure[ARX_ERROR_BYTES / 2]; /* why its last test failed */
} arx_box_lane;

typedef struct arx_cabling {
  int box_count, lane_count; /* box 0 is this one */
  int max_edges;             /* the most lanes that any map has had */
  arx_box boxes[ARX_MAX_BOXES];
  arx_box_lane lanes[ARX_MAX_BOX_LANES];
  arx_box_lane *lane_of[ARX_MAX_NODES][ARX_MAX_LANES]; /* the lane of each edge of the last map, or NULL */
} arx_cabling;

/* Adds the map's boxes and lanes to the cabling, and removes nothing. Start with a zeroed `cabling`. */
void arx_cabling_update(arx_cabling *cabling, const arx_map *map);

/* Whether the node is this process, or a route leads to it. */
bool arx_node_in_reach(const arx_map *map, int node);

int arx_box_find(const arx_cabling *cabling, uint64_t id);

/* Orders boxes by name, with box2 before box10, and then by id. Every box gets the same order. */
int arx_box_compare(const arx_box *a, const arx_box *b);

/* The index of the lane's end on that box, 0 or 1; or -1 if it has no end there. */
int arx_lane_end_on(const arx_box_lane *lane, int box);

/* Whether a lane ends at this port of this box. */
bool arx_port_has_lane(const arx_cabling *cabling, const arx_port *port);

typedef struct arx_box_lane_text {
  char text[2 * (ARX_BOX_BYTES + ARX_NAME_BYTES) + 8];
} arx_box_lane_text;

/* Formats a lane, as in "box0 rocep1s0f1 - box1 rocep1s0f0". */
arx_box_lane_text arx_box_lane_show(const arx_cabling *cabling, const arx_box_lane *lane);

/* ---- The kind of cabling, and an order of ranks along the cables (shape.c) ---- */

typedef enum arx_shape_kind {
  ARX_SHAPE_ALONE,
  ARX_SHAPE_PAIR,
  ARX_SHAPE_RING,
  ARX_SHAPE_CHAIN,
  ARX_SHAPE_SWITCH,
  ARX_SHAPE_OTHER
} arx_shape_kind;

typedef struct arx_shape {
  arx_shape_kind kind;
  bool all_neighbours;      /* every two boxes share a lane */
  bool follows_cables;      /* each box in `order` is a neighbour of the one before */
  int order[ARX_MAX_BOXES]; /* the box of each rank; every box computes the same order */
} arx_shape;

arx_shape arx_shape_of(const arx_cabling *cabling);
const char *arx_shape_name(arx_shape_kind kind);

#ifdef __cplusplus
}
#endif
#endif
