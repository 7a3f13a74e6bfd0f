/* A worker is the process that does one run: one back end at one world size. Each rank's first process, its
 * supervisor, forks a new worker for each run. That is because NCCL reads most settings only once in a
 * process, and because an earlier back end's idle threads would spin, and take CPU time from the one being
 * measured.
 *
 * On a failure these functions call die(). Every rank must call those marked "on all ranks". */
#ifndef ARX_BENCH_WORKER_H
#define ARX_BENCH_WORKER_H

#include "base/clock.h"
#include "bench/results.h"
#include "bench/team.h"
#include "nccl/log.h"

/* The current run. The supervisor fills this in, and then forks the worker. */
extern struct worker {
  backend_id backend;
  team team; /* the run's workers: ranks 0 to team.world - 1 have one each */
  world_results *this_world;
  run *run;
  char log_path[PATH_MAX];   /* where NCCL is to log */
  char table_path[PATH_MAX]; /* the tuner table for BACKEND_TABLE, or "" */
  int table_channels;        /* the channel count that the table was measured with, or 0 */
} worker;

/* supervisor.c, on all ranks: does each run of the plan. Returns false if one failed or gave wrong values. */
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

/* The worker's handler for die(). Records the message, aborts the communicators, and exits. The abort matters
 * because killing a process whose kernels are still waiting can end others on the same GPU. */
_Noreturn void watchdog_fail(const char *message);

/* Tells the supervisor that the worker is not stuck. */
void watchdog_heartbeat(void);

/* Has the watchdog send heartbeats for this long, while the GPU runs queued work. 0 stops them. */
void watchdog_keep_alive(double microseconds);

/* ---- workload.c: one operation at one size, with its buffers, its data and its check ---- */

enum { ALL_RANKS = -1 };

typedef struct workload {
  op_id op;
  arx_dtype dtype;
  bool in_place;
  bool takes_part;       /* whether this rank makes calls */
  int timed_rank;        /* the one rank whose time counts, or ALL_RANKS */
  int to, from;          /* the ranks that this one sends to and receives from, or -1 */
  int root;              /* of a broadcast. Where several follow each other, of the last */
  uint64_t bytes, count; /* as in nccl-tests: the whole buffer's bytes, and one rank's part in elements */
  uint64_t traffic;      /* bytes that a single-GPU operation reads and writes */
  uint64_t in_count, out_count;
  pattern data;
  char *in, *out;
  arx_moe moe;
  arx_norm norm;
} workload;

/* Fills in `load`, except for its buffers, with `bytes` rounded down to a size that `op` accepts. Returns
 * false if that size is 0. A send goes from rank r to rank r + `distance`; other operations ignore
 * `distance`. */
bool workload_shape(op_id op, uint64_t bytes, int distance, workload *load);

/* Points `load` at the GPU buffers, which all workloads share, and calls workload_fill. */
void workload_prepare(workload *load, bool in_place);

/* The workload of a call that `later` calls follow. It differs only in its root, since roots take turns. */
workload workload_before(const workload *last, int later);

/* Writes new inputs, and fills the outputs with NaN. All ranks must call this equally often. */
void workload_fill(workload *load);

/* Checks this rank's output. At least one call must have run since workload_fill. In place, it must be
 * exactly one, since each call changes the next one's input. */
check_result workload_check(const workload *load);

/* ---- calls.c: the worker's communicator, whether NCCL's or arx's ---- */

/* On all ranks: these create and destroy the communicators. */
void calls_open(void);
void calls_close(void);

/* On all ranks: makes later NCCL calls use `choice`. Returns their communicator's details from NCCL's log. */
const nccl_setup *calls_choose(arx_choice choice);

/* Queues one call of the workload's operation on the GPU's stream. */
void calls_enqueue(const workload *load);

/* Any thread may call these two. calls_check_health dies if a communicator has an error. */
void calls_check_health(void);
void calls_abort(void);

/* ---- sweep_tuner.c: makes NCCL use a given algorithm, protocol and channel count ---- */

void force_choice(arx_choice wanted);

/* What this program's tuner did with the latest call since force_choice(). */
extern struct last_tuning {
  bool consulted, ruled_out; /* NCCL asked the tuner; NCCL does not allow the forced choice */
  int algorithm, protocol;   /* what the call ran with, or ARX_AUTO when unknown */
} last_tuning;

/* ---- The measurements, each called on all ranks ---- */

/* measure.c: times and checks a workload. The caller sets the fields that identify `row`, and this adds the
 * figures, which are equal on all ranks. Returns false if NCCL has ruled the row's choice out. */
bool measure(workload *load, result *row);

/* wire.c: gather_links collects the running fabric's lanes and hop counts. measure_wire starts the fabric,
 * calls gather_links, and measures a box's send rate. Neither needs a GPU. */
void gather_links(layout *links);
void measure_wire(void);

void trace_ring(void);        /* ring.c */
void check_determinism(void); /* determinism.c */

#endif
