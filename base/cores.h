/* Sets of CPU cores: reads and writes the kernel's list format, and chooses cores for a spinning thread. */
#ifndef ARX_BASE_CORES_H
#define ARX_BASE_CORES_H

#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a list such as "5-9,15". Returns false if `text` is not such a list. */
bool arx_cores_parse(const char *text, cpu_set_t *cores);

/* Appends `cores` to `text`, as a list that arx_cores_parse reads. */
void arx_cores_describe(const cpu_set_t *cores, char *text, size_t capacity);

/* Reads ARX_PROGRESS_CORES. A list fills `cores`, which is otherwise empty; "inherit" sets `inherits`. */
arx_status arx_setting_cores(cpu_set_t *cores, bool *inherits, arx_error *error);

/* Chooses cores among `allowed` for a spinning thread. It prefers fast cores, and leaves a core to the rank's
 * thread, which is confined to `own`. If there is no other core, returns `own`. `folder` is
 * /sys/devices/system/cpu. */
cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own);

#ifdef __cplusplus
}
#endif
#endif
