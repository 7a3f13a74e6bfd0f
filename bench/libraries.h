/* NCCL and arx's libraries, opened at run time so that only the process that needs one loads it. */
#ifndef ARX_BENCH_LIBRARIES_H
#define ARX_BENCH_LIBRARIES_H

#include <arx/arx.h>

#include "nccl/common.h"
#include "transport/fabric.h"

typedef struct nccl_comm nccl_comm;

typedef struct nccl_id {
  char bytes[128];
} nccl_id;

/* The start of NCCL's configuration, which has been so since 2.17. NCCL gives the rest its defaults. */
typedef struct nccl_config {
  size_t bytes;
  unsigned magic, version;
  int blocking, cluster_size, least_channels, most_channels;
} nccl_config;
NCCL_PIN_SIZE(nccl_config, 32);

typedef struct nccl_api {
  nccl_result (*ncclGetVersion)(int *version);
  nccl_result (*ncclGetUniqueId)(nccl_id *id);
  nccl_result (*ncclCommInitRank)(nccl_comm **comm, int world, nccl_id id, int rank);
  nccl_result (*ncclCommInitRankConfig)(nccl_comm **comm, int world, nccl_id id, int rank,
                                        nccl_config *config);
  nccl_result (*ncclCommDestroy)(nccl_comm *comm);
  nccl_result (*ncclCommAbort)(nccl_comm *comm);
  nccl_result (*ncclCommGetAsyncError)(nccl_comm *comm, nccl_result *status);
  const char *(*ncclGetErrorString)(nccl_result status);
  const char *(*ncclGetLastError)(nccl_comm *comm);
  nccl_result (*ncclGroupStart)(void);
  nccl_result (*ncclGroupEnd)(void);
  nccl_result (*ncclAllReduce)(const void *in, void *out, size_t count, int type, int op, nccl_comm *comm,
                               arx_stream stream);
  nccl_result (*ncclReduceScatter)(const void *in, void *out, size_t count, int type, int op, nccl_comm *comm,
                                   arx_stream stream);
  nccl_result (*ncclAllGather)(const void *in, void *out, size_t count, int type, nccl_comm *comm,
                               arx_stream stream);
  nccl_result (*ncclSend)(const void *in, size_t count, int type, int peer, nccl_comm *comm,
                          arx_stream stream);
  nccl_result (*ncclRecv)(void *out, size_t count, int type, int peer, nccl_comm *comm, arx_stream stream);
} nccl_api;

/* clang-format off */
#define KERNEL_FUNCTIONS(X) \
  X(arx_last_error) X(arx_comm_create) X(arx_comm_destroy) X(arx_comm_abort) \
  X(arx_comm_status) X(arx_comm_get_info) X(arx_all_reduce) X(arx_reduce_scatter) \
  X(arx_all_gather) X(arx_moe_finalize) X(arx_moe_finalize_reduce_scatter) X(arx_all_reduce_rms_norm)
#define FABRIC_FUNCTIONS(X) \
  X(arx_fabric_start) X(arx_fabric_node) X(arx_fabric_settle) X(arx_fabric_reach) \
  X(arx_fabric_lanes) X(arx_fabric_counters) X(arx_listen) X(arx_connect) \
  X(arx_flow_ready) X(arx_flow_error) X(arx_register) X(arx_send) \
  X(arx_recv) X(arx_test) X(arx_progress)
/* clang-format on */
#define POINTER_TO(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct kernel_api {
  KERNEL_FUNCTIONS(POINTER_TO)
} kernel_api;

typedef struct fabric_api {
  FABRIC_FUNCTIONS(POINTER_TO)
} fabric_api;

/* One of arx's libraries, which are installed with this program. */
void *open_own(const char *name);

nccl_api load_nccl(bool through_interposer);
kernel_api load_kernels(void);
fabric_api load_fabric(void);

#endif
