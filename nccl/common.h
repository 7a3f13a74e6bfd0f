/* What the plugins and the interposer share: NCCL's results, its logger, and the check for an NCCL that the
 * program calls without going through the interposer. */
#ifndef ARX_NCCL_COMMON_H
#define ARX_NCCL_COMMON_H

#include <arx/status.h>
#include <assert.h>
#include <stddef.h>

#include "base/log.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Compile-time checks that a struct keeps the layout that its binary interface requires. */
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

/* The most detailed of arx's levels that NCCL_DEBUG makes NCCL show. */
arx_log_level arx_nccl_debug_level(void);

/* Sends arx's log lines to NCCL's logger, which shows those that NCCL_DEBUG asks for. NULL stops that. */
void arx_log_to_nccl(nccl_logger logger);

nccl_result arx_to_nccl_result(arx_status status);

#define ARX_INTERPOSER_SONAME "libarx-nccl.so"

/* Sets `*interposed` if the interposer is making the communicator that NCCL is now creating. If not, tells
 * the user, and under --strict returns an error. Also warns of the calling NCCL's known bugs, so the plugin
 * need not. The interposer defines this function; the net plugin calls it with an address in that NCCL's
 * code. */
arx_status arx_interposer_check_caller(const void *nccl_code, bool *interposed);

#ifdef __cplusplus
}
#endif
#endif
