/* Who passes which block to whom: plain data, the same for every round of an exchange. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_SCHEDULE_H
#define ARX_FUSED_KERNELS_SCHEDULE_SCHEDULE_H

#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  ARX_MAX_LEGS = 2 * ARX_MAX_RANKS * (ARX_MAX_RANKS - 1),
  ARX_EVERYONE = -1, /* the destination of a gathered block */
  ARX_DOORBELL = -1, /* what the send of a rank's own block comes after */
};

/* What it costs to reach one rank from another on the fabric: 1 for an RDMA neighbour, and never 0. */
typedef struct arx_distances {
  int world;
  uint8_t cost[ARX_MAX_RANKS][ARX_MAX_RANKS];
} arx_distances;

/* parent[origin][rank] hands `rank` the blocks that come from `origin`. */
typedef struct arx_trees {
  int world;
  int parent[ARX_MAX_RANKS][ARX_MAX_RANKS];
} arx_trees;

/* One block's way over one flow. */
typedef struct arx_leg {
  bool sends;
  bool delivers; /* a receive of a block that this rank's kernel reads */
  int peer;      /* at the flow's other end */
  int origin, destination;
  int place;
  int after; /* of a send: the receive whose block it passes on, or ARX_DOORBELL */
} arx_leg;

/* One rank's part. Its own sends come first, and each receive is followed by the sends that pass it on. */
typedef struct arx_schedule {
  int legs, sends, places;
  arx_leg leg[ARX_MAX_LEGS];
} arx_schedule;

/* Shortest paths over the cheapest flows that join all ranks, with the forwarding spread evenly. */
void arx_grow_trees(const arx_distances *distances, arx_trees *trees);

void arx_make_schedule(const arx_trees *trees, arx_exchange exchange, int rank, arx_schedule *schedule);

/* The position, among the receives of `theirs`, of the one that `send` feeds; -1 if there is none. */
int arx_matching_receive(const arx_schedule *theirs, const arx_leg *send);

#ifdef __cplusplus
}
#endif
#endif
