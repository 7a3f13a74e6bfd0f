// Measures the host time that the interposer adds to an all-reduce: the same call through NCCL's name and
// straight into the kernel library, in alternating batches that are short enough not to fill the GPU's queue.
// Then it times groups of reduces against one reduce-scatter of the same bytes.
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

// `shares` are the roots' parts of `count` elements, in sixty-fourths.
void compare_reduces(nccl_comm comm, cudaStream_t stream, size_t count, const std::vector<size_t> &shares) {
  void *in = nullptr, *out = nullptr;
  REQUIRE(cudaMalloc(&in, 2 * count) || cudaMalloc(&out, 2 * count) || cudaMemset(in, 0x3f, 2 * count));
  const auto grouped = [&] {
    ncclGroupStart();
    for (size_t root = 0, at = 0; root < shares.size(); at += shares[root++] * count / 64)
      ncclReduce(static_cast<uint16_t *>(in) + at, out, shares[root] * count / 64, NCCL_TYPE_BF16,
                 NCCL_OP_SUM, static_cast<int>(root), comm, stream);
    return ncclGroupEnd();
  };
  const auto even = [&] {
    return ncclReduceScatter(in, out, count / world, NCCL_TYPE_BF16, NCCL_OP_SUM, comm, stream);
  };
  const auto timed = [&](const auto &call) {
    constexpr int kRepeats = 20;
    REQUIRE(even() || cudaStreamSynchronize(stream));
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kRepeats; i++) REQUIRE(call());
    REQUIRE(even() ||
            cudaStreamSynchronize(stream));  // so that a rank with little to take waits for the rest
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
           (kRepeats + 1);
  };
  std::vector<double> reduces, scatters;
  for (int batch = 0; batch < 5; batch++) {
    reduces.push_back(timed(grouped));
    scatters.push_back(timed(even));
  }
  if (rank == 0)
    std::printf("%zu KiB as %zu:%zu:%zu:%zu: reduces %.0f us, reduce-scatter %.0f us, ratio %.2f\n",
                count >> 9, shares[0], shares[1], shares[2], shares[3], median(reduces), median(scatters),
                median(reduces) / median(scatters));
  REQUIRE(cudaFree(in) || cudaFree(out));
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
  for (const size_t count : {size_t{16} << 10, size_t{256} << 10, size_t{4} << 20})
    for (const std::vector<size_t> &shares :
         {std::vector<size_t>{16, 16, 16, 16}, {18, 14, 17, 15}, {28, 20, 12, 4}, {1, 61, 1, 1}})
      compare_reduces(comm, own_stream, count, shares);
  REQUIRE(arx_comm_destroy(direct) || ncclCommDestroy(comm));
}
