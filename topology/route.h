/* Routes from this process (node 0 of the map) to the other nodes. A route is one or more parallel paths. */
#ifndef ARX_TOPOLOGY_ROUTE_H
#define ARX_TOPOLOGY_ROUTE_H

#include "topology/map.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_MAX_HOPS = 15, ARX_MAX_PATHS = 4 };

/* A path: the lane to take at each hop, given by the id that the hop's sending node has for it. */
typedef struct arx_path {
  uint16_t hops;
  uint16_t lane_ids[ARX_MAX_HOPS];
} arx_path;

/* Unused fields are zero, so that arx_route_equal can compare two routes byte by byte. */
typedef struct arx_route {
  uint16_t path_count; /* 0: the node is unreachable */
  uint16_t direct;     /* every path is one RDMA lane */
  uint16_t kinds;      /* a bit for the arx_lane_kind of each hop */
  uint16_t relay_count;
  arx_path paths[ARX_MAX_PATHS];
  arx_path back;                        /* the first path, reversed */
  uint16_t far_lane_ids[ARX_MAX_PATHS]; /* on a direct route, the peer's ids for the lanes */
  uint64_t relays[2 * ARX_MAX_HOPS];    /* the ids of the nodes between the ends, both ways round a ring */
} arx_route;

/* Finds the cheapest route. A route to a neighbour uses up to four lanes. A longer route uses up to two lanes
 * on each hop, and goes both ways round a ring if they cost the same. Any all-RDMA route is cheaper than one
 * with a TCP hop, and a relay that is leaving or frozen is the last resort. The result does not depend on the
 * order in which the map was filled. */
void arx_route_find(const arx_map *map, int target, arx_route *route);

/* The first lane of the cheapest path, even if that has too many hops for a route. NULL with no path. */
const arx_edge *arx_route_first_lane(const arx_map *map, int target);

/* The route over this node's lane `lane_id` alone. */
void arx_route_over_lane(const arx_map *map, uint16_t lane_id, arx_route *route);

static inline bool arx_route_has(const arx_route *route, arx_lane_kind kind) {
  return route->kinds >> kind & 1;
}

/* Whether some hop is not RDMA. */
static inline bool arx_route_uses_sockets(const arx_route *route) {
  return route->kinds & ~(1U << ARX_LANE_RDMA);
}

bool arx_route_equal(const arx_route *a, const arx_route *b);

/* Whether this node must stay on as a relay: a node that is not leaving routes through it, or two nodes with
 * ARX_NODE_BUSY can reach each other only through leaving or frozen nodes. */
bool arx_relay_needed(const arx_map *map);

#ifdef __cplusplus
}
#endif
#endif
