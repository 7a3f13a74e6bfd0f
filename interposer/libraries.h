/* CUDA's driver and arx's kernels. Both are loaded with the first communicator, so that a process which
 * makes none pays nothing, and the interposer builds without CUDA. */
#ifndef ARX_INTERPOSER_LIBRARIES_H
#define ARX_INTERPOSER_LIBRARIES_H

#include "base/error.h"
#include "fused_kernels/api/framework.h"
#include "interposer/cuda_api.h"

#define ARX_KERNEL_FUNCTIONS(X) \
  X(arx_last_error)             \
  X(arx_comm_create)            \
  X(arx_comm_destroy)           \
  X(arx_comm_abort)             \
  X(arx_comm_peek_status)       \
  X(arx_all_reduce_prefetch)    \
  X(arx_broadcast)              \
  X(arx_all_to_all)             \
  X(arx_comm_count_nccl_call)   \
  X(arx_comm_set_call_options)  \
  X(arx_comm_notify)            \
  X(arx_comm_enforce_hold)      \
  X(arx_comm_is_broken) X(arx_comm_queue_failure) X(arx_reduce_each) X(arx_reduce_scatter) X(arx_all_gather)

#define MEMBER(name, ...) __typeof__(name) *(name);
typedef struct arx_driver_table {
  CUDA_FUNCTIONS(MEMBER)
} arx_driver_table;

typedef struct arx_kernel_table {
  ARX_KERNEL_FUNCTIONS(MEMBER)
} arx_kernel_table;
#undef MEMBER

/* arx_load_driver fills arx_driver, and arx_load_kernels fills arx_kernels. Use each only after success. */
extern arx_driver_table arx_driver;
extern arx_kernel_table arx_kernels;

arx_status arx_load_driver(arx_error *error);
arx_status arx_load_kernels(arx_error *error);

/* Returns ARX_OK if a driver call's `result` is 0. Otherwise fills `error`; `what` completes "cannot ...". */
arx_status arx_driver_check(cuda_result result, const char *what, arx_error *error);

/* Calls dlopen on a path relative to the interposer's folder. */
void *arx_open_beside_interposer(const char *name);

#endif
