// One CUDA block's work on one block of data, for the coder's tests and its benchmark.
#ifndef ARX_TESTS_COLLECTIVES_CODER_BLOCKS_CUH
#define ARX_TESTS_COLLECTIVES_CODER_BLOCKS_CUH

#include "fused_kernels/device/coded.cuh"

namespace arx {

// Thread 0 gets the size.
ARX_DEVICE uint64_t code_whole(Span plain, char *slot) {
  uint32_t *listed_words = begin_coding();
  code_tiles(slot, plain.bytes, listed_words, [&](int at) { return plain.load(at); });
  block_barrier();
  return thread_index() == 0 ? arx_coded_bytes(plain.bytes, *listed_words * 4) : 0;
}

ARX_DEVICE bool decode_whole(const char *slot, Span plain) {
  const CodedChunk block(slot, plain.bytes);
  bool intact = true;
  for (int tile = warp_index(); tile < block.tiles; tile += kWarps) {
    Lanes<CodedShare> coded;
    Lanes<Share> values;
    fetch_tile(coded, block, tile);
    fetch_list(coded, block);
    intact &= decode_tile(coded, block, values);
    store_tile(plain, tile, values);
  }
  return !block_any(!intact);
}

}  // namespace arx

#endif
