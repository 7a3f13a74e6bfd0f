/* Launchers of the kernels that fill and check buffers. */
#ifndef ARX_BENCH_KERNELS_H
#define ARX_BENCH_KERNELS_H

#include "bench/pattern.h"

#ifdef __cplusplus
extern "C" {
#endif

void launch_fill(void *data, uint64_t count, const pattern *with, arx_stream stream);

/* Adds to `total`, which is in device memory. */
void launch_check(const void *data, uint64_t count, const pattern *against, check_result *total,
                  arx_stream stream);

#ifdef __cplusplus
}
#endif
#endif
