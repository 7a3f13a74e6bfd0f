/* The process that runs one back end at one world size. NCCL reads most settings once in a process, and
 * an idle transport would spin against the measured one, so no process serves two. */
#ifndef ARX_BENCH_WORKER_H
#define ARX_BENCH_WORKER_H

#include "bench/journal.h"
#include "bench/team.h"

typedef struct worker {
  const plan *plan;
  backend_id backend;
  team team;
  int local_rank;
  bool prints;
  journal *found;
  world_findings *findings;
  run *run;
  const char *log_path;   /* where NCCL is to log */
  const char *table_path; /* the tuner table for BACKEND_TABLE */
  int table_channels;     /* that the table's communicator had, or 0 */
} worker;

/* Joins the others at `place`, does the work, and exits. */
_Noreturn void worker_main(worker *self, meeting *place);

#endif
