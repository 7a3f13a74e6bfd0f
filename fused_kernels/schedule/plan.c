#include "fused_kernels/schedule/plan.h"

#include <inttypes.h>
#include <stdio.h>

enum {
  SMALLEST_CHUNK = 16 << 10, /* what a CUDA block reads from its peers with one set of loads */
  MESSAGE_COST = 2 << 10,    /* a message's overhead, as the bytes that could be staged in the same time */
};

static const struct {
  const char *name;
  arx_cut cut;
  arx_variants variants;
} kernels[] = {
#define KERNEL(id, name, exchanges, cut, variants, path) {name, cut, variants},
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
};

enum { TYPE_AT = 1, SIZE_AT = 8, DIGEST_AT = 48 }; /* the bit at which each field of a signature starts */

static_assert(ARX_KERNELS < ARX_KERNEL_CODES - 1, "ARX_CREATION_SIGNATURE has the last code");

static uint64_t signature_of(arx_kernel kernel, arx_dtype dtype, arx_op op, uint64_t total) {
  return total << SIZE_AT | (uint64_t)kernel << ARX_KERNEL_AT | (uint64_t)dtype << TYPE_AT | (uint64_t)op;
}

void arx_describe_signature(uint64_t signature, char *text, size_t capacity) {
  static const char *const dtypes[] = {"bf16", "fp16", "fp32", "?"};
  uint64_t kernel = arx_signature_kernel(signature);
  if (kernel >= ARX_KERNELS) {
    snprintf(text, capacity, "%s",
             signature == ARX_CREATION_SIGNATURE ? "arx_comm_create" : "an unknown call");
    return;
  }
  char arithmetic[16] = "";
  if (kernels[kernel].variants == ARX_BY_TYPE) {
    snprintf(arithmetic, sizeof arithmetic, " (%s %s)", dtypes[signature >> TYPE_AT & 3],
             signature & 1 ? "avg" : "sum");
  }
  if (kernel == ARX_KERNEL_REDUCE) signature %= UINT64_C(1) << DIGEST_AT;
  snprintf(text, capacity, "%s%s of %" PRIu64 " bytes", kernels[kernel].name, arithmetic,
           signature >> SIZE_AT);
}

/* Chooses the largest chunk size for a shard. Filling and draining the pipeline costs one chunk's time, and
 * every chunk costs MESSAGE_COST. Those two costs add up to least when the chunk's size is the geometric mean
 * of the shard's size and MESSAGE_COST. */
static uint64_t largest_chunk(const arx_tuning *tuning, uint64_t shard) {
  uint64_t chunk = SMALLEST_CHUNK, limit = arx_max_chunk(tuning);
  while (chunk < limit && chunk * chunk / MESSAGE_COST < shard) chunk *= 2;
  return tuning->chunk ? limit : arx_min(chunk, limit);
}

arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total) {
  arx_plan plan = {.total = total, .shard = total, .signature = signature_of(kernel, dtype, op, total)};
  if (kernels[kernel].cut != ARX_WHOLE) plan.shard = arx_divide_up(total, (uint64_t)world);
  if (kernels[kernel].cut == ARX_PADDED_SHARDS) plan.shard = arx_round_up(plan.shard, ARX_PACK);
  uint64_t largest = largest_chunk(tuning, plan.shard), unit = ARX_LINE;
  if (dtype == ARX_BF16 && tuning->min_coded_shard && plan.shard >= tuning->min_coded_shard) {
    plan.signature |= ARX_CODED;
    largest = arx_min(largest, arx_coded_capacity(tuning->capacity));
    unit = ARX_TILE;
  }
  if (plan.shard <= largest) {
    plan.chunk = largest;
    plan.rounds = 1;
    return plan;
  }
  plan.chunk = arx_round_up(arx_divide_up(plan.shard, arx_divide_up(plan.shard, largest)), unit);
  plan.rounds = arx_divide_up(plan.shard, plan.chunk);
  return plan;
}

static uint64_t reduce_signature(int world, arx_dtype dtype, arx_op op, const uint64_t *bytes) {
  uint64_t total = 0, digest = 0;
  for (int root = 0; root < world; root++) {
    total += bytes[root];
    digest = (digest ^ digest >> 32 ^ (bytes[root] + 1)) * UINT64_C(0x9e3779b97f4a7c15);
  }
  return signature_of(ARX_KERNEL_REDUCE, dtype, op, total) % (UINT64_C(1) << DIGEST_AT) |
         digest >> DIGEST_AT << DIGEST_AT;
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
             arx_max(tuning->max_useful_chunk, SMALLEST_CHUNK);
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
