/* NCCL's LL128 protocol takes the last word of a 128-byte line as proof that the rest has landed. rdma-core
 * promises that order on x86 alone, yet NCCL turns LL128 on for a Spark, whose GPU reaches the NIC over C2C.
 */
#ifndef ARX_NCCL_LL128_H
#define ARX_NCCL_LL128_H

#include "base/error.h"

#define ARX_LL128_VARIABLE "NCCL_LL128_C2C"

/* Sets that variable to 0, unless the user has given it a number. NCCL reads it once, when it tunes its first
 * communicator, which is after it has initialised the net plugin. NCCL_PROTO=^LL128 would not do: from 2.31
 * on, NCCL fails if that is set beside NCCL_ALGO=allreduce:tree. */
arx_status arx_rule_out_ll128(arx_error *error);

#endif
