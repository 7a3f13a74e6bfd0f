/* Known bugs in NCCL's releases. A version is a number such as 22809, for 2.28.9. */
#ifndef ARX_NCCL_RELEASE_H
#define ARX_NCCL_RELEASE_H

#include <stdbool.h>

typedef struct nccl_version_text {
  char text[40];
} nccl_version_text;

nccl_version_text arx_nccl_version_show(int version);

typedef struct nccl_fault {
  char problem[256], fix[128];
} nccl_fault;

/* Whether this release can deadlock on this machine. If so, it fills `fault`. */
bool arx_nccl_can_deadlock(int version, nccl_fault *fault);

/* Warns if the NCCL that contains this address can deadlock. Each library that links this function warns at
 * most once. */
void arx_warn_of_nccl(const void *nccl_code);

#endif
