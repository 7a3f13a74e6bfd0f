// The coder's kernels, and device memory for them. Twelve CUDA blocks take the blocks of the data in turn.
#ifndef ARX_TESTS_COLLECTIVES_CODER_GPU_CUH
#define ARX_TESTS_COLLECTIVES_CODER_GPU_CUH

#include <memory>
#include <stdexcept>
#include <string>

#include "fused_kernels/device/gpu.cuh"
#include "tests/collectives/coder_blocks.cuh"
#include "tests/collectives/reference.h"

namespace coder {

inline void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

class Memory {
 public:
  explicit Memory(const reference::Bytes &contents) : bytes_(contents.size()) {
    char *start = nullptr;
    check(cudaMalloc(&start, arx_max(bytes_, 1)));
    start_.reset(start, cudaFree);
    check(cudaMemcpy(start, contents.data(), bytes_, cudaMemcpyHostToDevice));
  }
  explicit Memory(size_t bytes) : Memory(reference::Bytes(bytes)) {}

  char *get() const { return start_.get(); }

  reference::Bytes read() const {
    reference::Bytes contents(bytes_);
    check(cudaGetLastError());
    check(cudaMemcpy(contents.data(), get(), bytes_, cudaMemcpyDeviceToHost));
    return contents;
  }

  uint64_t read_word() const { return *reinterpret_cast<const uint64_t *>(read().data()); }

 private:
  size_t bytes_;
  std::shared_ptr<char> start_;
};

struct Work {
  char *plain, *slots;
  char *total;  // a word: of the coded bytes, or of the damaged blocks
  uint64_t blocks, length, stride;
  arx_dtype dtype = ARX_BF16;
};

template <bool kCodes>
__global__ void __launch_bounds__(arx::kThreads, 1) kernel(Work work) {
  uint64_t total = 0;
  for (uint64_t i = blockIdx.x; i < work.blocks; i += gridDim.x) {
    const arx::Span plain = arx::span(work.plain, i * work.length, static_cast<int>(work.length));
    char *slot = work.slots + i * work.stride;
    total += arx::work_on_whole<kCodes>(work.dtype, plain, slot);
  }
  if (threadIdx.x == 0) arx::add_in_order(reinterpret_cast<uint64_t *>(work.total), total);
}

template <bool kCodes>
void launch(const Work &work) {
  check(cudaFuncSetAttribute(kernel<kCodes>, cudaFuncAttributeMaxDynamicSharedMemorySize, ARX_INBOX));
  kernel<kCodes><<<ARX_MAX_BLOCKS, arx::kThreads, ARX_INBOX>>>(work);
}

}  // namespace coder

#endif
