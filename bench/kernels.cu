#include "bench/kernels.h"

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

void launch_fill(void *data, uint64_t count, const pattern *with, arx_stream stream) {
  Fill<<<Blocks(count), kThreads, 0, stream>>>(data, count, *with);
}

void launch_check(const void *data, uint64_t count, const pattern *against, check_result *total,
                  arx_stream stream) {
  Check<<<Blocks(count), kThreads, 0, stream>>>(data, count, *against, total);
}
