// A lane's sixteen values of a tile (schedule/coding.h), and how each splits into a head and a tail. The head
// is laid out as bf16 is, so one coder serves all types. The tail is the rest of the mantissa.
#ifndef ARX_FUSED_KERNELS_DEVICE_SHARE_CUH
#define ARX_FUSED_KERNELS_DEVICE_SHARE_CUH

#include "fused_kernels/device/pack.cuh"
#include "fused_kernels/schedule/coding.h"

namespace arx {

// One pack (16 bytes) from each half of the tile, or from each quarter.
template <arx_dtype kType>
struct Share {
  static constexpr int kCount = arx_tile_bytes(kType) / (kLanes * ARX_PACK);
  Pack packs[kCount];

  static ARX_DEVICE int offset(int tile, int lane, int i) {
    return tile * arx_tile_bytes(kType) + (i * kLanes + lane) * ARX_PACK;
  }

  ARX_DEVICE uint32_t &word(int i) { return packs[i / 4].word[i % 4]; }

  // This lane's term of the tile's checksum. The multipliers are odd, so a change in any one word shows.
  ARX_DEVICE uint32_t checksum(int lane) {
    uint32_t sum = 0;
    ARX_UNROLL
    for (int i = 0; i < 4 * kCount; i++) sum = sum * 0x9e3779b1U + word(i);
    return sum * (2 * lane + 1);
  }
};

// source(offset) returns the chunk's pack at that offset.
template <arx_dtype kType, typename Source>
ARX_DEVICE void load_tile(Source source, int tile, Lanes<Share<kType>> &values) {
  each_lane([&](int lane) {
    ARX_UNROLL
    for (int i = 0; i < Share<kType>::kCount; i++)
      values[lane].packs[i] = source(Share<kType>::offset(tile, lane, i));
  });
}

template <arx_dtype kType>
ARX_DEVICE void store_tile(Span to, int tile, Lanes<Share<kType>> &values) {
  each_lane([&](int lane) {
    ARX_UNROLL
    for (int i = 0; i < Share<kType>::kCount; i++)
      to.store(Share<kType>::offset(tile, lane, i), values[lane].packs[i]);
  });
}

struct Heads {
  static constexpr int kWords = 8;
  uint32_t word[kWords];

  ARX_DEVICE uint32_t largest_exponent() const {
    uint32_t largest = 0;
    ARX_UNROLL
    for (int i = 0; i < 2 * kWords; i++) {
      const uint32_t magnitude = word[i / 2] << (i % 2 ? 1 : 17);
      largest = magnitude > largest ? magnitude : largest;
    }
    return largest >> 24;
  }
};

// load and store take the start of the tile's tail.
template <arx_dtype kType>
struct Tail;

// ---- bf16 has no tail ----

template <>
struct Tail<ARX_BF16> {
  static ARX_DEVICE uint32_t any() { return 0; }
  ARX_DEVICE void load(const char * /*from*/, int /*lane*/) {}
  ARX_DEVICE void store(char * /*to*/, int /*lane*/) const {}
};

ARX_DEVICE void split(Share<ARX_BF16> &values, Heads &heads, Tail<ARX_BF16> & /*tail*/) {
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) heads.word[i] = values.word(i);
}

ARX_DEVICE void join(const Heads &heads, const Tail<ARX_BF16> & /*tail*/, Share<ARX_BF16> &values) {
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) values.word(i) = heads.word[i];
}

// ---- fp16: three bits of each value. The even values' 24 bits fill the low half of `word` and the low byte
// of `half`, and the odd values' the high half and the high byte. ----

template <>
struct Tail<ARX_FP16> {
  uint32_t word, half;

  ARX_DEVICE uint32_t any() const { return (word | half) != 0; }

  ARX_DEVICE void load(const char *from, int lane) {
    word = load_aligned<uint32_t>(from + lane * 4);
    half = load_aligned<uint16_t>(from + kLanes * 4 + lane * 2);
  }

  ARX_DEVICE void store(char *to, int lane) const {
    store_small(to + lane * 4, word);
    store_small(to + kLanes * 4 + lane * 2, static_cast<uint16_t>(half));
  }
};

constexpr uint32_t kHalves = 0x00010001;
constexpr uint32_t kSigns = 0x8000 * kHalves;

ARX_DEVICE void split(Share<ARX_FP16> &values, Heads &heads, Tail<ARX_FP16> &tail) {
  uint32_t first = 0, last = 0;  // of five words, and of three
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) {
    heads.word[i] = (values.word(i) & kSigns) | (values.word(i) >> 3 & 0xfff * kHalves);
    (i < 5 ? first : last) |= (values.word(i) & 7 * kHalves) << i % 5 * 3;
  }
  tail = {first | (last & kHalves) << 15, permute(last >> 1 & 0xff * kHalves, 0, 0x4420)};
}

ARX_DEVICE void join(const Heads &heads, const Tail<ARX_FP16> &tail, Share<ARX_FP16> &values) {
  const uint32_t last = permute(tail.half, 0, 0x4140) << 1 | (tail.word >> 15 & kHalves);
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) {
    values.word(i) = (heads.word[i] & kSigns) | (heads.word[i] & 0xfff * kHalves) << 3 |
                     ((i < 5 ? tail.word : last) >> i % 5 * 3 & 7 * kHalves);
  }
}

// ---- fp32: the low half of each value ----

template <>
struct Tail<ARX_FP32> {
  Share<ARX_BF16> halves;

  ARX_DEVICE uint32_t any() {
    uint32_t bits = 0;
    ARX_UNROLL
    for (int i = 0; i < Heads::kWords; i++) bits |= halves.word(i);
    return bits != 0;
  }

  ARX_DEVICE void load(const char *from, int lane) {
    ARX_UNROLL
    for (int i = 0; i < 2; i++)
      halves.packs[i] = load_aligned<Pack>(from + Share<ARX_BF16>::offset(0, lane, i));
  }

  ARX_DEVICE void store(char *to, int lane) const {
    ARX_UNROLL
    for (int i = 0; i < 2; i++) store_aligned(to + Share<ARX_BF16>::offset(0, lane, i), halves.packs[i]);
  }
};

ARX_DEVICE void split(Share<ARX_FP32> &values, Heads &heads, Tail<ARX_FP32> &tail) {
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) {
    heads.word[i] = permute(values.word(2 * i), values.word(2 * i + 1), 0x7632);
    tail.halves.word(i) = permute(values.word(2 * i), values.word(2 * i + 1), 0x5410);
  }
}

ARX_DEVICE void join(const Heads &heads, Tail<ARX_FP32> &tail, Share<ARX_FP32> &values) {
  ARX_UNROLL
  for (int i = 0; i < Heads::kWords; i++) {
    values.word(2 * i) = permute(tail.halves.word(i), heads.word[i], 0x5410);
    values.word(2 * i + 1) = permute(tail.halves.word(i), heads.word[i], 0x7632);
  }
}

}  // namespace arx

#endif
