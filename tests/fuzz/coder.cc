// Fuzzes the kernels' decoder, compiled for the CPU, against its specification. The input makes a block and
// damages its coded form. Both must refuse it, or both give the same values.
#include "tests/collectives/coder.h"

#include "fused_kernels/schedule/coding.h"
#include "tests/collectives/data.h"
#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz::Input input(data, size);
  data::Random random(input.Word());
  const auto dtype = static_cast<arx_dtype>(input.Byte() % 3);
  reference::Bytes plain = random.motley(1 + input.Word() % (4 * ARX_TILE_VALUES), dtype);
  const std::string chosen = input.Bytes(std::min(input.Byte() % 64, plain.size()));
  std::copy(chosen.begin(), chosen.end(), plain.begin());

  reference::Bytes block = coder::code(dtype, plain);
  fuzz::Require(reference::decode_block(dtype, block, plain.size()) == plain, "a block did not come back");
  std::string bytes(block.begin(), block.end());
  const size_t entries = arx_tiles(dtype, plain.size()) * ARX_TILE_FIXED;
  for (size_t i = 0; i < 4 && !input.empty(); i++) fuzz::Damage(input).Apply(bytes, i % 2 ? 0 : entries);
  block.assign(bytes.begin(), bytes.end());
  fuzz::Require(
      coder::decode(dtype, block, plain.size()) == reference::decode_block(dtype, block, plain.size()),
      "the decoder and its specification differ");
  return 0;
}
