/* Cuts a call into rounds. The choice changes the time that a call takes, and never its bits. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_PLAN_H
#define ARX_FUSED_KERNELS_SCHEDULE_PLAN_H

#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ARX_MAX_CALL_BYTES (UINT64_C(1) << 55)
#define ARX_CREATION_SIGNATURE UINT64_C(0xff) /* of the rounds that measure the links */

/* The same on all ranks. */
typedef struct arx_tuning {
  uint64_t capacity; /* of a slot */
  uint64_t chunk;    /* ARX_CHUNK_KB in bytes, or 0 */
  uint64_t one_shot_bytes;
  uint64_t ample_chunk; /* beyond which a chunk gains nothing; 0 when that is unknown */
} arx_tuning;

/* `total` is the larger of the call's input and output, in bytes, and not 0. */
arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total);

/* The call in words, such as "an all-reduce (bf16 sum) of 8192 bytes". */
void arx_describe_signature(uint64_t signature, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
