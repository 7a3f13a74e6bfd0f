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
  const nccl_call_config *config; /* the program's; valid only until that function returns */
  arx_call_options options;       /* the part of the config that applies to arx's kernels */
} arx_call;

/* Sets `*own` if the call is for arx's kernels, judging only by what is equal on all ranks. It reports a
 * float sum that cannot follow the sum rule. `shadow` is NULL for an unknown communicator. */
nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *own);

nccl_result arx_call_nccl(const arx_call *call);

/* The rest are for a shadow that has `arx`. */

/* Queues the call on arx's kernels, behind the communicator's earlier calls. For a reduce, `reductions` lists
 * it and the others of its group that share its launch. */
nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow);

static inline arx_reduction arx_reduction_of(const arx_call *call) {
  return (arx_reduction){call->in, call->out, call->count, call->peer};
}

/* Makes `stream` wait for the communicator's earlier calls. */
nccl_result arx_begin_ordered_call(arx_shadow *shadow, arx_stream stream, arx_stream_info *stream_info);

/* Makes the communicator's next call wait for this one, for which NCCL or arx returned `result`. If NCCL is
 * still launching it in the background, that happens at a later poll. Returns `result` or an error. */
nccl_result arx_end_ordered_call(arx_shadow *shadow, const arx_stream_info *stream_info, nccl_result result);

#endif
