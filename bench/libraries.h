/* NCCL and arx's libraries, opened at run time so that only the process that needs one loads it. */
#ifndef ARX_BENCH_LIBRARIES_H
#define ARX_BENCH_LIBRARIES_H

#include "nccl/api.h"
#include "transport/fabric.h"

nccl_result ncclGetUniqueId(nccl_id *id);

/* clang-format off */
#define NCCL_FUNCTIONS(X) \
  X(ncclGetVersion) X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclCommInitRankConfig) \
  X(ncclCommDestroy) X(ncclCommAbort) X(ncclCommGetAsyncError) X(ncclGetErrorString) \
  X(ncclGetLastError) X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce) \
  X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)
#define KERNEL_FUNCTIONS(X) \
  X(arx_last_error) X(arx_comm_create) X(arx_comm_destroy) X(arx_comm_abort) \
  X(arx_comm_status) X(arx_comm_get_info) X(arx_all_reduce) X(arx_reduce_scatter) \
  X(arx_all_gather) X(arx_moe_finalize) X(arx_moe_finalize_reduce_scatter) X(arx_all_reduce_rms_norm)
/* clang-format on */
#define POINTER_TO(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct nccl_api {
  NCCL_FUNCTIONS(POINTER_TO)
} nccl_api;

typedef struct kernel_api {
  KERNEL_FUNCTIONS(POINTER_TO)
} kernel_api;

/* One of arx's libraries, which are installed with this program. */
void *open_arx_library(const char *name);

nccl_api load_nccl(bool through_interposer);
kernel_api load_kernels(void);

#endif
