// Measures the host time that the interposer adds to an all-reduce: the same call through NCCL's name and
// straight into the kernel library, in alternating batches that are short enough not to fill the GPU's queue.
#include <algorithm>

#include "tests/interposer/gpu_rank.h"

namespace {

constexpr size_t kCount = 1024;
constexpr int kCalls = 50, kBatches = 101;

int bootstrap(void *comm, const void *mine, void *all, size_t bytes) {
  void *memory = nullptr;
  REQUIRE(cudaMalloc(&memory, bytes * world));
  void *own = static_cast<char *>(memory) + rank * bytes;
  REQUIRE(cudaMemcpy(own, mine, bytes, cudaMemcpyHostToDevice));
  REQUIRE(ncclAllGather(own, memory, bytes, NCCL_TYPE_U8, static_cast<nccl_comm>(comm), nullptr));
  return cudaMemcpy(all, memory, bytes * world, cudaMemcpyDeviceToHost) || cudaFree(memory);
}

template <typename Call>
double microseconds_a_call(cudaStream_t stream, Call call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; i++) REQUIRE(call());
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
  REQUIRE(cudaStreamSynchronize(stream));
  return spent.count() / kCalls;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

int main() {
  cudaStream_t own_stream = new_stream();
  nccl_comm comm = new_comm();
  arx_comm *direct = nullptr;
  void *data = nullptr;
  REQUIRE(arx_comm_create(rank, world, bootstrap, comm, &direct));
  REQUIRE(cudaMalloc(&data, 2 * kCount) || cudaMemset(data, 0, 2 * kCount) || cudaDeviceSynchronize());
  for (cudaStream_t stream : {own_stream, cudaStream_t{}}) {
    std::vector<double> through, straight;
    for (int batch = 0; batch < kBatches; batch++) {
      through.push_back(microseconds_a_call(stream, [&] {
        return ncclAllReduce(data, data, kCount, NCCL_TYPE_BF16, NCCL_OP_SUM, comm, stream);
      }));
      straight.push_back(microseconds_a_call(
          stream, [&] { return arx_all_reduce(direct, data, data, kCount, ARX_BF16, ARX_SUM, stream); }));
    }
    if (rank == 0)
      std::printf(
          "host time a call, %s stream: ncclAllReduce %.2f us, arx_all_reduce %.2f us, added %.2f us\n",
          stream ? "own" : "default", median(through), median(straight), median(through) - median(straight));
  }
  REQUIRE(arx_comm_destroy(direct) || ncclCommDestroy(comm));
}
