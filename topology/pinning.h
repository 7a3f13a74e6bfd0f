/* Why memory cannot be pinned on this box. */
#ifndef ARX_TOPOLOGY_PINNING_H
#define ARX_TOPOLOGY_PINNING_H

#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_pinning {
  uint64_t memlock_bytes;             /* UINT64_MAX: unlimited */
  uint64_t cma_total_kb, cma_free_kb; /* more free than total means a boot by kexec handover */
} arx_pinning;

/* `meminfo` is the path of /proc/meminfo. */
arx_pinning arx_pinning_read(const char *meminfo);

/* Appends the likely cause of a failure and returns its fix, or NULL when the limits show none. */
const char *arx_pinning_cause(const arx_pinning *limits, char *text, size_t capacity);

/* Appends the cause and its fix. */
void arx_pinning_explain(const arx_pinning *limits, char *text, size_t capacity);

/* The error for a registration that failed with this errno. */
arx_status arx_pinning_failed(int number, size_t bytes, const char *device, arx_error *error);

#ifdef __cplusplus
}
#endif
#endif
