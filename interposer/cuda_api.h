/* The part of CUDA's driver interface that the interposer calls, as drivers from 12.0 on export it. */
#ifndef ARX_INTERPOSER_CUDA_API_H
#define ARX_INTERPOSER_CUDA_API_H

#include <arx/arx.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int cuda_result;
typedef struct cuda_context_object *cuda_context;
typedef struct cuda_event_object *cuda_event;
typedef struct cuda_graph_object *cuda_graph;
typedef struct cuda_node_object *cuda_node;
typedef unsigned long long cuda_id;

enum {
  CUDA_NOT_READY = 600,
  CUDA_STREAM_NON_BLOCKING = 1,
  CUDA_FIRST_PRIORITY = -100, /* the driver clamps this to its highest priority */
  CUDA_EVENT_NO_TIMING = 2,
  CUDA_WAIT_EXTERNAL = 1,
  CUDA_NOT_CAPTURING = 0,
  CUDA_CAPTURE_RELAXED = 2,
};

/* X(name, parameters). A device address is as wide as a pointer, and is declared as one. */
#define CUDA_FUNCTIONS(X)                                                                                 \
  X(cuGetErrorString, (cuda_result result, const char **text))                                            \
  X(cuDevicePrimaryCtxRetain, (cuda_context * context, int device))                                       \
  X(cuDevicePrimaryCtxRelease_v2, (int device))                                                           \
  X(cuCtxGetCurrent, (cuda_context * context))                                                            \
  X(cuCtxSetCurrent, (cuda_context context))                                                              \
  X(cuCtxGetDevice, (int *device))                                                                        \
  X(cuThreadExchangeStreamCaptureMode, (int *mode))                                                       \
  X(cuMemAlloc_v2, (void **memory, size_t bytes))                                                         \
  X(cuMemFree_v2, (void *memory))                                                                         \
  X(cuMemcpyHtoDAsync_v2, (void *to, const void *from, size_t bytes, arx_stream stream))                  \
  X(cuMemcpyDtoHAsync_v2, (void *to, const void *from, size_t bytes, arx_stream stream))                  \
  X(cuStreamCreateWithPriority, (arx_stream * stream, unsigned flags, int priority))                      \
  X(cuStreamDestroy_v2, (arx_stream stream))                                                              \
  X(cuStreamQuery, (arx_stream stream))                                                                   \
  X(cuStreamSynchronize, (arx_stream stream))                                                             \
  X(cuStreamGetId, (arx_stream stream, cuda_id * id))                                                     \
  X(cuStreamWaitEvent, (arx_stream stream, cuda_event event, unsigned flags))                             \
  X(cuStreamGetCaptureInfo_v2, (arx_stream stream, int *status, cuda_id *id, cuda_graph *graph,           \
                                const cuda_node **tips, size_t *tip_count))                               \
  X(cuEventCreate, (cuda_event * event, unsigned flags))                                                  \
  X(cuEventDestroy_v2, (cuda_event event))                                                                \
  X(cuEventRecord, (cuda_event event, arx_stream stream))                                                 \
  X(cuEventQuery, (cuda_event event))                                                                     \
  X(cuGraphAddEventRecordNode,                                                                            \
    (cuda_node * node, cuda_graph graph, const cuda_node *after, size_t count, cuda_event event))         \
  X(cuGraphAddDependencies, (cuda_graph graph, const cuda_node *from, const cuda_node *to, size_t count)) \
  X(cuGraphRemoveDependencies, (cuda_graph graph, const cuda_node *from, const cuda_node *to, size_t count))

#define CUDA_DECLARE(name, parameters) cuda_result name parameters;
CUDA_FUNCTIONS(CUDA_DECLARE)

#ifdef __cplusplus
}
#endif
#endif
