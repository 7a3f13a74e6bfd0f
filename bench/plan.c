#include "bench/plan.h"

const char *const op_names[] = {
    "all-reduce", "all-gather", "reduce-scatter",          "broadcast", "all-to-all", "sendrecv", "send",
    "copy",       "finalize",   "finalize-reduce-scatter", "norm",      NULL};
const char *const backend_names[] = {"nccl", "nccl-invariant", "plugin", "tuner", "tuner-invariant", "table",
                                     "arx",  "interposer",     NULL};
const char *const dtype_names[] = {"bfloat16", "half", "float", NULL};
const char *const data_names[] = {"cancelling", "normal", "noise", "widened", "file", "own", NULL};
const char *const launch_names[] = {"eager", "graph", NULL};
const char *const placement_names[] = {"out-of-place", "in-place", NULL};

bool list_has(const list *items, uint64_t value) {
  for (int i = 0; i < items->count; i++)
    if (items->at[i] == value) return true;
  return false;
}

void list_add(list *items, uint64_t value) {
  if (list_has(items, value)) return;
  if (items->count == MAX_ITEMS)
    die_of_usage("more than %d sizes; take larger steps with -i or -f", MAX_ITEMS);
  items->at[items->count++] = value;
}

int op_collective(op_id op) {
  switch (op) {
    case OP_ALL_REDUCE: return ARX_ALL_REDUCE;
    case OP_ALL_GATHER: return ARX_ALL_GATHER;
    case OP_REDUCE_SCATTER: return ARX_REDUCE_SCATTER;
    case OP_BROADCAST: return ARX_BROADCAST;
    default: return -1;
  }
}

bool op_has_peer(op_id op) { return op == OP_SENDRECV || op == OP_SEND; }
bool op_sums(op_id op) { return op == OP_ALL_REDUCE || op == OP_REDUCE_SCATTER || op > OP_FINALIZE; }
bool op_is_single_gpu(op_id op) { return op == OP_COPY || op == OP_FINALIZE; }
bool op_works_in_place(op_id op) { return op_collective(op) >= 0 || op == OP_NORM; }

bool backend_serves(backend_id backend, op_id op) {
  if (op_collective(op) >= 0) return true;
  if (op == OP_ALL_TO_ALL) return backend_sweeps_choices(backend) || backend_is_exact(backend);
  return op_has_peer(op) ? backend_sweeps_choices(backend) || backend == BACKEND_INTERPOSER
                         : backend == BACKEND_ARX;
}

bool backend_is_exact(backend_id backend) { return backend == BACKEND_ARX || backend == BACKEND_INTERPOSER; }
bool backend_sweeps_choices(backend_id backend) {
  return backend == BACKEND_NCCL || backend == BACKEND_PLUGIN;
}
bool backend_uses_fabric(backend_id backend) { return backend >= BACKEND_PLUGIN; }

size_t dtype_bytes(arx_dtype dtype) { return dtype == ARX_FP32 ? 4 : 2; }
