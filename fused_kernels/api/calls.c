/* The collectives: each checks its arguments, plans its rounds (schedule/geometry.h) and queues a kernel. */
#include <math.h>

#include "fused_kernels/api/comm.h"

/* The most CUDA blocks for a kernel that does not communicate. The blocks loop over any further work. */
enum { MAX_LOCAL_BLOCKS = 1 << 20 };
enum { MAX_NORM_PREFETCH = 256 << 10 }; /* bytes of the residual */

#define REFUSE(...) arx_fail(arx_thread_error(), ARX_ERROR_ARGUMENT, __VA_ARGS__)

/* ---- Arguments ---- */

/* Refuses a call on a NULL or failed communicator, and tells hold.h's state machine of the failure. */
static arx_status check_comm(arx_comm *comm) {
  arx_status status = arx_comm_peek_status(comm);
  if (!status || !comm) return status;
  arx_warn_of_failure(&comm->proxy);
  arx_hold_notify(&comm->hold, ARX_CALL_REFUSED);
  return status;
}

static arx_status check_arithmetic(arx_dtype dtype, arx_op op) {
  if ((unsigned)dtype > ARX_FP32) return REFUSE("dtype is %d, not ARX_BF16, ARX_FP16 or ARX_FP32", dtype);
  if ((unsigned)op > ARX_AVG) return REFUSE("op is %d, not ARX_SUM or ARX_AVG", op);
  return ARX_OK;
}

static arx_status check_root(const arx_comm *comm, int root) {
  if (root >= 0 && root < comm->info.world) return ARX_OK;
  return REFUSE("root is %d, and must be 0 to %d", root, comm->info.world - 1);
}

static arx_status multiply(uint64_t rows, uint64_t columns, uint64_t element, uint64_t *bytes) {
  if (__builtin_mul_overflow(rows, columns, bytes) || __builtin_mul_overflow(*bytes, element, bytes) ||
      *bytes > ARX_MAX_CALL_BYTES) {
    return REFUSE("%zu x %zu elements are more than any memory holds", (size_t)rows, (size_t)columns);
  }
  return ARX_OK;
}

static arx_status check_buffer(const char *name, const void *start, unsigned element) {
  if (!start) return REFUSE("%s is NULL", name);
  if ((uintptr_t)start & (element - 1))
    return REFUSE("%s is not aligned to its %u-byte elements", name, element);
  return ARX_OK;
}

static bool overlap(const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes) {
  return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Checks a call's two buffers. If they overlap, the smaller must be this rank's part of the larger. */
static arx_status check_in_out(const arx_comm *comm, const void *in, uint64_t in_bytes, const void *out,
                               uint64_t out_bytes, unsigned element) {
  if (check_buffer("in", in, element) || check_buffer("out", out, element)) return ARX_ERROR_ARGUMENT;
  uint64_t rank = (uint64_t)comm->info.rank;
  uintptr_t in_part = (uintptr_t)in + (in_bytes > out_bytes ? rank * out_bytes : 0);
  uintptr_t out_part = (uintptr_t)out + (out_bytes > in_bytes ? rank * in_bytes : 0);
  if (in_part == out_part || !overlap(in, in_bytes, out, out_bytes)) return ARX_OK;
  return REFUSE("in and out overlap, but %s", in_bytes == out_bytes
                                                  ? "are not the same"
                                                  : "the smaller is not this rank's part of the larger");
}

/* Checks an MoE finalize, and sets `*bytes` to the size of its whole result. `out` holds 1 / `parts` of
 * that result. */
static arx_status check_moe(const arx_moe *moe, const void *out, uint64_t parts, uint64_t *bytes) {
  if (!moe) return REFUSE("moe is NULL");
  unsigned step = moe->scales ? 128 : 8;
  uint64_t expert_bytes = 0;
  if (moe->topk > ARX_MAX_TOPK) return REFUSE("topk is %zu, and must be at most %d", moe->topk, ARX_MAX_TOPK);
  if (moe->hidden % step || moe->hidden > INT32_MAX) {
    return REFUSE("hidden is %zu, and must be a multiple of %u below 2^31", moe->hidden, step);
  }
  if (moe->tokens > moe->padded_tokens) {
    return REFUSE("tokens (%zu) exceeds padded_tokens (%zu)", moe->tokens, moe->padded_tokens);
  }
  if (multiply(moe->padded_tokens, moe->hidden, 2, bytes) ||
      multiply(moe->expert_rows, moe->hidden, 2, &expert_bytes)) {
    return ARX_ERROR_ARGUMENT;
  }
  if (*bytes && check_buffer("out", out, 2)) return ARX_ERROR_ARGUMENT;
  if (!*bytes || !moe->tokens) return ARX_OK;
  if (check_buffer("shared", moe->shared, 2)) return ARX_ERROR_ARGUMENT;
  if (moe->topk && (check_buffer("experts", moe->experts, moe->scales ? 1 : 2) ||
                    check_buffer("pos", moe->pos, 4) || check_buffer("weights", moe->weights, 4))) {
    return ARX_ERROR_ARGUMENT;
  }
  uint64_t choices = moe->tokens * moe->topk * 4; /* bytes in `pos`, and in `weights` */
  const arx_range inputs[] = {{moe->shared, moe->tokens * moe->hidden * 2},
                              {moe->experts, moe->scales ? expert_bytes / 2 : expert_bytes},
                              {moe->scales, moe->scales ? expert_bytes / 64 : 0},
                              {moe->pos, choices},
                              {moe->weights, choices}};
  for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
    if (inputs[i].bytes && overlap(out, *bytes / parts, inputs[i].start, inputs[i].bytes))
      return REFUSE("out overlaps an input");
  }
  return moe->scales ? check_buffer("scales", moe->scales, 4) : ARX_OK;
}

