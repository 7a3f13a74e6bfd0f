#include "tests/collectives/coder.h"
#include "tests/collectives/cpu.h"

#include "tests/collectives/coder_blocks.cuh"

namespace coder {

std::string start() { return ""; }

Bytes code(arx_dtype dtype, const Bytes &plain) {
  Bytes block(arx_max_coded_bytes(dtype, plain.size()));
  uint64_t bytes = 0;  // only thread 0 adds to it
  CpuBlock::run(plain.size(), [&] {
    const uint64_t mine =
        arx::work_on_whole<true>(dtype, arx::span(plain.data(), 0, static_cast<int>(plain.size())),
                                 reinterpret_cast<char *>(block.data()));
    bytes += mine;
  });
  block.resize(bytes);
  return block;
}

std::optional<Bytes> decode(arx_dtype dtype, Bytes block, size_t length) {
  block.resize(arx_max_coded_bytes(dtype, length));
  constexpr std::align_val_t kLikeASlot{ARX_LINE};
  const auto release = [](void *memory) { operator delete(memory, kLikeASlot); };
  const std::unique_ptr<void, decltype(release)> memory(operator new(block.size(), kLikeASlot), release);
  char *slot = static_cast<char *>(memory.get());
  std::copy(block.begin(), block.end(), slot);
  Bytes plain(length);
  const arx::Span to = arx::span(plain.data(), 0, static_cast<int>(length));
  bool intact = false;
  CpuBlock::run(length, [&] { intact = !arx::work_on_whole<false>(dtype, to, slot); });
  if (!intact) return std::nullopt;
  return plain;
}

}  // namespace coder
