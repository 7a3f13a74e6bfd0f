#include "fused_kernels/schedule/plan.h"

#include <inttypes.h>
#include <stdio.h>

enum {
  SMALLEST_CHUNK = 16 << 10, /* what a CUDA block reads from its peers in one go */
  MESSAGE_COST = 2 << 10,    /* in bytes that could be staged in the same time */
};

static uint64_t signature_of(arx_kernel kernel, arx_dtype dtype, arx_op op, uint64_t total) {
  return total << 8 | (uint64_t)kernel << 4 | (uint64_t)dtype << 1 | (uint64_t)op;
}

void arx_describe_signature(uint64_t signature, char *text, size_t capacity) {
  static const char *const calls[] = {"an all-reduce", "an all-reduce", "a reduce-scatter", "an all-gather",
                                      "an MoE finalize"};
  static const char *const dtypes[] = {"bf16", "fp16", "fp32", "?"};
  if (signature == ARX_CREATION_SIGNATURE) {
    snprintf(text, capacity, "arx_comm_create");
    return;
  }
  uint64_t kernel = signature >> 4 & 15;
  char arithmetic[16] = "";
  if (kernel < ARX_ALL_GATHER) {
    snprintf(arithmetic, sizeof arithmetic, " (%s %s)", dtypes[signature >> 1 & 3],
             signature & 1 ? "avg" : "sum");
  }
  snprintf(text, capacity, "%s%s of %" PRIu64 " bytes", kernel <= ARX_MOE_SCATTER ? calls[kernel] : "a call",
           arithmetic, signature >> 8);
}

/* Filling and draining the pipeline costs a chunk's time, and every chunk costs a message. The sum of the
 * two is least where the chunk is the geometric mean of the shard and a message's cost. */
static uint64_t largest_chunk(const arx_tuning *tuning, uint64_t shard) {
  uint64_t chunk = tuning->chunk;
  if (!chunk) {
    chunk = SMALLEST_CHUNK;
    uint64_t most = tuning->ample_chunk ? tuning->ample_chunk : tuning->capacity;
    while (chunk < most && chunk * chunk / MESSAGE_COST < shard) chunk *= 2;
  }
  return arx_least(chunk, tuning->capacity);
}

arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total) {
  arx_plan plan = {.total = total, .shard = total, .signature = signature_of(kernel, dtype, op, total)};
  if (kernel != ARX_ONE_SHOT) plan.shard = arx_divide_up(total, (uint64_t)world);
  if (kernel == ARX_TWO_SHOT) plan.shard = arx_round_up(plan.shard, ARX_PACK);
  uint64_t largest = largest_chunk(tuning, plan.shard);
  if (plan.shard <= largest) {
    plan.chunk = largest;
    plan.rounds = 1;
    return plan;
  }
  plan.chunk = arx_round_up(arx_divide_up(plan.shard, arx_divide_up(plan.shard, largest)), ARX_LINE);
  plan.rounds = arx_divide_up(plan.shard, plan.chunk);
  return plan;
}