static arx_status check_norm(const arx_comm *comm, const arx_norm *norm, uint64_t bytes, unsigned element) {
  if (!(norm->epsilon >= 0) || isinf(norm->epsilon)) {
    return REFUSE("epsilon is %g, and must be finite and not negative", (double)norm->epsilon);
  }
  if (check_in_out(comm, norm->in, bytes, norm->out, bytes, element) ||
      check_buffer("residual", norm->residual, element) || check_buffer("weight", norm->weight, element) ||
      check_buffer("residual_out", norm->residual_out, element)) {
    return ARX_ERROR_ARGUMENT;
  }
  if (overlap(norm->out, bytes, norm->residual, bytes) ||
      overlap(norm->out, bytes, norm->residual_out, bytes)) {
    return REFUSE("out overlaps residual or residual_out");
  }
  if (norm->residual != norm->residual_out && overlap(norm->residual, bytes, norm->residual_out, bytes)) {
    return REFUSE("residual and residual_out overlap, but are not the same");
  }
  if (norm->in != norm->residual_out && overlap(norm->in, bytes, norm->residual_out, bytes)) {
    return REFUSE("in and residual_out overlap, but are not the same");
  }
  uint64_t row_bytes = norm->hidden * element;
  if (overlap(norm->weight, row_bytes, norm->out, bytes) ||
      overlap(norm->weight, row_bytes, norm->residual_out, bytes)) {
    return REFUSE("weight overlaps out or residual_out");
  }
  return ARX_OK;
}

static arx_status check_reductions(const arx_comm *comm, const arx_reduction *list, size_t length,
                                   unsigned element) {
  const arx_reduction *end = list + length;
  for (const arx_reduction *one = list; one < end; one++) {
    uint64_t bytes = 0;
    if (check_root(comm, one->root) || multiply(1, one->count, element, &bytes) ||
        (bytes && check_buffer("in", one->in, element))) {
      return ARX_ERROR_ARGUMENT;
    }
    if (!bytes || one->root != comm->info.rank) continue;
    if (check_in_out(comm, one->in, bytes, one->out, bytes, element)) return ARX_ERROR_ARGUMENT;
    for (const arx_reduction *other = list; other < end; other++) {
      if (other != one && other->count && overlap(one->out, bytes, other->in, other->count * element)) {
        return REFUSE("the output of one reduce overlaps the input of another in its group");
      }
    }
  }
  return ARX_OK;
}

/* ---- Launches ---- */

