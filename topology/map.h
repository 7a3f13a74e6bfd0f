/* The map is what this process knows of the fabric: every node's link-state record, which lists its lanes.
 *
 * A node is a process. A lane connects two nodes, and routes use it only when both of their records list
 * it. */
#ifndef ARX_TOPOLOGY_MAP_H
#define ARX_TOPOLOGY_MAP_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_NODES = 96, ARX_MAX_LANES = 128, ARX_NO_NODE = -1, ARX_HINTS = 2, ARX_LISTED_PORTS = 8 };

typedef enum arx_lane_kind {
  ARX_LANE_RDMA,
  ARX_LANE_TCP,
  ARX_LANE_SAME_BOX,
  ARX_LANE_LAN,                          /* TCP between two RDMA nodes that have lost their last RDMA route */
  ARX_LANE_KINDS,                        /* the kinds above are on the map, and carry data */
  ARX_LANE_GOSSIP_ONLY = ARX_LANE_KINDS, /* only swaps records, for two RDMA nodes with no route */
} arx_lane_kind;

enum {
  ARX_NODE_BUSY = 1,         /* the node has communicators, so it may need others to relay */
  ARX_NODE_LEAVING = 2,      /* the node is exiting: route round it where possible */
  ARX_NODE_LAN_FAILOVER = 4, /* the node takes LAN lanes, at its first hint */
  ARX_NODE_RDMA = 8,         /* the node uses RDMA ports, not TCP interfaces */
  ARX_NODE_OVERFULL = 16,    /* the node has heard of more nodes than a map holds */
};
#define ARX_NODE_SERVES(service) (256U << (service)) /* the node takes that service's datagrams */

/* A hint: an IP address and TCP port at which a node listens, for peers that its broadcasts do not reach. */
typedef struct arx_hint {
  uint8_t address[16];
  uint16_t tcp_port; /* 0 if the hint is unused */
} arx_hint;

/* One end of a lane. Each node numbers its own lanes, and does not reuse an id for a long time. */
typedef struct arx_edge {
  uint64_t peer;
  uint16_t lane_id, peer_lane_id;
  uint8_t kind, root; /* an arx_lane_kind, and the PCIe root of this end's port */
  uint16_t mtu;
  char device[ARX_NAME_BYTES];
  uint8_t stalled, unused[7]; /* stalled: the peer is frozen (see ARX_FROZEN) */
} arx_edge;

/* A value that a node publishes with its record (transport/attributes.h). An unused attribute has id 0. */
typedef struct arx_attribute {
  uint64_t id, kind, key, value;
} arx_attribute;
enum { ARX_MAX_ATTRIBUTES = 64 };

/* A node's link-state record. It crosses the wire, cut off after its last edge. */
typedef struct arx_node {
  uint64_t id, box, version; /* the ids of the node and its box; `version` rises with each new record */
  char name[ARX_BOX_BYTES];
  uint32_t flags;
  uint16_t relay_count, edge_count;
  arx_hint hints[ARX_HINTS];
  uint16_t tcp_port, port_count;    /* tcp_port: where the node accepts TCP connections on `ports` */
  arx_port ports[ARX_LISTED_PORTS]; /* its usable RDMA ports */
  uint64_t relays[ARX_MAX_NODES];   /* the nodes that its flows pass through */
  arx_attribute attributes[ARX_MAX_ATTRIBUTES];
  arx_edge edges[ARX_MAX_LANES];
} arx_node;
static_assert(sizeof(arx_edge) == 56 && offsetof(arx_node, edges) == 4528, "arx_node crosses the wire");

/* Whether a node is reachable and running, from worst to best. */
typedef enum arx_liveness {
  ARX_UNREACHED,     /* no chain of lanes from this process has reached it yet */
  ARX_GONE,          /* it was reachable, and no longer is */
  ARX_DOUBTFUL,      /* ARX_BEHIND_FROZEN, but a live node has lost its lanes to it, so it may have died */
  ARX_BEHIND_FROZEN, /* every path to it crosses a frozen node */
  ARX_FROZEN,        /* its lanes are connected, but it is not running, as under SIGSTOP */
  ARX_LIVE,
} arx_liveness;

typedef struct arx_map {
  int count; /* node 0 is this process */
  arx_node nodes[ARX_MAX_NODES];
  uint64_t heard_at[ARX_MAX_NODES];             /* when each node's record was last stored */
  int8_t far_end[ARX_MAX_NODES][ARX_MAX_LANES]; /* each edge's peer in `nodes`, or ARX_NO_NODE */
  arx_liveness liveness[ARX_MAX_NODES];
} arx_map;

static inline size_t arx_node_bytes(const arx_node *node) {
  return offsetof(arx_node, edges) + node->edge_count * sizeof(arx_edge);
}

/* Checks a port from the wire, and makes its names safe to print. */
bool arx_port_parse(arx_port *port);

static inline bool arx_is_mtu(uint32_t bytes) {
  return bytes >= 256 && bytes <= 4096 && !(bytes & (bytes - 1));
}

/* Copies a record from the wire into `node`. False if it is malformed. */
bool arx_node_parse(const void *data, size_t bytes, arx_node *node);

/* Whether two records are the same as far as routes are concerned, whatever their versions. */
bool arx_node_same(const arx_node *a, const arx_node *b);

const arx_edge *arx_node_edge(const arx_node *node, uint16_t lane_id);
bool arx_node_relays_through(const arx_node *node, uint64_t relay);

int arx_map_find(const arx_map *map, uint64_t id);

/* The record of the node with this id, or NULL. */
const arx_node *arx_map_node(const arx_map *map, uint64_t id);
arx_liveness arx_map_liveness(const arx_map *map, uint64_t id);
void arx_map_remove(arx_map *map, int index);

/* Brings far_end and liveness up to date. Call it after changing a record, before asking for routes. */
void arx_map_link(arx_map *map);

#ifdef __cplusplus
}
#endif
#endif
