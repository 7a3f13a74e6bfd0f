#include "fused_kernels/schedule/plan.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"

enum {
  MESSAGE_COST = 2 << 10
}; /* a message's overhead, as the bytes that could be staged in the same time */

static const struct {
  const char *name;
  arx_cut cut;
  arx_variants variants;
  bool flagless;
} kernels[] = {
#define KERNEL(id, name, exchanges, cut, variants, path) \
  {name, cut, variants, ARX_CAN_BE_FLAGLESS(exchanges)},
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
};

enum { SIZE_AT = 8 }; /* the bit at which a signature's size starts */

static_assert(ARX_KERNELS < ARX_KERNEL_CODES - 1, "ARX_CREATION_SIGNATURE has the last code");

static uint64_t signature_of(arx_kernel kernel, arx_dtype dtype, arx_op op, uint64_t total) {
  return total << SIZE_AT | (uint64_t)kernel << ARX_KERNEL_AT | (uint64_t)dtype << ARX_TYPE_AT | (uint64_t)op;
}

static uint64_t with_roots(uint64_t signature, uint64_t roots) {
  return signature % (UINT64_C(1) << ARX_ROOTS_AT) | roots << ARX_ROOTS_AT;
}

void arx_describe_signature(uint64_t signature, char *text, size_t capacity) {
  static const char *const dtypes[] = {"bf16", "fp16", "fp32", "?"};
  uint64_t kernel = arx_signature_kernel(signature);
  if (kernel >= ARX_KERNELS) {
    snprintf(text, capacity, "%s",
             signature == ARX_CREATION_SIGNATURE ? "arx_comm_create" : "an unknown call");
    return;
  }
  char detail[32] = "";
  const char *dtype = dtypes[arx_signature_dtype(signature)];
  if (kernels[kernel].variants == ARX_BY_TYPE)
    snprintf(detail, sizeof detail, " (%s %s)", dtype, signature & 1 ? "avg" : "sum");
  if (kernels[kernel].variants == ARX_BY_CONTENT && arx_is_coded(signature))
    snprintf(detail, sizeof detail, " (%s)", dtype);
  bool is_broadcast = arx_is_broadcast((arx_kernel)kernel);
  if (is_broadcast) arx_append(detail, sizeof detail, " from rank %d", (int)(signature >> ARX_ROOTS_AT));
  if (is_broadcast || kernel == ARX_KERNEL_REDUCE) signature = with_roots(signature, 0);
  snprintf(text, capacity, "%s%s of %" PRIu64 " bytes", kernels[kernel].name, detail, signature >> SIZE_AT);
}

/* Chooses the largest chunk size for a shard. Filling and draining the pipeline costs one chunk's time, and
 * every chunk costs MESSAGE_COST. Those two costs add up to least when the chunk's size is the geometric mean
 * of the shard's size and MESSAGE_COST. */
static uint64_t largest_chunk(const arx_tuning *tuning, uint64_t shard) {
  uint64_t chunk = ARX_SMALLEST_CHUNK, limit = arx_max_chunk(tuning);
  while (chunk < limit && chunk * chunk / MESSAGE_COST < shard) chunk *= 2;
  return tuning->chunk ? limit : arx_min(chunk, limit);
}

/* fp32 and fp16 shrink by a half and a third as much as bf16, so their shards must be that much larger. */
static bool is_worth_coding(const arx_tuning *tuning, arx_dtype dtype, uint64_t shard) {
  static const uint64_t factors[] = {[ARX_BF16] = 1, [ARX_FP16] = 3, [ARX_FP32] = 2};
  uint64_t least = tuning->min_coded_shard;
  return least == ARX_CODE_ALL || (least && shard >= least * factors[dtype]);
}

arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total) {
  arx_plan plan = {.total = total, .shard = total};
  if (kernels[kernel].cut != ARX_WHOLE) plan.shard = arx_divide_up(total, (uint64_t)world);
  if (kernels[kernel].cut == ARX_PADDED_SHARDS) plan.shard = arx_round_up(plan.shard, ARX_PACK);
  uint64_t largest = largest_chunk(tuning, plan.shard), unit = ARX_LINE;
  if (is_worth_coding(tuning, dtype, plan.shard)) {
    plan.form = ARX_COMPRESSED;
    plan.signature = ARX_CODED;
    largest = arx_min(largest, arx_coded_capacity(dtype, tuning->capacity));
    unit = (uint64_t)arx_tile_bytes(dtype);
  } else if (kernels[kernel].flagless && tuning->has_flagless &&
             plan.shard <= arx_min(largest, ARX_FLAGLESS_CHUNK)) {
    plan.form = ARX_UNFLAGGED;
  }
  bool moves_bytes = kernels[kernel].variants == ARX_BY_CONTENT && plan.form != ARX_COMPRESSED;
  plan.signature |= signature_of(kernel, moves_bytes ? ARX_BF16 : dtype, op, total);
  plan.chunk = arx_round_up(arx_divide_up(plan.shard, arx_divide_up(plan.shard, largest)), unit);
  plan.rounds = arx_divide_up(plan.shard, plan.chunk);
  return plan;
}

