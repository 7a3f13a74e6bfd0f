#include "topology/pinning.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

arx_pinning arx_pinning_read(const char *meminfo) {
  arx_pinning limits = {.memlock_bytes = UINT64_MAX};
  struct rlimit memlock;
  if (!getrlimit(RLIMIT_MEMLOCK, &memlock) && memlock.rlim_cur != RLIM_INFINITY)
    limits.memlock_bytes = memlock.rlim_cur;
  FILE *file = fopen(meminfo, "re");
  if (!file) return limits;
  for (char line[128]; fgets(line, sizeof line, file);) {
    if (!strncmp(line, "CmaTotal:", 9)) limits.cma_total_kb = strtoull(line + 9, NULL, 10);
    if (!strncmp(line, "CmaFree:", 8)) limits.cma_free_kb = strtoull(line + 8, NULL, 10);
  }
  fclose(file);
  return limits;
}

const char *arx_pinning_cause(const arx_pinning *limits, char *text, size_t capacity) {
  if (limits->cma_free_kb > limits->cma_total_kb) {
    arx_append(text, capacity,
               "CmaFree (%" PRIu64 " kB) exceeds CmaTotal (%" PRIu64
               " kB), a sign of a kexec handover, after which pinning fails at random",
               limits->cma_free_kb, limits->cma_total_kb);
    return "boot with kho=off";
  }
  if (limits->memlock_bytes == UINT64_MAX) return NULL;
  arx_append(text, capacity,
             "the memlock limit is %" PRIu64 " KiB, and a buffer counts against it once for each lane",
             limits->memlock_bytes >> 10);
  return "lift it with `ulimit -l unlimited`, or in Docker --ulimit memlock=-1";
}

void arx_pinning_explain(const arx_pinning *limits, char *text, size_t capacity) {
  const char *fix = arx_pinning_cause(limits, text, capacity);
  if (fix) arx_append(text, capacity, ": %s", fix);
}

arx_status arx_pinning_failed(int number, size_t bytes, const char *device, arx_error *error) {
  char cause[ARX_ERROR_BYTES / 2] = "";
  if (number == ENOMEM || number == EPERM) {
    arx_pinning limits = arx_pinning_read("/proc/meminfo");
    arx_pinning_explain(&limits, cause, sizeof cause);
    if (!cause[0]) arx_append(cause, sizeof cause, "no limit explains it, so free some memory");
  } else if (number == EFAULT) {
    arx_append(cause, sizeof cause, "it must be mapped host memory");
  }
  errno = number;
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot register %zu bytes with %s: %m%s%s", bytes, device,
                  cause[0] ? "; " : "", cause);
}
