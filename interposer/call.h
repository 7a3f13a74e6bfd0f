/* A call that NCCL would queue on a stream, and the two ways to carry it out. */
#ifndef ARX_INTERPOSER_CALL_H
#define ARX_INTERPOSER_CALL_H

#include "fused_kernels/api/framework.h"
#include "interposer/shadow.h"

typedef enum arx_function {
  ARX_CALL_ALL_REDUCE,
  ARX_CALL_REDUCE_SCATTER,
  ARX_CALL_ALL_GATHER,
  ARX_CALL_REDUCE, /* the last that arx has kernels for */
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

/* Sets `*by_arx` if the call is for arx's kernels, judging only by what is equal on all ranks. It counts the
 * call, and reports a float sum that cannot follow the sum rule. `shadow` is NULL for an unknown
 * communicator. */
nccl_result arx_call_route(arx_call *call, const arx_shadow *shadow, bool *by_arx);

nccl_result arx_call_nccl(const arx_call *call);

/* Queues the call on the shadow's `arx`, behind the communicator's earlier calls. For a reduce, `reductions`
 * lists it and the others of its group that share its launch. */
nccl_result arx_call_kernels(const arx_call *call, const arx_reduction *reductions, size_t count,
                             arx_shadow *shadow);

#endif
