/* Cuts a call into rounds. The choice changes the time that a call takes, and never its bits. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_PLAN_H
#define ARX_FUSED_KERNELS_SCHEDULE_PLAN_H

#include "fused_kernels/schedule/coding.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ARX_MAX_CALL_BYTES (UINT64_C(1) << 55)
#define ARX_CREATION_SIGNATURE UINT64_C(0xf7) /* of the rounds that measure the links */

/* The same on all ranks. */
typedef struct arx_tuning {
  uint64_t capacity; /* of a slot */
  uint64_t chunk;    /* ARX_CHUNK_KB in bytes, or 0 */
  uint64_t one_shot_bytes;
  uint64_t ample_chunk; /* beyond which a chunk gains nothing; 0 when that is unknown */
  uint64_t coded_shard; /* the least that is coded; 0 for none */
} arx_tuning;

/* `total` is the larger of the call's input and output, in bytes, and not 0. */
arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total);

/* The signature for a launch that is a part of the call with `signature`. */
static inline uint64_t arx_sign_as(uint64_t signature, const arx_plan *part) {
  return (signature & ~ARX_CODED) | (part->signature & ARX_CODED);
}

/* Sums to single ranks are scattered to their roots together, as the shards of a reduce-scatter are. But a
 * root takes in N - 1 times its sum, so one that is far larger than the rest is spread: summed in two shots,
 * with only the root keeping the result. */
typedef struct arx_reduce_plan {
  uint32_t spread;   /* a bit for each root */
  arx_plan together; /* of the others, with no rounds if there are none. Its signature is the whole call's */
} arx_reduce_plan;

/* `bytes` has the size of each root's sum, or 0. */
arx_reduce_plan arx_plan_reduce(const arx_tuning *tuning, int world, int rank, arx_dtype dtype, arx_op op,
                                const uint64_t *bytes);

/* The call in words, such as "an all-reduce (bf16 sum) of 8192 bytes". */
void arx_describe_signature(uint64_t signature, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
