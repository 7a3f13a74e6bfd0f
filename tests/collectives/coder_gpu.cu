#include "tests/collectives/coder.h"
#include "tests/collectives/coder_gpu.cuh"

namespace coder {

std::string start() {
  const cudaError_t result = cudaFree(nullptr);
  return result == cudaSuccess ? "" : std::string("no GPU: ") + cudaGetErrorString(result);
}

Bytes code(arx_dtype dtype, const Bytes &plain) {
  const Memory from(plain), slot(arx_max_coded_bytes(dtype, plain.size())), size(sizeof(uint64_t));
  launch<true>({from.get(), slot.get(), size.get(), 1, plain.size(), 0, dtype});
  Bytes block = slot.read();
  block.resize(size.read_word());
  return block;
}

std::optional<Bytes> decode(arx_dtype dtype, Bytes block, size_t length) {
  block.resize(arx_max_coded_bytes(dtype, length));
  const Memory slot(block), to(length), damaged(sizeof(uint64_t));
  launch<false>({to.get(), slot.get(), damaged.get(), 1, length, 0, dtype});
  if (damaged.read_word()) return std::nullopt;
  return to.read();
}

}  // namespace coder
