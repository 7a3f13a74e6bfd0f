/* Explains why memory could not be pinned (registered for RDMA) on this box. */
#ifndef ARX_TOPOLOGY_PINNING_H
#define ARX_TOPOLOGY_PINNING_H

#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_pinning {
  uint64_t memlock_bytes; /* UINT64_MAX: unlimited */
  /* CmaTotal and CmaFree in /proc/meminfo. More free than total is a sign of the kernel's kexec handover
   * (KHO), after which pinning fails at random. */
  uint64_t cma_total_kb, cma_free_kb;
} arx_pinning;

/* Reads the limits on pinning. `meminfo` is "/proc/meminfo", except in tests. */
arx_pinning arx_pinning_read(const char *meminfo);

/* Appends the likely cause of a failure to `text`, and returns its fix. NULL if the limits show no cause. */
const char *arx_pinning_cause(const arx_pinning *limits, char *text, size_t capacity);

/* Appends both the likely cause and its fix to `text`, if the limits show a cause. */
void arx_pinning_explain(const arx_pinning *limits, char *text, size_t capacity);

/* Sets the error for a memory registration that failed with errno `number`. */
arx_status arx_pinning_failed(int number, size_t bytes, const char *device, arx_error *error);

#ifdef __cplusplus
}
#endif
#endif
