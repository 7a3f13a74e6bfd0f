/* What to measure: the operations, the back ends, and what the command line asks of them. A back end is one
 * way to run an operation, such as plain NCCL or arx's kernels. docs/bench.md lists them. */
#ifndef ARX_BENCH_PLAN_H
#define ARX_BENCH_PLAN_H

#include "bench/fatal.h"
#include "nccl/api.h"
#include "tuner_plugin/choice.h"

typedef enum op_id {
  OP_ALL_REDUCE,
  OP_ALL_GATHER,
  OP_REDUCE_SCATTER,
  OP_BROADCAST, /* the roots take turns */
  OP_ALL_TO_ALL,
  OP_SENDRECV, /* every rank sends to the rank --distance after it */
  OP_SEND,     /* only rank 0 sends, to rank --distance */
  OP_COPY,     /* OP_FINALIZE's baseline: a one-GPU copy with the same memory traffic */
  OP_FINALIZE, /* arx_moe_finalize. This and the later operations work on rows of --hidden elements */
  OP_FINALIZE_REDUCE_SCATTER,
  OP_NORM, /* arx_all_reduce_rms_norm */
  OP_COUNT
} op_id;

typedef enum backend_id {
  BACKEND_NCCL,
  BACKEND_NCCL_INVARIANT,
  BACKEND_PLUGIN, /* this and all later ones run on arx's fabric */
  BACKEND_TUNER,
  BACKEND_TUNER_INVARIANT,
  BACKEND_TABLE,
  BACKEND_ARX,
  BACKEND_INTERPOSER,
  BACKEND_COUNT,
  BACKEND_WIRE = BACKEND_COUNT /* measures a box's send rate (wire.c), and is run like a back end */
} backend_id;

/* In the order of -a's values. */
enum { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

/* Names, indexed by op_id, backend_id, arx_dtype, `graph` and `in_place`. Each list ends with NULL. */
extern const char *const op_names[], *const backend_names[], *const dtype_names[];
extern const char *const launch_names[], *const placement_names[];
extern const char *const data_names[]; /* by data_kind */

enum { MAX_ITEMS = 2048, MAX_CHOICES = 512, MAX_REPEATS = 1000 };

typedef struct list {
  int count;
  uint64_t at[MAX_ITEMS];
} list;

/* The options that must be equal on all ranks. The ranks compare a hash of this struct's bytes. */
extern struct plan {
  list backends, ops, worlds, distances;
  list sizes[OP_COUNT];
  list launches;                   /* 0 for eager calls, 1 for a CUDA graph */
  list placements;                 /* 0 for out of place, 1 for in place */
  int choice_count, max_channels;  /* max_channels is the largest channel count in `choices`, or 0 */
  arx_choice choices[MAX_CHOICES]; /* algorithm, protocol and channels; choices[0] leaves all to NCCL */
  arx_dtype dtype;
  int data;             /* a data_kind */
  uint64_t data_digest; /* a hash of the values in the --data file */
  int average;          /* an AVERAGE_* value */
  int iterations, warm_ups, checks, graph_launches, repeats, batch_ms;
  int hidden, determinism_hidden, topk; /* determinism_hidden is the row length for --determinism */
  bool fp8, prunes, skips_wire, traces_ring, checks_determinism, tunes,
      backends_are_named; /* the user listed them in --backends, other than as "all" */
  double wire_gbps;       /* --wire-gbps, or 0 to measure a box's send rate */
} plan;

/* The options that may differ between ranks. */
extern struct options {
  const char *master, *csv, *out, *tune, *from; /* or NULL */
  int local_ranks, port, timeout_s;
  bool sweeps, quiet;
  char *file_values; /* from the file that --data names */
  size_t file_bytes;
  char **command; /* the program's argv */
} given;

/* Fills `plan` and `given`. Exits after --help, and on a mistake. */
void options_parse(int argc, char **argv);

/* Sets the default of --worlds, and checks --worlds and --distance, for `world` started ranks. */
void options_fit_world(int world);

/* Reads a file's first 256 MiB of values of plan.dtype into given.file_values. Exits if it has none. */
void tensors_read(const char *path);

void list_add(list *items, uint64_t value); /* does nothing if `value` is in the list already */
bool list_has(const list *items, uint64_t value);

/* NCCL's number for the collective, or -1 for an operation that NCCL's tuner is not asked about. */
int op_collective(op_id op);
bool op_has_peer(op_id op);
bool op_sums(op_id op);
bool op_is_single_gpu(op_id op); /* on rank 0's GPU alone */
bool op_works_in_place(op_id op);

bool backend_serves(backend_id backend, op_id op);
bool backend_is_exact(backend_id backend);       /* follows the sum rule (docs/bits.md) */
bool backend_sweeps_choices(backend_id backend); /* runs each of the plan's choices */
bool backend_uses_fabric(backend_id backend);

size_t dtype_bytes(arx_dtype dtype);

#endif
