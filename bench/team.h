/* A team is a group of ranks that exchange a few bytes over TCP, through rank 0. Any failure is fatal. */
#ifndef ARX_BENCH_TEAM_H
#define ARX_BENCH_TEAM_H

#include <arx/arx.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "cluster/cluster.h"

typedef struct team {
  int rank, world, timeout_s;
  cluster_star star; /* the connections between rank 0 and each other rank */
} team;

/* Stores rank 0's address for later teams, and listens there if `listens`. Port 0 takes a free port. */
void team_locate_rank_0(const char *host, int port, bool listens);

/* Connects the team. The caller has set its `rank`, `world` and `timeout_s`. A rank whose `key` differs from
 * rank 0's is refused. The same processes can form one team after another. */
void team_join(team *ranks, uint64_t key);

extern atomic_bool team_lost_rank; /* set just before this process fails because it lost another rank */

void team_gather(const team *ranks, const void *mine, void *all, size_t bytes);
void team_barrier(const team *ranks);
uint64_t team_sum(const team *ranks, uint64_t mine);

/* ---- launch.c ---- */

extern team supervisors; /* every rank's first process, which starts that rank's workers */
extern int local_rank;

/* Sets `supervisors` and `local_rank` from a launcher's variables, and connects the supervisors. With --ranks
 * N it forks instead of reading variables, and returns in N processes. */
void launch_ranks(void);

/* fork, with a child that does not outlive its parent. */
pid_t fork_child(void);

#endif
