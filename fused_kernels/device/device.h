/* All that arx's CPU code asks of CUDA. The tests link a second implementation, which runs the same kernel
 * code on the CPU. */
#ifndef ARX_FUSED_KERNELS_DEVICE_DEVICE_H
#define ARX_FUSED_KERNELS_DEVICE_DEVICE_H

#include "base/error.h"
#include "fused_kernels/schedule/geometry.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arx_device {
  int ordinal;
  bool overlaps;    /* a collective's launch may overlap the end of the kernel before it */
  int has_clusters; /* of thread blocks */
  void *pinned;     /* pinned memory, at the same address for the CPU and the GPU */
  arx_counters *counters;
} arx_device;

/* Records the current GPU in `device`, and loads every kernel. */
arx_status arx_device_open(arx_device *device, arx_error *error);

arx_status arx_device_allocate(arx_device *device, size_t pinned_bytes, const arx_counters *counters,
                               arx_error *error);

/* Queues a kernel, and its helpers as a second grid. `launched` is NULL, or a CUDA event to record once all
 * its blocks have started. */
arx_status arx_device_launch(const arx_device *device, const arx_launch *launch, arx_stream stream,
                             void *launched, arx_error *error);

/* Waits for everything that is queued. */
arx_status arx_device_wait(const arx_device *device, arx_error *error);

/* Frees whatever was allocated. */
void arx_device_close(arx_device *device);

/* ---- kernels.cu, for device.c ---- */

/* A compiled kernel. Each takes one arx_launch. */
typedef struct arx_entry {
  const void *function;
  unsigned threads, shared_bytes;
} arx_entry;

/* Selects a kernel's instantiation, ignoring arguments that do not apply. `fp8` says that the MoE experts are
 * FP8. */
arx_entry arx_kernel_entry(arx_kernel kernel, arx_dtype dtype, bool fp8, arx_form form);

#ifdef __cplusplus
}
#endif
#endif
