/* All results so far, in shared memory, so that they outlast the worker (worker.h) that wrote them.
 * docs/fabric.md defines box, node and lane. */
#ifndef ARX_BENCH_RESULTS_H
#define ARX_BENCH_RESULTS_H

#include <stdatomic.h>

#include "bench/gpu.h"
#include "bench/plan.h"
#include "transport/fabric.h"

enum { MAX_RESULTS = 1 << 19, MAX_LANES = 4 * ARX_MAX_RANKS, UNCHECKED = -1 };

/* One row of results.csv. Rates are in GB/s. `share` is the fraction of world_results.limit_gbps that the
 * call used, or 0 when unknown. For a single-GPU operation it is the fraction of a plain copy's rate. */
typedef struct result {
  int world, op, distance, dtype, graph, in_place, data; /* rows that agree in these form a series */
  int backend;
  arx_choice requested;
  int used_algorithm, used_protocol; /* or ARX_AUTO when unknown */
  int comm_channels;                 /* the communicator's channel count, or 0 */
  int iterations, repeats;
  uint64_t bytes, count;
  double median_us, p95_us, cv, host_us, algbw, busbw, share;
  int64_t wrong; /* wrong elements on all ranks; or UNCHECKED */
  int64_t sent;  /* bytes that an average box sent for one call, as the fabric counted; or UNCHECKED */
} result;

typedef struct box_lanes {
  int count;
  arx_lane_report at[MAX_LANES];
} box_lanes;

/* The ranks' lanes, and the hops between the ranks. */
typedef struct layout {
  int world, max_hops;           /* 0 until gather_links has run */
  uint64_t nodes[ARX_MAX_RANKS]; /* each rank's id in the fabric */
  int hops[ARX_MAX_RANKS][ARX_MAX_RANKS];
  box_lanes lanes[ARX_MAX_RANKS];
} layout;

/* The trace of one Ring all-reduce of `bytes`. In `links`, a lane's sent_bytes count only that call. */
typedef struct ring_trace {
  uint64_t bytes;
  int order[ARX_MAX_RANKS]; /* the ranks, in the order of NCCL's ring */
  layout links;
  double predicted[ARX_MAX_RANKS][MAX_LANES]; /* bytes expected on each lane of each rank */
} ring_trace;

/* What --determinism found. `batches` counts the batch sizes tried, in rows of a model's activations.
 * `elements_off_rule` counts the elements that differ from what the sum rule (docs/bits.md) gives. */
typedef struct determinism {
  int runs, runs_that_differ, batches, batches_that_differ;
  uint64_t elements, elements_off_rule;
} determinism;

typedef enum run_state { RUN_NONE, RUN_DONE, RUN_FAILED, RUN_SKIPPED } run_state;

/* One back end at one world size. */
typedef struct run {
  run_state state;
  char message[ARX_ERROR_BYTES], network[32];
  int nccl_version, channels;
  uint64_t pinned_bytes, wrong;
  double seconds;
  determinism bits;
  /* During the run, the worker writes its heartbeats and progress here, and the supervisor sets `stop`. */
  atomic_uint heartbeats, sizes_done, sizes;
  atomic_bool stop;
  atomic_bool lost_rank;      /* the worker failed only because it lost another rank */
  _Atomic uint64_t failed_at; /* when the worker failed, or 0; obeying `stop` is not a failure */
} run;

typedef struct world_results {
  run runs[BACKEND_WIRE + 1];
  layout links;
  /* A box's send rate, or 0 if unknown. limit_gbps is --wire-gbps if that was given, else measured_gbps. */
  double measured_gbps, limit_gbps;
  ring_trace ring;
} world_results;

typedef struct box_report {
  char host[64], system[160], cpu[96];
  int cores;
  gpu_report gpu;
} box_report;

extern struct result_set {
  gpu_report gpu;
  box_report boxes[ARX_MAX_RANKS];
  world_results worlds[ARX_MAX_RANKS + 1];
  int row_count;
  result rows[MAX_RESULTS];
} * results;

void results_create(void);
const result *results_add(const result *row);

bool same_series(const result *a, const result *b); /* false if `a` is NULL */

/* The fastest row with no wrong values for `backend` and `bytes`, in the series of `like`; or NULL. */
const result *fastest(const result *like, int backend, uint64_t bytes);

/* Like fastest(), among the rows that `accepts` takes. Unlike fastest(), it returns a row with wrong
 * values if there is no other. */
const result *fastest_where(const result *like, int backend, uint64_t bytes,
                            bool (*accepts)(const result *row, const result *like));

/* The smallest size above `bytes` in the series of `like`, or 0. */
uint64_t next_size(const result *like, uint64_t bytes);

/* The back ends of the series of `like`, in the order they ran. */
list series_backends(const result *like);

/* What NCCL ran, as far as it is known. */
arx_choice used_choice(const result *row);

/* The rank whose process has the fabric's id `node`, or -1. */
int layout_rank(const layout *links, uint64_t node);

#define EACH_RESULT(row) \
  for (const result *(row) = results->rows; (row) < results->rows + results->row_count; (row)++)

/* The rows of the series of `like`, in the order they were added. */
const result *const *series_rows(const result *like);
#define EACH_IN_SERIES(row, like) \
  for (const result *const *entry = series_rows(like), *(row); same_series((row) = *entry, like); entry++)

#endif
