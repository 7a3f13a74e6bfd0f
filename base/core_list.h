/* Sets of cores, written as the kernel writes them. */
#ifndef ARX_BASE_CORE_LIST_H
#define ARX_BASE_CORE_LIST_H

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

#ifdef __cplusplus
}
#endif
#endif
