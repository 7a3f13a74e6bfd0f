/* Times and checks one workload. */
#ifndef ARX_BENCH_MEASURE_H
#define ARX_BENCH_MEASURE_H

#include "bench/workload.h"

/* Collective. `row` comes with what identifies it and gets the figures, the same on all ranks.
 * Returns false if NCCL has ruled the row's choice out. */
bool measure(const worker *self, workload *load, result *row);

#endif
