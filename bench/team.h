/* Lets ranks exchange a few bytes over TCP, through rank 0. Every wait has a limit, and a failure is fatal.
 */
#ifndef ARX_BENCH_TEAM_H
#define ARX_BENCH_TEAM_H

#include <arx/arx.h>
#include <stdatomic.h>

#include "cluster/star.h"

/* Where rank 0 listens. */
typedef struct meeting {
  cluster_listener listener; /* its socket is -1 on the other ranks */
  uint64_t key;              /* ranks with another are refused */
} meeting;

typedef struct team {
  int rank, world, timeout_s;
  cluster_star star;
} team;

/* Port 0 takes a free one. */
meeting meeting_at(const char *host, int port, bool listens);

/* Collective: a fresh port on rank 0, where other processes of the same ranks can form a team. */
meeting meeting_next(const meeting *first, const team *ranks);

/* Takes `rank`, `world` and `timeout_s` from `ranks`, and closes the meeting's listener. */
void team_join(team *ranks, meeting *place);

extern atomic_bool team_lost_rank; /* set before this process dies because another has */

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes);
void team_barrier(const team *ranks);
uint64_t team_sum(const team *ranks, uint64_t mine);

#endif