arx_plan arx_plan_broadcast(const arx_tuning *tuning, int world, int root, arx_dtype dtype, uint64_t bytes) {
  bool direct = world <= 2 || bytes <= tuning->direct_broadcast_bytes;
  arx_tuning chained = *tuning; /* a rank sends one chunk in a round, and not one for each peer */
  chained.max_useful_chunk *= (uint64_t)world;
  arx_plan plan =
      arx_plan_call(direct ? tuning : &chained, world,
                    direct ? ARX_KERNEL_BROADCAST : ARX_KERNEL_CHAINED_BROADCAST, dtype, ARX_SUM, bytes);
  plan.signature = with_roots(plan.signature, (uint64_t)root);
  return plan;
}

/* A block holds a whole multiprocessor. So a large call, beside which a program may compute, gets only as
 * many as keep the links busy. A smaller one gets a block for each round, so that it ends sooner. */
unsigned arx_plan_blocks(const arx_tuning *tuning, uint64_t rounds) {
  bool is_limited = rounds >= ARX_LARGE_ROUNDS && tuning->busy_blocks;
  return (unsigned)arx_min(is_limited ? arx_round_up(tuning->busy_blocks, ARX_CLUSTER) : rounds,
                           ARX_MAX_BLOCKS);
}

/* With the one cluster of helpers that always stays, a call beside compute has an eighth of a GB10. */
unsigned arx_plan_helpers(unsigned blocks, uint64_t rounds) {
  enum { LEADS = 4 };
  return rounds >= ARX_LARGE_ROUNDS && blocks > LEADS + ARX_CLUSTER ? blocks - LEADS : 0;
}

static uint64_t reduce_signature(int world, arx_dtype dtype, arx_op op, const uint64_t *bytes) {
  uint64_t total = 0, digest = 0;
  for (int root = 0; root < world; root++) {
    total += bytes[root];
    digest = (digest ^ digest >> 32 ^ (bytes[root] + 1)) * UINT64_C(0x9e3779b97f4a7c15);
  }
  return with_roots(signature_of(ARX_KERNEL_REDUCE, dtype, op, total), digest >> ARX_ROOTS_AT);
}

static int largest_of(int world, const uint64_t *bytes, uint32_t left_out) {
  int largest = -1;
  for (int root = 0; root < world; root++) {
    if (bytes[root] && !(left_out >> root & 1) && (largest < 0 || bytes[root] > bytes[largest]))
      largest = root;
  }
  return largest;
}

/* Chooses the roots whose sums are spread (plan.h), largest first, for the lowest cost. The cost is the bytes
 * that one rank receives, divided by N - 1. Sums that are scattered together cost the size of the largest. A
 * spread sum costs 2 / N of its size, plus the latency of two more exchanges, which is counted as the bytes
 * of one max_useful_chunk. */
static uint32_t worth_spreading(const arx_tuning *tuning, int world, const uint64_t *bytes) {
  uint32_t spread = 0, best = 0;
  uint64_t spent = 0, min_cost = UINT64_MAX;
  for (;;) {
    int largest = largest_of(world, bytes, spread);
    uint64_t cost = spent + (largest < 0 ? 0 : bytes[largest]);
    if (cost < min_cost) min_cost = cost, best = spread;
    if (largest < 0) return best;
    spent += 2 * arx_divide_up(bytes[largest], (uint64_t)world) +
             arx_max(tuning->max_useful_chunk, ARX_SMALLEST_CHUNK);
    spread |= UINT32_C(1) << largest;
  }
}

arx_reduce_plan arx_plan_reduce(const arx_tuning *tuning, int world, int rank, arx_dtype dtype, arx_op op,
                                const uint64_t *bytes) {
  arx_reduce_plan plan = {.spread = worth_spreading(tuning, world, bytes)};
  int largest = largest_of(world, bytes, plan.spread);
  if (largest >= 0)
    plan.together = arx_plan_call(tuning, world, ARX_KERNEL_REDUCE, dtype, op, bytes[largest]);
  plan.together.total = plan.together.shard = plan.spread >> rank & 1 ? 0 : bytes[rank];
  plan.together.signature = arx_part_signature(reduce_signature(world, dtype, op, bytes), &plan.together);
  return plan;
}
