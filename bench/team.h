/* A group of ranks that exchange a few bytes over TCP, through rank 0. A timeout or failure is fatal. */
#ifndef ARX_BENCH_TEAM_H
#define ARX_BENCH_TEAM_H

#include <arx/arx.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "cluster/cluster.h"

typedef struct team {
  int rank, world, timeout_s;
  cluster_star star;
} team;

/* Says where rank 0 is, and on rank 0 listens there. Port 0 takes a free one. */
void team_locate_rank_0(const char *host, int port, bool listens);

/* Takes `rank`, `world` and `timeout_s` from `ranks`. A rank with another `key` is refused. The same
 * processes can form one team after another. */
void team_join(team *ranks, uint64_t key);

extern atomic_bool team_lost_rank; /* set before this process dies because another has */

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes);
void team_barrier(const team *ranks);
uint64_t team_sum(const team *ranks, uint64_t mine);

/* ---- launch.c ---- */

extern team supervisors; /* every rank's first process, which starts that rank's workers */
extern int local_rank;

/* Fills in both, from a launcher's variables. With --ranks N it forks instead, and returns in N processes. */
void launch_ranks(void);

/* fork, with a child that does not outlive its parent. */
pid_t fork_child(void);

#endif
