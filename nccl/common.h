/* What the plugins and the interposer all need of NCCL's interface: its results and its logger. */
#ifndef ARX_NCCL_COMMON_H
#define ARX_NCCL_COMMON_H

#include <arx/status.h>
#include <assert.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NCCL_PIN(type, member, offset) static_assert(offsetof(type, member) == (offset), #type "." #member)
#define NCCL_PIN_SIZE(type, bytes) static_assert(sizeof(type) == (bytes), #type)

typedef enum nccl_result {
  NCCL_SUCCESS = 0,
  NCCL_CUDA_ERROR = 1,
  NCCL_SYSTEM_ERROR = 2,
  NCCL_INTERNAL_ERROR = 3,
  NCCL_INVALID_ARGUMENT = 4,
  NCCL_INVALID_USAGE = 5,
  NCCL_REMOTE_ERROR = 6,
  NCCL_IN_PROGRESS = 7,
} nccl_result;
NCCL_PIN_SIZE(nccl_result, 4);

typedef void (*nccl_logger)(int level, unsigned long subsystems, const char *file, int line,
                            const char *format, ...);

/* Sends arx_log's lines to NCCL's logger, where NCCL_DEBUG makes it show them. NULL undoes it. */
void arx_log_to_nccl(nccl_logger logger);

nccl_result arx_to_nccl_result(arx_status status);

#ifdef __cplusplus
}
#endif
#endif
