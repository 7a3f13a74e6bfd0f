/* The settings that make a process one back end and no other. */
#ifndef ARX_BENCH_ENVIRONMENT_H
#define ARX_BENCH_ENVIRONMENT_H

#include "bench/worker.h"

/* Call before any thread starts. */
void environment_prepare(const worker *self);

#endif
