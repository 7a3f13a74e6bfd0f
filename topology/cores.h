/* This box's cores, and which of them suit a thread that spins. */
#ifndef ARX_TOPOLOGY_CORES_H
#define ARX_TOPOLOGY_CORES_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a list such as "5-9,15". False if it is none. */
bool arx_cores_parse(const char *text, cpu_set_t *cores);

/* Appends such a list. */
void arx_cores_describe(const cpu_set_t *cores, char *text, size_t capacity);

/* Chooses among the `allowed` cores, for a thread beside one that may run on `own`. It is never empty.
 * `folder` is /sys/devices/system/cpu. */
cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own);

#ifdef __cplusplus
}
#endif
#endif
