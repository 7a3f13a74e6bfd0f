/* A call that NCCL would queue on a stream, and the two ways to carry it out: NCCL, or arx's kernels. */
#ifndef ARX_INTERPOSER_CALL_H
#define ARX_INTERPOSER_CALL_H

#include "fused_kernels/api/framework.h"
#include "interposer/shadow.h"

typedef enum arx_function {
  ARX_CALL_ALL_REDUCE,
  ARX_CALL_REDUCE_SCATTER,
  ARX_CALL_ALL_GATHER,
  ARX_CALL_REDUCE,
  ARX_CALL_BROADCAST,
  ARX_CALL_ALL_TO_ALL, /* arx has kernels for this function and those above it */
  ARX_CALL_GATHER,
  ARX_CALL_SCATTER,
  ARX_CALL_SEND,
  ARX_CALL_RECEIVE,
} arx_function;

typedef struct arx_call {
  arx_function function;
  nccl_comm comm;
  arx_stream stream;
  const void *in;
  void *out;
  size_t count;
  int type, op, peer; /* NCCL's type and operator; `peer` is also the root of a rooted collective */
  bool configured;    /* the call came through a nccl*Config function */
  const nccl_call_config *config; /* owned by the program; valid only until that function returns */
  arx_call_options options;       /* the part of the config that applies to arx's kernels */
} arx_call;

/* The stricter of two limits on CUDA blocks, where 0 is no limit. */
static inline unsigned arx_fewer_blocks(unsigned a, unsigned b) { return a && (!b || a < b) ? a : b; }

/* Sets `*by_arx` if the call is for arx's kernels. All ranks decide alike, from facts that they share. Also
 * counts the call, and reports a float sum that cannot follow the sum rule (docs/bits.md). `shadow`
 * (shadow.h) is NULL for an unknown communicator. */
nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *by_arx);

/* Exported for `arx run --overlap`. This thread's all-reduces on arx's kernels prefetch these ranges, until
 * it calls this again. The array must last that long. */
void arx_interposer_prefetch(const arx_range *ranges, size_t count);

nccl_result arx_call_nccl(const arx_call *call);

/* Queues the call on shadow->arx, behind the communicator's earlier calls. For a reduce, `reductions` lists
 * all `count` reduces that share the launch, this one included. */
nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow);

#endif
