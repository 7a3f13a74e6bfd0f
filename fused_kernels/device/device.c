#include "fused_kernels/device/device.h"

#include <cuda_runtime_api.h>

static arx_status check(cudaError_t result, const char *doing, arx_error *error) {
  if (result == cudaSuccess) return ARX_OK;
  return arx_fail(error, ARX_ERROR_CUDA, "CUDA could not %s: %s (%s)", doing, cudaGetErrorString(result),
                  cudaGetErrorName(result));
}

/* Makes GPU `ordinal` current, and returns the GPU that was current before. */
static int switch_to(int ordinal) {
  int before = ordinal;
  if (cudaGetDevice(&before) == cudaSuccess && before != ordinal) cudaSetDevice(ordinal);
  return before;
}

/* Sets this thread's capture mode, and returns the old one. While one thread captures a graph, CUDA refuses
 * allocations by other threads unless they are in the relaxed mode. */
static enum cudaStreamCaptureMode swap_capture_mode(enum cudaStreamCaptureMode mode) {
  cudaThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

/* Loads every kernel now. CUDA would load each on first use, and such a load may wait for running kernels to
 * end. That deadlocks if a running kernel waits for a peer that in turn waits for the new kernel. */
static cudaError_t load_kernels(arx_device *device) {
  cudaError_t result = cudaSuccess;
  for (int kernel = 0; kernel < ARX_KERNELS; kernel++) {
    for (int variant = 0; variant < ARX_FORMS * (ARX_FP32 + 1) && result == cudaSuccess; variant++) {
      struct cudaFuncAttributes attributes = {0};
      arx_dtype dtype = (arx_dtype)(variant / ARX_FORMS);
      /* MoE kernels ignore the type, so the types other than bf16 serve to select their FP8 variants. */
      arx_entry entry =
          arx_kernel_entry((arx_kernel)kernel, dtype, dtype != ARX_BF16, (arx_form)(variant % ARX_FORMS));
      result = cudaFuncGetAttributes(&attributes, entry.function);
      if (result == cudaSuccess && entry.shared_bytes) {
        result = cudaFuncSetAttribute(entry.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      (int)entry.shared_bytes);
      }
      device->overlaps = attributes.ptxVersion >= 90; /* PTX for older GPUs has no await_previous_kernel */
    }
  }
  return result;
}

arx_status arx_device_open(arx_device *device, arx_error *error) {
  arx_status status = check(cudaGetDevice(&device->ordinal), "find a GPU", error);
  if (status) return status;
  cudaDeviceGetAttribute(&device->has_clusters, cudaDevAttrClusterLaunch, device->ordinal);
  enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
  status = check(load_kernels(device), "load arx's kernels", error);
  swap_capture_mode(mode);
  return status;
}

/* Allocates the counters in device memory, and copies `counters` there. The copy has a stream of its own,
 * since the default stream would wait for other streams, or break their capture. */
static cudaError_t create_counters(arx_device *device, const arx_counters *counters) {
  cudaStream_t stream = NULL;
  cudaError_t result = cudaMalloc((void **)&device->counters, sizeof *counters);
  if (result == cudaSuccess) result = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (result != cudaSuccess) return result;
  result = cudaMemcpyAsync(device->counters, counters, sizeof *counters, cudaMemcpyHostToDevice, stream);
  if (result == cudaSuccess) result = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  return result;
}

arx_status arx_device_allocate(arx_device *device, size_t pinned_bytes, const arx_counters *counters,
                               arx_error *error) {
  enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
  arx_status status = check(cudaHostAlloc(&device->pinned, pinned_bytes, cudaHostAllocMapped),
                            "allocate pinned memory", error);
  if (!status) status = check(create_counters(device, counters), "allocate device memory", error);
  swap_capture_mode(mode);
  return status;
}

/* Launches `blocks` of the launch's blocks, from launch->first_block on. */
static cudaError_t launch_grid(const arx_device *device, const arx_launch *launch, unsigned blocks,
                               arx_stream stream, void *launched) {
  arx_entry entry =
      arx_kernel_entry(launch->kernel, launch->dtype, launch->moe.scales != NULL, launch->plan.form);
  bool awaits_previous = arx_uses(launch->kernel, ARX_GATHER) || arx_uses(launch->kernel, ARX_SCATTER) ||
                         launch->kernel == ARX_KERNEL_NORM;
  cudaLaunchAttribute attributes[3], *next = attributes;
  /* Programmatic dependent launch is left off if there is an event: a kernel that starts early would record
   * the event before the stream's earlier work has ended. */
  if (launched) {
    *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeLaunchCompletionEvent,
                                    .val.launchCompletionEvent.event = launched};
  } else if (device->overlaps && awaits_previous) {
    *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                    .val.programmaticStreamSerializationAllowed = 1};
  }
  if (device->overlaps && device->has_clusters && launch->plan.rounds >= ARX_LARGE_ROUNDS &&
      launch->blocks % ARX_CLUSTER == 0) {
    *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                    .val.clusterDim = {ARX_CLUSTER, 1, 1}};
  }
  /* Helpers have the lowest priority. In a graph, they usually have that of its stream. */
  if (launch->first_block)
    *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributePriority, .val.priority = 0};
  cudaLaunchConfig_t config = {.gridDim = {blocks, 1, 1},
                               .blockDim = {entry.threads, 1, 1},
                               .dynamicSmemBytes = entry.shared_bytes,
                               .stream = stream,
                               .attrs = attributes,
                               .numAttrs = (unsigned)(next - attributes)};
  return cudaLaunchKernelExC(&config, entry.function, (void *[]){(void *)launch});
}

arx_status arx_device_launch(const arx_device *device, const arx_launch *launch, arx_stream stream,
                             void *launched, arx_error *error) {
  unsigned leads = launch->blocks - launch->helpers;
  int before = switch_to(device->ordinal);
  cudaError_t result = launch_grid(device, launch, leads, stream, launched);
  if (result == cudaSuccess && launch->helpers) {
    arx_launch second = *launch;
    second.first_block = leads;
    result = launch_grid(device, &second, launch->helpers, stream, NULL);
    if (result != cudaSuccess) { /* no block will ready the counters, and a graph may yet be replayed */
      cudaMemsetAsync(&device->counters->failed, 1, sizeof(uint64_t), stream);
      cudaMemsetAsync(&device->counters->tickets, 0, sizeof(uint64_t), stream);
    }
  }
  if (before != device->ordinal) cudaSetDevice(before);
  return check(result, "launch a kernel", error);
}

/* Synchronises the whole device, because arx does not know on which streams a CUDA graph is replayed. */
arx_status arx_device_wait(const arx_device *device, arx_error *error) {
  int before = switch_to(device->ordinal);
  cudaError_t result = cudaDeviceSynchronize();
  if (before != device->ordinal) cudaSetDevice(before);
  return check(result == cudaErrorCudartUnloading ? cudaSuccess : result, "finish the queued calls", error);
}

void arx_device_close(arx_device *device) {
  if (!device->pinned && !device->counters) return;
  enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
  int before = switch_to(device->ordinal);
  cudaFree(device->counters);
  cudaFreeHost(device->pinned);
  if (before != device->ordinal) cudaSetDevice(before);
  swap_capture_mode(mode);
  device->counters = device->pinned = NULL;
}
