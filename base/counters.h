/* The counters that counters.def declares. */
#ifndef ARX_BASE_COUNTERS_H
#define ARX_BASE_COUNTERS_H

#include <stdint.h>

typedef struct arx_counter_set {
#define COUNTER(name, help) uint64_t name;
#include "base/counters.def"
#undef COUNTER
} arx_counter_set;

#endif
