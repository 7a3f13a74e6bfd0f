#include "nccl/common.h"

#include <stdatomic.h>
#include <strings.h>

#include "base/settings.h"

enum { NCCL_LEVEL_WARN = 2, NCCL_LEVEL_INFO = 3, NCCL_SUBSYSTEM_INIT = 0x1, NCCL_SUBSYSTEM_NET = 0x10 };

static _Atomic(nccl_logger) host_logger;
static atomic_int host_shows;

static bool to_nccl(arx_log_level level, const char *line) {
  nccl_logger logger = atomic_load(&host_logger);
  if (!logger) return false;
  /* Call the logger even if NCCL will not show the line: NCCL keeps the last warning for ncclGetLastError. */
  logger(level == ARX_LOG_WARN ? NCCL_LEVEL_WARN : NCCL_LEVEL_INFO, NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET,
         "arx", 0, "arx: %s", line);
  return (int)level <= atomic_load(&host_shows); /* whether NCCL showed it; lower is more severe */
}

arx_log_level arx_nccl_debug_level(void) {
  char debug[ARX_SETTING_BYTES];
  arx_setting_text(ARX_SET_NCCL_DEBUG, debug);
  if (!strcasecmp(debug, "info") || !strcasecmp(debug, "trace")) return ARX_LOG_INFO;
  return strcasecmp(debug, "warn") ? ARX_LOG_OFF : ARX_LOG_WARN;
}

void arx_log_to_nccl(nccl_logger logger) {
  atomic_store(&host_shows, (int)arx_nccl_debug_level());
  atomic_store(&host_logger, logger);
  arx_log_set_sink(to_nccl);
}

nccl_result arx_to_nccl_result(arx_status status) {
  switch (status) {
    case ARX_OK:
    case ARX_AGAIN: return NCCL_SUCCESS;
    case ARX_ERROR_ARGUMENT: return NCCL_INVALID_ARGUMENT;
    case ARX_ERROR_USAGE: return NCCL_INVALID_USAGE;
    case ARX_ERROR_REMOTE:
    case ARX_ERROR_TIMEOUT: return NCCL_REMOTE_ERROR;
    case ARX_ERROR_CUDA: return NCCL_CUDA_ERROR;
    default: return NCCL_SYSTEM_ERROR;
  }
}
