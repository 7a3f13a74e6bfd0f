/* gpu.h on CUDA, with the kernels that fill and check buffers. */
#include <math.h>
#include <stdlib.h>

extern "C" {
#include "bench/fatal.h"
#include "bench/gpu.h"
#include "bench/plan.h"
}

namespace {

constexpr unsigned kThreads = 256, kMaxBlocks = 1024;

unsigned Blocks(uint64_t count) {
  return count / kThreads < kMaxBlocks ? static_cast<unsigned>(count / kThreads) + 1 : kMaxBlocks;
}

__global__ void Fill(void *data, uint64_t count, const pattern with) {
  for (uint64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads)
    pattern_fill(&with, data, i);
}

__device__ void AddUp(unsigned long long *total, unsigned long long mine) {
  for (int distance = 16; distance; distance /= 2) mine += __shfl_down_sync(~0U, mine, distance);
  if (threadIdx.x % 32 == 0 && mine) atomicAdd(total, mine);
}

__global__ void Check(const void *data, uint64_t count, const pattern against, check_result *total) {
  check_result mine = {};
  for (uint64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads)
    pattern_check(&against, data, i, &mine);
  AddUp(&total->wrong, mine.wrong);
  AddUp(&total->inexact, mine.inexact);
  AddUp(&total->digest, mine.digest);
}

}  // namespace

#define CUDA(call) require(call, #call)

static cudaStream_t stream;
static cudaEvent_t drained, events[MAX_REPEATS + 1];
static check_result *device_total, *host_total;

static void require(cudaError_t status, const char *call) {
  if (status != cudaSuccess) die("%.*s: %s", (int)strcspn(call, "("), call, cudaGetErrorString(status));
}

gpu_report gpu_open(int local_rank) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || !count)
    die("no usable GPU: %s", cudaGetErrorString(status ? status : cudaErrorNoDevice));
  struct cudaDeviceProp device;
  CUDA(cudaSetDevice(local_rank % count));
  CUDA(cudaGetDeviceProperties(&device, local_rank % count));
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CUDA(cudaEventCreateWithFlags(&drained, cudaEventBlockingSync | cudaEventDisableTiming));
  CUDA(cudaMallocHost((void **)&host_total, sizeof *host_total));
  device_total = (check_result *)gpu_allocate(sizeof *device_total);
  gpu_report report = {"", device.multiProcessorCount};
  snprintf(report.name, sizeof report.name, "%.90s", device.name);
  CUDA(cudaDriverGetVersion(&report.driver_version));
  CUDA(cudaRuntimeGetVersion(&report.runtime_version));
  return report;
}

arx_stream gpu_stream(void) { return stream; }

void gpu_wait(void) {
  CUDA(cudaEventRecord(drained, stream));
  CUDA(cudaEventSynchronize(drained));
}

void *gpu_allocate(size_t bytes) {
  void *data;
  cudaError_t status = cudaMalloc(&data, bytes);
  if (status != cudaSuccess)
    die("cannot allocate %zu MiB on the GPU: %s", bytes >> 20, cudaGetErrorString(status));
  return data;
}

void gpu_free(void *data) { CUDA(cudaFree(data)); }

void gpu_copy(void *to, const void *from, size_t bytes) {
  CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

void gpu_upload(void *to, const void *from, size_t bytes) {
  CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream));
}

void gpu_poison(void *data, size_t bytes) { CUDA(cudaMemsetAsync(data, 0xff, bytes, stream)); }

void gpu_fill(void *data, uint64_t count, const pattern *with) {
  Fill<<<Blocks(count), kThreads, 0, stream>>>(data, count, *with);
  require(cudaGetLastError(), "the kernel that fills buffers");
}

check_result gpu_check(const void *data, uint64_t count, const pattern *against) {
  CUDA(cudaMemsetAsync(device_total, 0, sizeof *device_total, stream));
  Check<<<Blocks(count), kThreads, 0, stream>>>(data, count, *against, device_total);
  require(cudaGetLastError(), "the kernel that checks results");
  CUDA(cudaMemcpyAsync(host_total, device_total, sizeof *host_total, cudaMemcpyDeviceToHost, stream));
  gpu_wait();
  return *host_total;
}

void gpu_record_event(int event) {
  if (!events[event]) CUDA(cudaEventCreate(&events[event]));
  CUDA(cudaEventRecord(events[event], stream));
}

double gpu_elapsed_us(int event) {
  float ms;
  CUDA(cudaEventElapsedTime(&ms, events[event], events[event + 1]));
  return 1e3 * ms;
}

/* The capture mode is thread-local, since NCCL's own threads make CUDA calls during a capture. */
void gpu_begin_capture(void) { CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)); }

struct gpu_graph {
  cudaGraph_t captured;
  cudaGraphExec_t runnable;
};

gpu_graph *gpu_end_capture(void) {
  gpu_graph *graph = (gpu_graph *)allocate(1, sizeof *graph);
  CUDA(cudaStreamEndCapture(stream, &graph->captured));
  CUDA(cudaGraphInstantiateWithFlags(&graph->runnable, graph->captured, 0));
  return graph;
}

void gpu_replay(gpu_graph *graph) { CUDA(cudaGraphLaunch(graph->runnable, stream)); }

void gpu_free_graph(gpu_graph *graph) {
  CUDA(cudaGraphExecDestroy(graph->runnable));
  CUDA(cudaGraphDestroy(graph->captured));
  free(graph);
}
