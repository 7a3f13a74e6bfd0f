/* Sets of cores: the kernel's way to write one, and which cores suit a thread that spins. */
#ifndef ARX_BASE_CORES_H
#define ARX_BASE_CORES_H

#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a list such as "5-9,15". False if it is none. */
bool arx_cores_parse(const char *text, cpu_set_t *cores);

/* Appends such a list. */
void arx_cores_describe(const cpu_set_t *cores, char *text, size_t capacity);

/* ARX_PROGRESS_CORES. `cores` is empty unless that is a list. */
arx_status arx_setting_cores(cpu_set_t *cores, bool *inherits, arx_error *error);

/* Chooses among the `allowed` cores, for a thread beside one that may run on `own`. It is never empty.
 * `folder` is /sys/devices/system/cpu. */
cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own);

#ifdef __cplusplus
}
#endif
#endif