static arx_launch launch_of(const arx_comm *comm, arx_plan plan, arx_op op, const void *in, void *out) {
  uint32_t everyone = (UINT32_C(1) << comm->info.world) - 1;
  return (arx_launch){.plan = plan,
                      .kernel = (arx_kernel)arx_signature_kernel(plan.signature),
                      .dtype = arx_signature_dtype(plan.signature),
                      .op = op,
                      .sources = everyone & ~(UINT32_C(1) << comm->info.rank),
                      .in = in,
                      .out = out};
}

static arx_launch plan_launch(const arx_comm *comm, arx_tuning tuning, arx_kernel kernel, arx_dtype dtype,
                              arx_op op, const void *in, void *out, uint64_t total) {
  return launch_of(comm, arx_plan_call(&tuning, comm->info.world, kernel, dtype, op, total), op, in, out);
}

static arx_launch plan_all_reduce(const arx_comm *comm, arx_dtype dtype, arx_op op, const void *in, void *out,
                                  uint64_t bytes) {
  arx_kernel kernel = bytes <= comm->tuning.one_shot_bytes ? ARX_KERNEL_ONE_SHOT : ARX_KERNEL_TWO_SHOT;
  arx_launch launch = plan_launch(comm, comm->tuning, kernel, dtype, op, in, out, bytes);
  launch.stamps =
      comm->proxy.stages && launch.plan.form != ARX_COMPRESSED && launch.plan.rounds <= ARX_LAZY_ROUNDS;
  return launch;
}

/* For a call that only copies: returns the type that its bytes hold. If there is none, turns coding off. */
static arx_dtype content_of(const arx_comm *comm, arx_tuning *tuning) {
  *tuning = comm->tuning;
  if (comm->options.content != ARX_HOLDS_OTHER) return (arx_dtype)comm->options.content;
  tuning->min_coded_shard = 0;
  return ARX_BF16;
}

static void add_prefetch(arx_launch *launch, const arx_range *ranges, size_t count) {
  arx_range *next = launch->prefetch;
  for (size_t i = 0; i < count && i < ARX_MAX_PREFETCH; i++) {
    size_t skipped = -(uintptr_t)ranges[i].start % ARX_PACK;
    if (!ranges[i].start || ranges[i].bytes < skipped + ARX_PACK) continue;
    next->start = (const char *)ranges[i].start + skipped;
    next->bytes = (ranges[i].bytes - skipped) / ARX_PACK * ARX_PACK;
    next++;
  }
}

/* Launches the kernel. A failed launch fails the communicator,
 * since the peers would wait for this rank's chunks. */
static arx_status queue(arx_comm *comm, arx_launch *launch, arx_stream stream) {
  arx_error *error = arx_thread_error();
  launch->dev_comm = comm->proxy.dev_comm;
  launch->uneven = arx_is_uneven(launch->plan.signature);
  launch->always_codes = comm->tuning.min_coded_shard == ARX_CODE_ALL;
  if (!launch->blocks) launch->blocks = arx_plan_blocks(&comm->tuning, launch->plan.rounds);
  if (comm->options.max_blocks) launch->blocks = (unsigned)arx_min(launch->blocks, comm->options.max_blocks);
  /* Helpers start by programmatic dependent launch, which an event rules out. */
  if (comm->device.overlaps && !comm->options.launched)
    launch->helpers = arx_plan_helpers(launch->blocks, launch->plan.rounds);
  if (comm->info.world > 1 && launch->plan.rounds) arx_fabric_wake();
  arx_hold_notify(&comm->hold, ARX_CALL_QUEUED);
  arx_status status = arx_device_launch(&comm->device, launch, stream, comm->options.launched, error);
  if (status) arx_proxy_fail(&comm->proxy, status, "%s", error->text);
  return status;
}

arx_status arx_all_reduce_prefetch(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                                   arx_op op, const arx_range *ranges, size_t range_count,
                                   arx_stream stream) {
  uint64_t bytes = 0;
  unsigned element = arx_element_bytes(dtype);
  if (check_comm(comm) || check_arithmetic(dtype, op) || multiply(1, count, element, &bytes) ||
      (bytes && check_in_out(comm, in, bytes, out, bytes, element))) {
    return arx_thread_error()->status;
  }
  if (range_count && !ranges) return REFUSE("ranges is NULL, but range_count is %zu", range_count);
  if (!bytes) return ARX_OK;
  arx_launch launch = plan_all_reduce(comm, dtype, op, in, out, bytes);
  add_prefetch(&launch, ranges, range_count);
  return queue(comm, &launch, stream);
}

