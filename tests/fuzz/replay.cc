// A fuzzer's main without libFuzzer: it runs the files that it is given, or else a few seeded random inputs.
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    std::ifstream file(argv[i], std::ios::binary);
    if (!file) return std::perror(argv[i]), 1;
    const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  std::mt19937 random(1);
  for (size_t size = 0; argc == 1 && size < 200; size += 4) {
    std::vector<uint8_t> input(size);
    for (uint8_t &byte : input) byte = random();
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
}
