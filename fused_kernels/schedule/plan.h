/* Cuts a call into shards, chunks and rounds (geometry.h). The plan changes a call's time, never its
 * result. */
#ifndef ARX_FUSED_KERNELS_SCHEDULE_PLAN_H
#define ARX_FUSED_KERNELS_SCHEDULE_PLAN_H

#include "fused_kernels/schedule/coding.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ARX_MAX_CALL_BYTES (UINT64_C(1) << 55)
#define ARX_CREATION_SIGNATURE UINT64_C(0xf7) /* marks the rounds of proxy/probe.c */

#define ARX_CODE_ALL 1 /* as min_coded_shard: code even what does not shrink */

enum { ARX_SMALLEST_CHUNK = 16 << 10 }; /* what a CUDA block reads from its peers with one set of loads */

/* The thresholds of a communicator, in bytes. They are the same on all ranks. */
typedef struct arx_tuning {
  uint64_t capacity;         /* the size of a slot */
  uint64_t chunk;            /* ARX_CHUNK_KB in bytes, or 0 */
  uint64_t one_shot_bytes;   /* the largest all-reduce that takes one exchange */
  uint64_t max_useful_chunk; /* a larger chunk gains nothing; 0 if unknown */
  uint64_t min_coded_shard;  /* bf16 shards are compressed from this size on; 0 for never, or ARX_CODE_ALL */
  bool has_flagless;         /* false for a communicator that got too little memory */
  uint64_t direct_broadcast_bytes; /* the largest broadcast that is not chained */
  uint64_t busy_blocks;            /* the CUDA blocks that keep the links busy; 0 if unknown */
} arx_tuning;

static inline uint64_t arx_max_chunk(const arx_tuning *tuning) {
  uint64_t chunk = tuning->chunk ? tuning->chunk : tuning->max_useful_chunk;
  return chunk ? arx_min(chunk, tuning->capacity) : tuning->capacity;
}

/* Plans one launch. `total` is the larger of the call's input and output, in bytes, and must not be 0. */
arx_plan arx_plan_call(const arx_tuning *tuning, int world, arx_kernel kernel, arx_dtype dtype, arx_op op,
                       uint64_t total);

/* Plans a broadcast, and chooses its kernel, which the signature then names. */
arx_plan arx_plan_broadcast(const arx_tuning *tuning, int world, int root, arx_dtype dtype, uint64_t bytes);

/* How many CUDA blocks a launch of `rounds` rounds gets. */
unsigned arx_plan_blocks(const arx_tuning *tuning, uint64_t rounds);

/* How many of a launch's `blocks` are helpers (device/helpers.cuh). */
unsigned arx_plan_helpers(unsigned blocks, uint64_t rounds);

/* A signature says what a call is. From the low bits up: the operation, the type, ARX_CODED, the kernel, and
 * the size. In the top bits a broadcast has its root, and a reduce a digest of its roots and sizes. */
enum { ARX_TYPE_AT = 1, ARX_KERNEL_AT = 4, ARX_KERNEL_CODES = 16, ARX_ROOTS_AT = 48 };
#define ARX_CODED UINT64_C(8)

static inline bool arx_is_coded(uint64_t signature) { return (signature & ARX_CODED) != 0; }
static inline arx_dtype arx_signature_dtype(uint64_t signature) {
  return (arx_dtype)(signature >> ARX_TYPE_AT & 3);
}
static inline uint64_t arx_signature_kernel(uint64_t signature) {
  return (signature >> ARX_KERNEL_AT) % ARX_KERNEL_CODES;
}

/* Whether a round's outgoing chunks can differ in length, so that its doorbell has `packs`. */
static inline bool arx_is_uneven(uint64_t signature) {
  return arx_is_coded(signature) || arx_signature_kernel(signature) == ARX_KERNEL_REDUCE;
}

/* Returns the signature for one of a call's several launches: `signature`, with the ARX_CODED bit of
 * `part`. */
static inline uint64_t arx_part_signature(uint64_t signature, const arx_plan *part) {
  return (signature & ~ARX_CODED) | (part->signature & ARX_CODED);
}

/* The plan for a group of reduces. Normally their chunks are scattered to the roots together, like the shards
 * of a reduce-scatter. But with N ranks, a root then receives N - 1 times its sum's size. So a sum far larger
 * than the rest is "spread": it runs as a two-shot all-reduce, of which only the root keeps the result. */
typedef struct arx_reduce_plan {
  uint32_t spread; /* a bit for each root whose sum is spread */
  /* The plan of the unspread sums, with 0 rounds if there are none. Its signature is the whole call's. */
  arx_plan together;
} arx_reduce_plan;

/* Plans a group of reduces. `bytes` has the size of each root's sum, or 0 for a rank that is not a root. */
arx_reduce_plan arx_plan_reduce(const arx_tuning *tuning, int world, int rank, arx_dtype dtype, arx_op op,
                                const uint64_t *bytes);

/* Writes the call in words, such as "an all-reduce (bf16 sum) of 8192 bytes". */
void arx_describe_signature(uint64_t signature, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
