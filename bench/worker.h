/* The process that runs one back end at one world size. NCCL reads most settings once in a process, and
 * an idle transport would spin against the measured one, so no process serves two. */
#ifndef ARX_BENCH_WORKER_H
#define ARX_BENCH_WORKER_H

#include "bench/results.h"
#include "bench/team.h"

typedef struct worker {
  const plan *plan;
  backend_id backend;
  team team;
  int local_rank;
  bool prints;
  result_set *results;
  world_results *of_world;
  run *run;
  const char *log_path;   /* where NCCL is to log */
  const char *table_path; /* the tuner table for BACKEND_TABLE */
  int table_channels;     /* that the table's communicator had, or 0 */
} worker;

/* Does the work and exits. Its team has been formed. */
_Noreturn void worker_main(worker *self);

/* Sets the variables that select this worker's back end. Call before any thread starts. */
void environment_prepare(const worker *self);

/* dlopen for one of the libraries that are installed with this program. */
void *open_arx_library(const char *name);

/* ---- Measurements other than times. All are collective, and write to the results. ---- */

/* Hops and lanes, from a fabric that is running. */
void gather_links(const team *ranks, layout *links);

/* The links, and what a box can send while it also receives. Needs no GPU. */
void measure_wire(const worker *self);

void trace_ring(const worker *self);
void check_determinism(const worker *self);

#endif
