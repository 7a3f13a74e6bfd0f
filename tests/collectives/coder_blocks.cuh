// One CUDA block's work on one block of data, for the coder's tests and its benchmark.
#ifndef ARX_TESTS_COLLECTIVES_CODER_BLOCKS_CUH
#define ARX_TESTS_COLLECTIVES_CODER_BLOCKS_CUH

#include "fused_kernels/device/coded.cuh"

namespace arx {

// Thread 0 gets the size.
template <arx_dtype kType>
ARX_DEVICE uint64_t code_whole(Span plain, char *slot) {
  code_tiles<kType>(slot, plain.bytes, begin_coding(), [&](int at) { return plain.load(at); });
  block_barrier();
  return thread_index() == 0 ? coded_length<kType>(0, plain.bytes) : 0;
}

// Returns 1 if the block is damaged.
template <arx_dtype kType>
ARX_DEVICE uint64_t decode_whole(const char *slot, Span plain) {
  auto reader = read_tiles<kType>(1, 0, plain.bytes, slot, [&](int /*chunk*/) { return slot; });
  bool intact = true;
  for (int tile = warp_index(); tile * arx_tile_bytes(kType) < plain.bytes; tile += kWarps) {
    Lanes<Share<kType>> values;
    intact &= reader.read(values);
    store_tile(plain, tile, values);
  }
  return block_any(!intact);
}

template <bool kCodes>
ARX_DEVICE uint64_t work_on_whole(arx_dtype dtype, Span plain, char *slot) {
  if (dtype == ARX_FP16)
    return kCodes ? code_whole<ARX_FP16>(plain, slot) : decode_whole<ARX_FP16>(slot, plain);
  if (dtype == ARX_FP32)
    return kCodes ? code_whole<ARX_FP32>(plain, slot) : decode_whole<ARX_FP32>(slot, plain);
  return kCodes ? code_whole<ARX_BF16>(plain, slot) : decode_whole<ARX_BF16>(slot, plain);
}

}  // namespace arx

#endif
