/* A call that NCCL would queue on a stream, and the two ways to carry it out. */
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
  ARX_CALL_ALL_TO_ALL,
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
  int type, op, peer;
  bool configured;                /* it came through a nccl*Config function */
  const nccl_call_config *config; /* the program's, which lasts only until that function returns */
  arx_launch_wishes wishes;       /* what of it applies to arx's kernels */
} arx_call;

/* Chooses between arx and NCCL from what is equal on all ranks, and reports a sum that leaves the rule.
 * `shadow` is NULL for an unknown communicator. A call for arx gets its `wishes`. */
nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *own);

nccl_result arx_call_nccl(const arx_call *call);

/* The rest are for a shadow that has `arx`. */

/* Queues the call on arx's kernels, in order. For a reduce, `reductions` lists it and those that go with it.
 */
nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow);

static inline arx_reduction arx_reduction_of(const arx_call *call) {
  return (arx_reduction){call->in, call->out, call->count, call->peer};
}

/* What is queued on `stream` from now on follows the communicator's calls so far. */
nccl_result arx_turn_begin(arx_shadow *shadow, arx_stream stream, arx_turn *turn);

/* The communicator's next call follows what the stream holds, once NCCL, which returned `result`, has
 * launched it. Returns `result` or an error. */
nccl_result arx_turn_end(arx_shadow *shadow, const arx_turn *turn, nccl_result result);

#endif
