#include <cuda_runtime.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "tests/collectives/backend.h"

namespace backend {
namespace {

cudaStream_t the_stream;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

// Launched with all of a multiprocessor's shared memory, it keeps others out until it is told to stop, or for
// about a second.
__global__ void __launch_bounds__(1024) hog(const volatile int *stop) {
  for (int naps = 0; threadIdx.x == 0 && naps < 10000 && !*stop; naps++) __nanosleep(100000);
  __syncthreads();
}

}  // namespace

std::string start() {
  const cudaError_t result = cudaStreamCreateWithFlags(&the_stream, cudaStreamNonBlocking);
  return result == cudaSuccess ? "" : std::string("no GPU: ") + cudaGetErrorString(result);
}

bool is_gpu() { return true; }
arx_stream stream() { return the_stream; }

char *allocate(size_t bytes) {
  char *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

void release(char *memory) { cudaFree(memory); }

void copy(void *to, const void *from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, the_stream));
  wait();
}

void wait() { check(cudaStreamSynchronize(the_stream)); }

std::function<void()> capture(const std::function<void()> &work) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  check(cudaStreamBeginCapture(the_stream, cudaStreamCaptureModeGlobal));
  work();
  check(cudaStreamEndCapture(the_stream, &graph));
  check(cudaGraphInstantiate(&instance, graph));
  check(cudaGraphDestroy(graph));
  const std::shared_ptr<CUgraphExec_st> owned(instance, cudaGraphExecDestroy);
  return [owned] { check(cudaGraphLaunch(owned.get(), the_stream)); };
}

// The ranks share the GPU, so rank 0 alone starts the hog. It ends by itself, because one rank's waiting
// blocks may take all the room that it leaves.
void beside_a_hog(const std::function<void()> &work) {
  if (std::string(std::getenv("RANK")) != "0") return work();
  int multiprocessors = 0;
  int shared_bytes = 0;
  int *stop = nullptr;
  cudaStream_t side = nullptr;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  check(cudaFuncSetAttribute(hog, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
  check(cudaHostAlloc(&stop, sizeof *stop, cudaHostAllocMapped));
  *stop = 0;
  hog<<<multiprocessors - 8, 1024, shared_bytes, side>>>(stop);
  check(cudaGetLastError());
  work();
  wait();
  *static_cast<volatile int *>(stop) = 1;
  check(cudaStreamSynchronize(side));
  check(cudaStreamDestroy(side));
  check(cudaFreeHost(stop));
}

}  // namespace backend