arx_status arx_all_reduce(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype, arx_op op,
                          arx_stream stream) {
  return arx_all_reduce_prefetch(comm, in, out, count, dtype, op, NULL, 0, stream);
}

arx_status arx_reduce_scatter(arx_comm *comm, const void *in, void *out, size_t count, arx_dtype dtype,
                              arx_op op, arx_stream stream) {
  uint64_t total = 0;
  unsigned element = arx_element_bytes(dtype);
  if (check_comm(comm) || check_arithmetic(dtype, op) ||
      multiply((uint64_t)comm->info.world, count, element, &total) ||
      (total && check_in_out(comm, in, total, out, count * element, element))) {
    return arx_thread_error()->status;
  }
  if (!total) return ARX_OK;
  arx_launch launch = plan_launch(comm, comm->tuning, ARX_KERNEL_REDUCE_SCATTER, dtype, op, in, out, total);
  return queue(comm, &launch, stream);
}

/* Queues at most one reduce for each root. `out` is the output of the reduce whose root is this rank. */
static arx_status queue_rooted(arx_comm *comm, arx_rooted rooted, void *out, arx_dtype dtype, arx_op op,
                               arx_stream stream) {
  int rank = comm->info.rank, world = comm->info.world;
  arx_reduce_plan plan = arx_plan_reduce(&comm->tuning, world, rank, dtype, op, rooted.bytes);
  for (int root = 0; root < world; root++) {
    if (!(plan.spread >> root & 1)) continue;
    arx_launch launch = plan_launch(comm, comm->tuning, ARX_KERNEL_TWO_SHOT, dtype, op, rooted.in[root],
                                    root == rank ? out : NULL, rooted.bytes[root]);
    launch.plan.signature = arx_part_signature(plan.together.signature, &launch.plan);
    rooted.bytes[root] = 0;
    arx_status status = queue(comm, &launch, stream);
    if (status) return status;
  }
  if (!plan.together.rounds) return ARX_OK;
  arx_launch launch = launch_of(comm, plan.together, op, rooted.in[rank], out);
  launch.rooted = rooted;
  return queue(comm, &launch, stream);
}

/* Each turn of the loop queues the next reduce of every root. */
arx_status arx_reduce_each(arx_comm *comm, const arx_reduction *list, size_t length, arx_dtype dtype,
                           arx_op op, arx_stream stream) {
  unsigned element = arx_element_bytes(dtype);
  if (check_comm(comm) || check_arithmetic(dtype, op) || check_reductions(comm, list, length, element)) {
    return arx_thread_error()->status;
  }
  size_t next[ARX_MAX_RANKS] = {0};
  for (;;) {
    arx_rooted rooted = {0};
    void *out = NULL;
    bool any = false;
    for (int root = 0; root < comm->info.world; root++) {
      while (next[root] < length && (list[next[root]].root != root || !list[next[root]].count)) next[root]++;
      if (next[root] == length) continue;
      const arx_reduction *one = &list[next[root]++];
      rooted.in[root] = one->in;
      rooted.bytes[root] = one->count * element;
      if (root == comm->info.rank) out = one->out;
      any = true;
    }
    if (!any) return ARX_OK;
    arx_status status = queue_rooted(comm, rooted, out, dtype, op, stream);
    if (status) return status;
  }
}

/* An all-gather or an all-to-all: `out` gets `bytes` from each rank. */
static arx_status copy_shards(arx_comm *comm, arx_kernel kernel, const void *in, void *out, size_t bytes,
                              arx_stream stream) {
  uint64_t total = 0;
  if (check_comm(comm) || multiply((uint64_t)comm->info.world, bytes, 1, &total) ||
      (total && check_in_out(comm, in, kernel == ARX_KERNEL_ALL_GATHER ? bytes : total, out, total, 1))) {
    return arx_thread_error()->status;
  }
  if (!total) return ARX_OK;
  arx_tuning tuning;
  arx_dtype dtype = content_of(comm, &tuning);
  arx_launch launch = plan_launch(comm, tuning, kernel, dtype, ARX_SUM, in, out, total);
  return queue(comm, &launch, stream);
}

