/* This box's cores, and which of them suit a thread that spins. */
#ifndef ARX_TOPOLOGY_CORES_H
#define ARX_TOPOLOGY_CORES_H

#include "base/core_list.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Chooses among the `allowed` cores, for a thread beside one that may run on `own`. It is never empty.
 * `folder` is /sys/devices/system/cpu. */
cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own);

#ifdef __cplusplus
}
#endif
#endif
