// A pack is the sixteen bytes that a thread moves at a time. This file moves packs at any alignment, and
// turns them into floats and back. Include it after gpu.cuh or tests/collectives/cpu.h.
#ifndef ARX_FUSED_KERNELS_DEVICE_PACK_CUH
#define ARX_FUSED_KERNELS_DEVICE_PACK_CUH

#include "fused_kernels/schedule/geometry.h"

namespace arx {

constexpr int kSweep = kThreads * ARX_PACK;  // bytes that a block moves when each thread moves one pack

ARX_DEVICE int first_offset() { return static_cast<int>(thread_index()) * ARX_PACK; }
ARX_DEVICE bool aligned(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer) % ARX_PACK == 0; }
ARX_DEVICE Pack nan_pack() { return Pack{{~0U, ~0U, ~0U, ~0U}}; }

ARX_RARE Pack load_bytes(const char *from, int bytes) {
  Pack pack{};
  ARX_UNROLL
  for (int i = 0; i < ARX_PACK; i++) {
    if (i < bytes) pack.word[i / 4] |= uint32_t{static_cast<uint8_t>(from[i])} << i % 4 * 8;
  }
  return pack;
}

ARX_RARE void store_bytes(char *to, int bytes, Pack pack) {
  ARX_UNROLL
  for (int i = 0; i < ARX_PACK; i++) {
    if (i < bytes) to[i] = static_cast<char>(pack.word[i / 4] >> i % 4 * 8);
  }
}

// A range of the caller's buffer. Past its end, loads give zeros and stores do nothing.
struct Span {
  char *start;
  int bytes;

  ARX_DEVICE Pack load(int at) const {
    Pack pack{};
    if (at + ARX_PACK <= bytes && aligned(start)) {
      pack = load_aligned<Pack>(start + at);
    } else if (at < bytes) {
      pack = load_bytes(start + at, bytes - at);
    }
    return pack;
  }

  ARX_DEVICE void store(int at, Pack pack) const {
    if (at + ARX_PACK <= bytes && aligned(start)) {
      store_aligned(start + at, pack);
    } else if (at < bytes) {
      store_bytes(start + at, bytes - at, pack);
    }
  }
};

ARX_DEVICE Span span(const void *buffer, uint64_t offset, int bytes) {
  return Span{const_cast<char *>(static_cast<const char *>(buffer)) + offset, bytes};
}

ARX_RARE void fill_with_nan(Span to) {
  for (int at = first_offset(); at < to.bytes; at += kSweep) to.store(at, nan_pack());
}

// Calls put(offset, pack) for all of `from`, and then with zeros up to `length`, which is at least
// from.bytes. Keeps several loads in flight.
template <typename Put>
ARX_DEVICE void read_span(Span from, int length, Put put) {
  constexpr int kDepth = 4;
  const int whole = aligned(from.start) ? from.bytes / ARX_PACK * ARX_PACK : 0;
  for (int base = first_offset(); base < whole; base += kDepth * kSweep) {
    Pack packs[kDepth] = {};
    ARX_UNROLL
    for (int i = 0; i < kDepth; i++) {
      if (base + i * kSweep < whole) packs[i] = load_aligned<Pack>(from.start + base + i * kSweep);
    }
    ARX_UNROLL
    for (int i = 0; i < kDepth; i++) {
      if (base + i * kSweep < whole) put(base + i * kSweep, packs[i]);
    }
  }
  for (int at = whole + first_offset(); at < length; at += kSweep) put(at, from.load(at));
}

// A pack's elements as floats.
template <arx_dtype kType>
struct Floats {
  static constexpr int kCount = kType == ARX_FP32 ? 4 : 8;
  float value[kCount];

  static ARX_DEVICE Floats of(Pack pack) {
    Floats floats;
    ARX_UNROLL
    for (int i = 0; i < kCount; i++) {
      const uint32_t word = pack.word[i * 4 / kCount];
      if constexpr (kType == ARX_FP32) {
        floats.value[i] = float_of(word);
      } else if constexpr (kType == ARX_BF16) {
        floats.value[i] = float_of(i % 2 ? word & 0xffff0000U : word << 16);
      } else {
        floats.value[i] = from_fp16(static_cast<uint16_t>(word >> i % 2 * 16));
      }
    }
    return floats;
  }

  ARX_DEVICE void accumulate(Pack pack) {
    const Floats terms = of(pack);
    ARX_UNROLL
    for (int i = 0; i < kCount; i++) value[i] = add(value[i], terms.value[i]);
  }

  ARX_DEVICE Pack rounded() const {
    Pack pack;
    ARX_UNROLL
    for (int i = 0; i < 4; i++) {
      if constexpr (kType == ARX_FP32) {
        pack.word[i] = value[i] == value[i] ? bits_of(value[i]) : 0x7fffffffU;  // the same bits for any NaN
      } else if constexpr (kType == ARX_BF16) {
        pack.word[i] = to_bf16_pair(value[2 * i], value[2 * i + 1]);
      } else {
        pack.word[i] = to_fp16_pair(value[2 * i], value[2 * i + 1]);
      }
    }
    return pack;
  }
};

}  // namespace arx

#endif
