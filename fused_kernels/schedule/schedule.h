/* Which rank sends which chunk to whom. A schedule is the same for every round of an exchange
 * (geometry.h). */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_SCHEDULE_H
#define ARX_FUSED_KERNELS_SCHEDULE_SCHEDULE_H

#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  ARX_MAX_TRANSFERS = 2 * ARX_MAX_RANKS * (ARX_MAX_RANKS - 1),
  ARX_EVERYONE = -1, /* the destination of a gathered chunk */
  ARX_DOORBELL = -1, /* in `after`: the send waits for the kernel's doorbell */
};

/* What it costs to reach one rank from another on the fabric: 1 for an RDMA neighbour, and never 0. */
typedef struct arx_distances {
  int world;
  uint8_t cost[ARX_MAX_RANKS][ARX_MAX_RANKS];
} arx_distances;

/* A cycle through all ranks that follows the cables where it can. In a chained broadcast each rank passes the
 * data on to the next, so that none sends more than one copy. It travels on SCATTER's flows. */
typedef struct arx_chain {
  int next[ARX_MAX_RANKS], previous[ARX_MAX_RANKS];
} arx_chain;

/* A tree for each origin: `rank` receives that origin's chunks from parent[origin][rank]. */
typedef struct arx_trees {
  int world;
  int parent[ARX_MAX_RANKS][ARX_MAX_RANKS];
  arx_chain chain;
} arx_trees;

/* One send or receive of a chunk, on a flow of its own. */
typedef struct arx_transfer {
  bool sends;
  bool delivers;           /* a receive of a chunk that this rank's kernel reads */
  int peer;                /* the rank at the flow's other end */
  int origin, destination; /* the ranks where the chunk starts and ends */
  int fifo;
  int after; /* for a send: the index of the receive whose chunk it forwards, or ARX_DOORBELL */
} arx_transfer;

/* One rank's transfers. The sends of its own chunks come first, and each receive is followed by the sends
 * that forward the received chunk. */
typedef struct arx_schedule {
  int transfers, sends, fifos; /* counts; `transfers` includes the sends */
  arx_transfer transfer[ARX_MAX_TRANSFERS];
} arx_schedule;

/* Builds trees of shortest paths over the cheapest flows that join all ranks, spreading the forwarding. */
void arx_grow_trees(const arx_distances *distances, arx_trees *trees);

void arx_make_schedule(const arx_trees *trees, arx_exchange exchange, int rank, arx_schedule *schedule);

/* Returns which of the receives in the peer's schedule `theirs` takes what `send` sends, or -1 if none
 * does. */
int arx_matching_receive(const arx_schedule *theirs, const arx_transfer *send);

#ifdef __cplusplus
}
#endif
#endif