arx_status arx_all_gather(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  return copy_shards(comm, ARX_KERNEL_ALL_GATHER, in, out, bytes, stream);
}

arx_status arx_all_to_all(arx_comm *comm, const void *in, void *out, size_t bytes, arx_stream stream) {
  return copy_shards(comm, ARX_KERNEL_ALL_TO_ALL, in, out, bytes, stream);
}

arx_status arx_broadcast(arx_comm *comm, const void *in, void *out, size_t bytes, int root,
                         arx_stream stream) {
  uint64_t total = 0;
  if (check_comm(comm) || check_root(comm, root) || multiply(1, bytes, 1, &total))
    return arx_thread_error()->status;
  if (!total) return ARX_OK;
  int rank = comm->info.rank;
  if (check_buffer("out", out, 1) || (rank == root && check_in_out(comm, in, total, out, total, 1)))
    return ARX_ERROR_ARGUMENT;
  arx_tuning tuning;
  arx_dtype dtype = content_of(comm, &tuning);
  arx_launch launch =
      launch_of(comm, arx_plan_broadcast(&tuning, comm->info.world, root, dtype, total), ARX_SUM, in, out);
  int source = launch.kernel == ARX_KERNEL_BROADCAST ? root : comm->proxy.chain.previous[rank];
  launch.sources = rank == root ? 0 : UINT32_C(1) << source;
  launch.sink = rank == root ? comm->proxy.chain.next[rank] : -1;
  return queue(comm, &launch, stream);
}

arx_status arx_moe_finalize(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  uint64_t total = 0;
  if (check_comm(comm) || check_moe(moe, out, 1, &total)) return arx_thread_error()->status;
  if (!total) return ARX_OK;
  arx_launch launch = {.kernel = ARX_KERNEL_MOE_ALONE, .out = out, .moe = *moe};
  launch.blocks = (unsigned)arx_min(moe->padded_tokens, MAX_LOCAL_BLOCKS);
  return queue(comm, &launch, stream);
}

arx_status arx_moe_finalize_reduce_scatter(arx_comm *comm, const arx_moe *moe, void *out, arx_stream stream) {
  uint64_t total = 0;
  if (check_comm(comm) || check_moe(moe, out, (uint64_t)comm->info.world, &total))
    return arx_thread_error()->status;
  if (moe->padded_tokens % (size_t)comm->info.world) {
    return REFUSE("padded_tokens is %zu, and must be a multiple of the %d ranks", moe->padded_tokens,
                  comm->info.world);
  }
  if (!total) return ARX_OK;
  arx_launch launch =
      plan_launch(comm, comm->tuning, ARX_KERNEL_MOE_SCATTER, ARX_BF16, ARX_SUM, NULL, out, total);
  launch.moe = *moe;
  return queue(comm, &launch, stream);
}

/* The norm is a second kernel, whose launch overlaps the end of the all-reduce. */
arx_status arx_all_reduce_rms_norm(arx_comm *comm, const arx_norm *norm, arx_dtype dtype, arx_stream stream) {
  uint64_t bytes = 0;
  unsigned element = arx_element_bytes(dtype);
  if (!norm) return REFUSE("norm is NULL");
  if (check_comm(comm) || check_arithmetic(dtype, ARX_SUM) ||
      multiply(norm->rows, norm->hidden, element, &bytes) ||
      (bytes && check_norm(comm, norm, bytes, element))) {
    return arx_thread_error()->status;
  }
  if (!bytes) return ARX_OK;
  uint64_t row_bytes = norm->hidden * element;
  arx_launch launch = plan_all_reduce(comm, dtype, ARX_SUM, norm->in, norm->out, bytes);
  add_prefetch(&launch,
               (arx_range[]){{norm->residual, arx_min(bytes, MAX_NORM_PREFETCH)}, {norm->weight, row_bytes}},
               2);
  arx_status status = queue(comm, &launch, stream);
  if (status) return status;
  launch = (arx_launch){.kernel = ARX_KERNEL_NORM, .dtype = dtype, .norm = *norm};
  launch.norm_batches = arx_divide_up(norm->rows, ARX_THREADS / arx_norm_team_size(row_bytes));
  launch.blocks = (unsigned)arx_min(launch.norm_batches, MAX_LOCAL_BLOCKS);
  return queue(comm, &launch, stream);
}
