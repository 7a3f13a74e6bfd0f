/* The part of NCCL's public interface that the interposer uses. Older releases lack some of it, but each
 * declaration is the same in all releases from 2.22 to 2.32 that have it. */
#ifndef ARX_NCCL_API_H
#define ARX_NCCL_API_H

#include <arx/arx.h>
#include <limits.h>

#include "nccl/common.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nccl_communicator *nccl_comm;

typedef struct nccl_id {
  unsigned char bytes[128];
} nccl_id;

enum {
  NCCL_TYPE_I8,
  NCCL_TYPE_U8,
  NCCL_TYPE_I32,
  NCCL_TYPE_U32,
  NCCL_TYPE_I64,
  NCCL_TYPE_U64,
  NCCL_TYPE_F16,
  NCCL_TYPE_F32,
  NCCL_TYPE_F64,
  NCCL_TYPE_BF16,
  NCCL_TYPE_E4M3,
  NCCL_TYPE_E5M2,
  NCCL_TYPE_COUNT
};

/* Operators from NCCL_OP_USER on are those that ncclRedOpCreatePreMulSum made. */
enum { NCCL_OP_SUM, NCCL_OP_PRODUCT, NCCL_OP_MAX, NCCL_OP_MIN, NCCL_OP_AVG, NCCL_OP_USER };

enum { NCCL_NO_COLOR = -1, NCCL_SHRINK_ABORTS = 1 };

enum { NCCL_NEWEST_KNOWN = 23200 }; /* 2.32; the patch number is left out, since patches add no functions */

/* The start of a communicator's config, ncclConfig_t, as it has been since NCCL 2.17. */
typedef struct nccl_comm_config {
  size_t size;
  unsigned magic, version;
  int blocking, cluster_size, least_blocks, max_blocks; /* NCCL_UNSET, or a number */
} nccl_comm_config;
NCCL_PIN(nccl_comm_config, max_blocks, 28);

/* What a nccl*Config call asks for. `size` is the size of the caller's struct, which may lack later
 * fields. */
typedef struct nccl_call_config {
  size_t size;
  unsigned magic, version;
  void *extensions;
  int least_blocks, max_blocks, nvls_blocks, cluster_size; /* NCCL_UNSET, or a number */
  const char *algorithms;
  int forces_algorithms, block_policy;
  uint64_t profiler_tag;
  void *launched; /* a CUDA event, from 2.32 */
} nccl_call_config;
NCCL_PIN(nccl_call_config, max_blocks, 28);
NCCL_PIN(nccl_call_config, launched, 64);

#define NCCL_CONFIG_MAGIC 0xcafebeefU
#define NCCL_UNSET INT_MIN

/* NCCL_CONFIGURED declares a collective and its nccl*Config variant. */
#define NCCL_DATA const void *in, void *out, size_t count, int type
#define NCCL_WHERE nccl_comm comm, arx_stream stream
#define NCCL_CONFIGURED(X, name, ...)            \
  X(nccl_result, name, (NCCL_DATA, __VA_ARGS__)) \
  X(nccl_result, name##Config, (NCCL_DATA, __VA_ARGS__, const nccl_call_config *config))

/* X(result, name, parameters) for each function that the interposer defines in C. */
#define NCCL_WRAPPED(X)                                                                                     \
  NCCL_CONFIGURED(X, ncclAllGather, NCCL_WHERE)                                                             \
  NCCL_CONFIGURED(X, ncclAllReduce, int op, NCCL_WHERE)                                                     \
  NCCL_CONFIGURED(X, ncclAlltoAll, NCCL_WHERE)                                                              \
  NCCL_CONFIGURED(X, ncclBroadcast, int root, NCCL_WHERE)                                                   \
  NCCL_CONFIGURED(X, ncclGather, int root, NCCL_WHERE)                                                      \
  NCCL_CONFIGURED(X, ncclReduce, int op, int root, NCCL_WHERE)                                              \
  NCCL_CONFIGURED(X, ncclReduceScatter, int op, NCCL_WHERE)                                                 \
  NCCL_CONFIGURED(X, ncclScatter, int root, NCCL_WHERE)                                                     \
  X(nccl_result, ncclBcast, (void *data, size_t count, int type, int root, NCCL_WHERE))                     \
  X(nccl_result, ncclRecv, (void *out, size_t count, int type, int peer, NCCL_WHERE))                       \
  X(nccl_result, ncclSend, (const void *in, size_t count, int type, int peer, NCCL_WHERE))                  \
  X(nccl_result, ncclGroupStart, (void))                                                                    \
  X(nccl_result, ncclGroupEnd, (void))                                                                      \
  X(nccl_result, ncclGroupSimulateEnd, (void *estimate))                                                    \
  X(nccl_result, ncclCommInitAll, (nccl_comm * made, int count, const int *devices))                        \
  X(nccl_result, ncclCommInitRank, (nccl_comm * made, int world, nccl_id id, int rank))                     \
  X(nccl_result, ncclCommInitRankConfig, (nccl_comm * made, int world, nccl_id id, int rank, void *config)) \
  X(nccl_result, ncclCommInitRankScalable,                                                                  \
    (nccl_comm * made, int world, int rank, int id_count, nccl_id *ids, void *config))                      \
  X(nccl_result, ncclCommGrow,                                                                              \
    (nccl_comm comm, int world, const nccl_id *id, int rank, nccl_comm *made, void *config))                \
  X(nccl_result, ncclCommShrink,                                                                            \
    (nccl_comm comm, int *excluded, int count, nccl_comm *made, void *config, int flags))                   \
  X(nccl_result, ncclCommSplit, (nccl_comm comm, int color, int key, nccl_comm *made, void *config))        \
  X(nccl_result, ncclCommAbort, (nccl_comm comm))                                                           \
  X(nccl_result, ncclCommDestroy, (nccl_comm comm))                                                         \
  X(nccl_result, ncclCommFinalize, (nccl_comm comm))                                                        \
  X(nccl_result, ncclCommRevoke, (nccl_comm comm, int flags))                                               \
  X(nccl_result, ncclCommGetAsyncError, (nccl_comm comm, nccl_result * state))                              \
  X(const char *, ncclGetErrorString, (nccl_result result))                                                 \
  X(const char *, ncclGetLastError, (nccl_comm comm))

/* X(result, name, parameters) for each function of NCCL's that the interposer calls but does not wrap. */
#define NCCL_CALLED(X)                                            \
  X(nccl_result, ncclCommCount, (nccl_comm comm, int *world))     \
  X(nccl_result, ncclCommCuDevice, (nccl_comm comm, int *device)) \
  X(nccl_result, ncclCommUserRank, (nccl_comm comm, int *rank))   \
  X(nccl_result, ncclGetVersion, (int *version))

#define NCCL_DECLARE(result, name, parameters) result name parameters;
NCCL_WRAPPED(NCCL_DECLARE)
NCCL_CALLED(NCCL_DECLARE)

/* Whether a result is an error. NCCL_IN_PROGRESS is not. */
static inline int arx_nccl_failed(nccl_result result) {
  return result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS;
}

#ifdef __cplusplus
}
#endif
#endif
