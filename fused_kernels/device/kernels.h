/* The compiled kernels. Each takes one arx_launch. */
#ifndef ARX_FUSED_KERNELS_DEVICE_KERNELS_H
#define ARX_FUSED_KERNELS_DEVICE_KERNELS_H

#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_entry {
  const void *function;
  unsigned threads;
} arx_entry;

/* `fp8` is the type of the MoE kernels' experts. A kernel ignores what does not concern it. */
arx_entry arx_kernel_entry(arx_kernel kernel, arx_dtype dtype, bool fp8, bool coded);

#ifdef __cplusplus
}
#endif
#endif
