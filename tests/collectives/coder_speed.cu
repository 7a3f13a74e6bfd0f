// Usage: coder_speed [FILE]
// Times the coder and the decoder alone, in twelve CUDA blocks and in device memory, on 256 MiB of standard
// normal values or of the file's. It holds bf16 values and nothing else.
#include <cstdio>
#include <fstream>
#include <iterator>

#include "tests/collectives/coder_gpu.cuh"
#include "tests/collectives/data.h"

namespace {

using coder::check, coder::Memory, reference::Bytes;

constexpr size_t kBytes = 256 << 20;
constexpr int kRepeats = 10;

template <bool kCodes>
double gigabytes_a_second(const coder::Work &work) {
  cudaEvent_t start = nullptr, end = nullptr;
  float ms = 0;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&end));
  coder::launch<kCodes>(work);
  check(cudaEventRecord(start));
  for (int i = 0; i < kRepeats; i++) coder::launch<kCodes>(work);
  check(cudaEventRecord(end));
  check(cudaEventSynchronize(end));
  check(cudaEventElapsedTime(&ms, start, end));
  return static_cast<double>(kBytes) * kRepeats / ms / 1e6;
}

Bytes read_values(const char *path) {
  std::ifstream file(path, std::ios::binary);
  Bytes values(std::istreambuf_iterator<char>(file), {});
  if (values.empty() || values.size() % 2)
    throw std::runtime_error(std::string(path) + " is missing, empty, or not whole bf16 values");
  return values;
}

}  // namespace

int main(int argc, char **argv) try {
  const Bytes plain =
      data::repeat(argc > 1 ? read_values(argv[1]) : data::Random(1).normal(1 << 20), 0, kBytes);
  const Memory from(plain);
  for (const size_t length : {32 << 10, 128 << 10}) {
    const size_t blocks = kBytes / length,
                 stride = arx_round_up(arx_max_coded_bytes(ARX_BF16, length), ARX_LINE);
    const Memory slots(blocks * stride), to(kBytes), coded(sizeof(uint64_t)), damaged(sizeof(uint64_t));
    const double in =
        gigabytes_a_second<true>({from.get(), slots.get(), coded.get(), blocks, length, stride});
    const double out =
        gigabytes_a_second<false>({to.get(), slots.get(), damaged.get(), blocks, length, stride});
    if (damaged.read_word() || to.read() != plain) throw std::runtime_error("the values did not come back");
    std::printf("blocks of %zu KiB: %.4f of their size, coded at %.0f GB/s, decoded at %.0f GB/s\n",
                length >> 10, static_cast<double>(coded.read_word()) / (kRepeats + 1) / kBytes, in, out);
  }
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
