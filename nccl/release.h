/* What is unsafe in NCCL's releases on Arm. A version is a number such as 22809, for 2.28.9. */
#ifndef ARX_NCCL_RELEASE_H
#define ARX_NCCL_RELEASE_H

#include <stdbool.h>

#include "base/error.h"

typedef struct nccl_version_text {
  char text[40];
} nccl_version_text;

nccl_version_text arx_nccl_version_show(int version);

typedef struct nccl_fault {
  char problem[256], fix[128];
} nccl_fault;

/* Whether NCCL `version` can deadlock on this machine. If so, fills `fault` with the problem and its fix. */
bool arx_nccl_can_deadlock(int version, nccl_fault *fault);

/* Warns if the NCCL that contains this address can deadlock. Each library that links this function warns at
 * most once. */
void arx_warn_of_nccl(const void *nccl_code);

#define ARX_LL128_VARIABLE "NCCL_LL128_C2C"

/* Turns LL128 off by setting ARX_LL128_VARIABLE to 0, unless the user has given that variable a number.
 *
 * NCCL's LL128 protocol takes the last word of a 128-byte line as proof that the rest has landed. rdma-core
 * promises that order on x86 alone, yet NCCL turns LL128 on for a Spark, whose GPU reaches the NIC over C2C.
 * NCCL reads the variable once, when it tunes its first communicator, after it has initialised the net
 * plugin. NCCL_PROTO=^LL128 is no alternative: from 2.31 on, NCCL fails if that setting is combined with
 * NCCL_ALGO=allreduce:tree. */
arx_status arx_rule_out_ll128(arx_error *error);

#endif
