/* What to measure: the operations, the back ends, and what the command line asks of them. */
#ifndef ARX_BENCH_PLAN_H
#define ARX_BENCH_PLAN_H

#include "bench/fatal.h"
#include "nccl/api.h"
#include "tuner_plugin/choice.h"

typedef enum op_id {
  OP_ALL_REDUCE,
  OP_ALL_GATHER,
  OP_REDUCE_SCATTER,
  OP_SENDRECV, /* every rank to the one at a distance */
  OP_SEND,     /* rank 0 alone to the one at a distance */
  OP_COPY,     /* a copy on one GPU, of as many bytes as OP_FINALIZE moves */
  OP_FINALIZE,
  OP_FINALIZE_REDUCE_SCATTER,
  OP_NORM,
  OP_COUNT
} op_id;

typedef enum backend_id {
  BACKEND_NCCL,
  BACKEND_NCCL_INVARIANT,
  BACKEND_PLUGIN,
  BACKEND_TUNER,
  BACKEND_TUNER_INVARIANT,
  BACKEND_TABLE,
  BACKEND_ARX,
  BACKEND_INTERPOSER,
  BACKEND_COUNT,
  BACKEND_WIRE = BACKEND_COUNT /* the bandwidth test, which is run like a back end */
} backend_id;

/* In the order of -a's values. */
enum { AVERAGE_RANK_0, AVERAGE_MEAN, AVERAGE_MIN, AVERAGE_MAX };

/* Indexed by op_id, backend_id, arx_dtype and a bool. Each ends with NULL. */
extern const char *const op_names[], *const backend_names[], *const dtype_names[];
extern const char *const launch_names[], *const placement_names[];
extern const char *const data_names[]; /* by data_kind */

enum { MAX_ITEMS = 2048, MAX_CHOICES = 512, MAX_REPEATS = 1000 };

typedef struct list {
  int count;
  uint64_t at[MAX_ITEMS];
} list;

/* The options that must be equal on all ranks, which compare a hash of its bytes. */
extern struct plan {
  list backends, ops, worlds, distances;
  list sizes[OP_COUNT];
  list launches;                   /* whether as a CUDA graph */
  list placements;                 /* whether in place */
  int choice_count, max_channels;  /* the largest count that a choice names, or 0 */
  arx_choice choices[MAX_CHOICES]; /* the first is NCCL's own choice */
  arx_dtype dtype;
  int data;
  uint64_t data_digest; /* of a file's values */
  int average;
  int iterations, warm_ups, checks, graph_launches, repeats, batch_ms;
  int hidden, determinism_hidden, topk;
  bool fp8, prunes, skips_wire, traces_ring, checks_determinism, tunes, backends_are_named;
  double wire_gbps; /* 0 to measure it */
} plan;

/* The other options. */
extern struct options {
  const char *master, *csv, *out, *tune, *from; /* or NULL */
  int local_ranks, port, timeout_s;
  bool sweeps, quiet;
  char *file_values; /* from the file that --data names */
  size_t file_bytes;
  char **command;
} given;

/* Fills `plan` and `given`. Exits after --help, and on a mistake. */
void options_parse(int argc, char **argv);

/* Fills in and checks what depends on the number of ranks. */
void options_fit_world(int world);

/* Puts a file's first 256 MiB of the plan's type into `given`. A file that has none ends the program. */
void tensors_read(const char *path);

void list_add(list *items, uint64_t value); /* unless it is there */
bool list_has(const list *items, uint64_t value);

/* NCCL's number for the collective, or -1 for an operation that NCCL's tuner is not asked about. */
int op_collective(op_id op);
bool op_has_peer(op_id op);
bool op_is_single_gpu(op_id op); /* on rank 0's GPU alone */
bool op_works_in_place(op_id op);

bool backend_serves(backend_id backend, op_id op);
bool backend_is_exact(backend_id backend);       /* sums by arx's rule */
bool backend_sweeps_choices(backend_id backend); /* runs each of the plan's choices */
bool backend_uses_fabric(backend_id backend);

size_t dtype_bytes(arx_dtype dtype);

#endif
