/* What this process knows of the fabric: every node's own account of its lanes.
 *
 * A node is a process. A lane counts only when both of its ends list it. */
#ifndef ARX_TOPOLOGY_MAP_H
#define ARX_TOPOLOGY_MAP_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_NODES = 96, ARX_MAX_LANES = 128, ARX_NO_NODE = -1 };

typedef enum arx_lane_kind { ARX_LANE_RDMA, ARX_LANE_TCP, ARX_LANE_SAME_BOX, ARX_LANE_KINDS } arx_lane_kind;

enum {
  ARX_NODE_BUSY = 1,    /* it has communicators, so it may need others to relay */
  ARX_NODE_LEAVING = 2, /* it is exiting: route round it where there is a way */
  ARX_NODE_SURVEYS = 4, /* it takes letters (transport/survey.h) */
};

/* One end of a lane. A label names the lane at one node, and is not used again for a long time. */
typedef struct arx_edge {
  uint64_t peer;
  uint16_t label, peer_label;
  uint8_t kind, root;
  uint16_t mtu;
  char device[ARX_NAME_BYTES];
} arx_edge;

/* It crosses the wire, cut off after its last edge. */
typedef struct arx_node {
  uint64_t id, box, version;
  char name[ARX_NAME_BYTES];
  uint32_t flags;
  uint16_t relay_count, edge_count;
  uint64_t relays[ARX_MAX_NODES]; /* the nodes that its flows pass through */
  arx_edge edges[ARX_MAX_LANES];
} arx_node;
static_assert(sizeof(arx_edge) == 48 && offsetof(arx_node, edges) == 832, "arx_node crosses the wire");

typedef struct arx_map {
  int count; /* node 0 is this process */
  arx_node nodes[ARX_MAX_NODES];
  uint64_t heard_at[ARX_MAX_NODES];
  int8_t far_end[ARX_MAX_NODES][ARX_MAX_LANES]; /* each edge's peer, or ARX_NO_NODE; see arx_map_link */
} arx_map;

static inline size_t arx_node_bytes(const arx_node *node) {
  return offsetof(arx_node, edges) + node->edge_count * sizeof(arx_edge);
}

/* Checks an account from the wire and copies it. */
bool arx_node_parse(const void *data, size_t bytes, arx_node *node);

/* Whether two accounts say the same, whatever their versions. */
bool arx_node_same(const arx_node *a, const arx_node *b);

const arx_edge *arx_node_edge(const arx_node *node, uint16_t label);
bool arx_node_relays_through(const arx_node *node, uint64_t relay);

int arx_map_find(const arx_map *map, uint64_t id);
void arx_map_remove(arx_map *map, int index);

/* Brings far_end up to date. Call it after a change, before asking for routes. */
void arx_map_link(arx_map *map);

/* Makes a name from the wire safe to print. */
void arx_clean_name(char *name, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
