/* The real NCCL. arx looks for it at the first call, when the program has loaded the NCCL that it wants. */
#ifndef ARX_INTERPOSER_REAL_H
#define ARX_INTERPOSER_REAL_H

#include "nccl/api.h"

typedef struct arx_real_nccl {
  void *handle;
  int version;
#define MEMBER(result, name, parameters) __typeof__(name) *(name);
  NCCL_WRAPPED(MEMBER)
  NCCL_CALLED(MEMBER)
#undef MEMBER
} arx_real_nccl;

/* Returns the real NCCL, or reports why not and returns NULL. Functions that its release lacks are NULL. */
const arx_real_nccl *arx_real(void);

/* Returns the real NCCL if arx_real has found it already, and otherwise NULL, without a report. */
const arx_real_nccl *arx_real_if_found(void);

/* Reports why the function `name` cannot be called. */
nccl_result arx_real_lacks(const char *name);

/* Above 0 while this thread is in the real NCCL, which calls some of its own public names. Those calls
 * arrive at the interposer, and must be passed on untouched. */
extern _Thread_local int arx_real_depth;

static inline nccl_result arx_real_leave(nccl_result result) {
  arx_real_depth--;
  return result;
}

/* ARX_REAL(ncclCommCount, (comm, &count)) calls the real function. */
#define ARX_REAL(name, arguments)                                                                  \
  (arx_real() && arx_real()->name ? (arx_real_depth++, arx_real_leave(arx_real()->name arguments)) \
                                  : arx_real_lacks(#name))

#endif
