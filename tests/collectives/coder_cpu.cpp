#include "tests/collectives/coder.h"
#include "tests/collectives/cpu.h"

#include "tests/collectives/coder_blocks.cuh"

namespace coder {

std::string start() { return ""; }

Bytes code(const Bytes &plain) {
  Bytes block(arx_most_coded_bytes(plain.size()));
  block.resize(arx::code_whole(arx::span(plain.data(), 0, static_cast<int>(plain.size())),
                               reinterpret_cast<char *>(block.data())));
  return block;
}

std::optional<Bytes> decode(Bytes block, size_t length) {
  block.resize(arx_most_coded_bytes(length));
  block.shrink_to_fit();
  Bytes plain(length);
  const arx::Span to = arx::span(plain.data(), 0, static_cast<int>(length));
  if (!arx::decode_whole(reinterpret_cast<char *>(block.data()), to)) return std::nullopt;
  return plain;
}

}  // namespace coder
