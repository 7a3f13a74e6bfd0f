/* A worker: the process that runs one back end at one world size. NCCL reads most settings once in a process,
 * and an idle transport would spin against the measured one, so each run gets a new process.
 *
 * On a failure these functions call die(). All ranks must call those marked "collective". */
#ifndef ARX_BENCH_WORKER_H
#define ARX_BENCH_WORKER_H

#include "base/clock.h"
#include "bench/results.h"
#include "bench/team.h"
#include "nccl/log.h"

/* The current run. The supervisor fills this in, and then forks the worker. */
extern struct worker {
  backend_id backend;
  team team; /* the run's workers, one for each of the first ranks */
  world_results *of_world;
  run *run;
  char log_path[PATH_MAX];   /* where NCCL is to log */
  char table_path[PATH_MAX]; /* the tuner table for BACKEND_TABLE, or "" */
  int table_channels;        /* the channel count that the table was measured with, or 0 */
} worker;

/* supervisor.c, collective: does each run of the plan. Returns whether all ran and gave right results. */
bool supervise(void);

/* worker.c: does the run and exits. */
_Noreturn void worker_main(void);

/* ---- environment.c ---- */

/* Sets the variables that select this worker's back end. Call before any thread starts. */
void environment_prepare(void);

/* dlopen for one of the libraries that are installed with this program. */
void *open_arx_library(const char *name);

/* ---- watchdog.c: a thread that ends the worker on an error, or when the supervisor says so ---- */

void watchdog_start(void);
void watchdog_stop(void); /* before the communicators are destroyed */

/* The worker's handler for die(). It records the message, and aborts the communicators before it exits: a
 * process that is killed with kernels still waiting can take others on the same GPU with it. */
_Noreturn void watchdog_fail(const char *message);

/* Tells the supervisor that the worker is not stuck. */
void watchdog_heartbeat(void);

/* Keeps the heartbeat going for this long, while the GPU runs queued work. 0 cancels that. */
void watchdog_allow(double microseconds);

/* ---- workload.c: one operation at one size, with its buffers, its data and its check ---- */

enum { ALL_RANKS = -1 };

typedef struct workload {
  op_id op;
  arx_dtype dtype;
  bool in_place;
  bool takes_part;       /* whether this rank makes calls */
  int timed_rank;        /* the one rank whose time counts, or ALL_RANKS */
  int to, from;          /* peers, or -1 */
  uint64_t bytes, count; /* as nccl-tests gives them: the whole buffer, and the elements of one part */
  uint64_t traffic;      /* bytes that a single-GPU operation reads and writes */
  uint64_t in_count, out_count;
  pattern data;
  char *in, *out;
  arx_moe moe;
  arx_norm norm;
} workload;

/* Rounds `bytes` down to what the operation can take. Returns false when that is nothing. */
bool workload_shape(op_id op, uint64_t bytes, int distance, workload *load);

/* Gives it buffers, which it shares with all other workloads, and calls workload_fill. */
void workload_prepare(workload *load, bool in_place);

/* Writes new inputs and poisons the outputs. All ranks call it equally often. */
void workload_fill(workload *load);

/* Checks this rank's output of one call since workload_fill, or of several if they were out of place. */
check_result workload_check(const workload *load);

/* ---- calls.c: the worker's communicator, whether NCCL's or arx's ---- */

/* Collective. */
void calls_open(void);
void calls_close(void);

/* Collective: later calls use `choice`. Returns their communicator's set-up, from NCCL's log. */
const nccl_setup *calls_choose(arx_choice choice);

void calls_make(const workload *load);

/* From any thread. */
void calls_check_health(void);
void calls_abort(void);

/* ---- sweep_tuner.c: makes NCCL use a given algorithm, protocol and channel count ---- */

void force_choice(arx_choice wanted);

/* What the tuner did with the last call since force_choice(). */
extern struct last_tuning {
  bool consulted, ruled_out;
  int algorithm, protocol; /* that ran, or ARX_AUTO when unknown */
} last_tuning;

/* ---- The measurements. All are collective. ---- */

/* measure.c: times and checks a workload. The caller sets the columns that identify `row`; this adds the
 * figures, equal on all ranks. Returns false if NCCL has ruled the row's choice out. */
bool measure(workload *load, result *row);

/* wire.c: the hops and lanes of the running fabric; and a box's send rate, which needs no GPU. */
void gather_links(layout *links);
void measure_wire(void);

void trace_ring(void);        /* ring.c */
void check_determinism(void); /* determinism.c */

#endif
