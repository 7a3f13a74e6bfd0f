/* A call that NCCL would queue on a stream, and the two ways to carry it out. */
#ifndef ARX_INTERPOSER_CALL_H
#define ARX_INTERPOSER_CALL_H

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
} arx_call;

/* Chooses between arx and NCCL from what is equal on all ranks, and reports a sum that leaves the rule.
 * `shadow` is NULL for an unknown communicator. */
nccl_result arx_call_route(const arx_call *call, const arx_shadow *shadow, bool *own);

nccl_result arx_call_nccl(const arx_call *call);

/* The rest are for a shadow that has `arx`. */

/* Queues the call on arx's kernels, in order. */
nccl_result arx_call_kernels(const arx_call *call, arx_shadow *shadow);

/* What is queued on `stream` from now on follows the communicator's calls so far. */
nccl_result arx_turn_begin(arx_shadow *shadow, arx_stream stream, arx_turn *turn);

/* The communicator's next call follows what the stream holds, once NCCL, which returned `result`, has
 * launched it. Returns `result` or an error. */
nccl_result arx_turn_end(arx_shadow *shadow, const arx_turn *turn, nccl_result result);

#endif
