/* One operation at one size: its buffers, its data, its call and its check. */
#ifndef ARX_BENCH_WORKLOAD_H
#define ARX_BENCH_WORKLOAD_H

#include "bench/worker.h"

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
bool workload_shape(const worker *self, op_id op, uint64_t bytes, int distance, workload *load);

/* Gives it buffers, which it shares with all other workloads. */
void workload_place(workload *load, bool in_place);

/* Writes new inputs and poisons the outputs. All ranks call it equally often. */
void workload_fill(workload *load);

/* Checks this rank's output of one call since workload_fill, or of several if they were out of place. */
check_result workload_check(const workload *load);

/* Collective: times and checks it. `row` comes with what identifies it and gets the figures, the same on all
 * ranks. Returns false if NCCL has ruled the row's choice out. */
bool measure(const worker *self, workload *load, result *row);

#endif
