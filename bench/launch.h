/* Finds out which rank this process is, or starts the ranks, and brings them together. */
#ifndef ARX_BENCH_LAUNCH_H
#define ARX_BENCH_LAUNCH_H

#include <sys/types.h>

#include "bench/options.h"
#include "bench/results.h"
#include "bench/team.h"

typedef struct launch {
  team team;
  int local_rank;
} launch;

/* With --ranks it returns in each of that many processes, the first one being rank 0. */
launch launch_ranks(void);

/* Waits for the ranks that this process started. */
void launch_finish(const launch *self);

/* fork, with a child that does not outlive its parent. */
pid_t fork_child(void);

/* Collective: runs the plan. Returns whether all that was asked for ran and gave right results. */
bool supervise(const launch *self, result_set *results);

#endif
