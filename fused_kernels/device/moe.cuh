// The MoE finalize: the weighted sum of a token's expert rows, eight columns at a time.
#ifndef ARX_FUSED_KERNELS_DEVICE_MOE_CUH
#define ARX_FUSED_KERNELS_DEVICE_MOE_CUH

#include "fused_kernels/device/round.cuh"

namespace arx {

using Row = Floats<ARX_BF16>;

// Loads eight columns of an expert's row, unconverted, as one pack (pack.cuh).
template <bool kFp8, bool kAligned>
ARX_DEVICE Pack load_expert(const arx_moe &moe, uint64_t element) {
  const char *from = static_cast<const char *>(moe.experts) + element * (kFp8 ? 1 : 2);
  if constexpr (!kAligned) {
    return load_bytes(from, kFp8 ? Row::kCount : ARX_PACK);
  } else if constexpr (kFp8) {
    const auto bytes = load_aligned<uint64_t>(from);
    return Pack{{static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32)}};
  } else {
    return load_aligned<Pack>(from);
  }
}

template <bool kFp8>
ARX_DEVICE void add_expert(Row &sum, float weight, Pack pack) {
  Row terms = Row::of(pack);
  if constexpr (kFp8) {
    ARX_UNROLL
    for (int i = 0; i < Row::kCount; i += 2) {
      from_fp8(static_cast<uint16_t>(pack.word[i / 4] >> i % 4 * 8), &terms.value[i]);
    }
  }
  ARX_UNROLL
  for (int i = 0; i < Row::kCount; i++) sum.value[i] = multiply_add(weight, terms.value[i], sum.value[i]);
}

ARX_DEVICE bool is_row(const arx_moe &moe, int32_t pos) {
  return static_cast<uint64_t>(int64_t{pos}) < moe.expert_rows;
}

// Fails the launch, and names the first out-of-range element of moe.pos from index `first` on.
ARX_RARE void report_pos(const arx_launch &launch, uint64_t first) {
  while (is_row(launch.moe, launch.moe.pos[first])) first++;
  raise_fault(launch.dev_comm, ARX_FAULT_POS, first, launch.moe.pos[first]);
}

// Sums eight columns of a token's experts. It loads kDepth positions (row numbers, from moe.pos), then their
// rows, and only then adds, so that the loads overlap. For a position outside moe.expert_rows it returns
// nan_pack(), whose elements are 0xffff. No real result equals that, since a computed NaN is 0x7fff.
template <bool kFp8, bool kAligned>
ARX_DEVICE Pack weigh_experts(const arx_launch &launch, uint64_t token, uint32_t column) {
  constexpr int kDepth = kAligned ? 8 : 1;
  const arx_moe &moe = launch.moe;
  const auto hidden = static_cast<uint32_t>(moe.hidden);
  const auto topk = static_cast<int>(moe.topk);
  const char *shared = static_cast<const char *>(moe.shared) + (token * hidden + column) * 2;
  const Pack start = kAligned ? load_aligned<Pack>(shared) : load_bytes(shared, ARX_PACK);
  Row sum = Row::of(start);
  ARX_NO_UNROLL
  for (int lowest = 0; lowest < topk; lowest += kDepth) {
    const uint64_t first = token * topk + lowest;
    int32_t rows[kDepth];
    bool valid = true;
    ARX_UNROLL
    for (int k = 0; k < kDepth; k++) rows[k] = lowest + k < topk ? moe.pos[first + k] : 0;
    ARX_UNROLL
    for (int k = 0; k < kDepth; k++) valid &= is_row(moe, rows[k]);
    if (!valid) {
      report_pos(launch, first);
      return nan_pack();
    }
    Pack packs[kDepth] = {};
    float weights[kDepth] = {};
    float scales[kDepth] = {};
    ARX_UNROLL
    for (int k = 0; k < kDepth; k++) {
      if (lowest + k >= topk) continue;
      const uint64_t element = uint64_t{static_cast<uint32_t>(rows[k])} * hidden + column;
      packs[k] = load_expert<kFp8, kAligned>(moe, element);
      weights[k] = moe.weights[first + k];
      if constexpr (kFp8) scales[k] = moe.scales[element / 128];
    }
    ARX_UNROLL
    for (int k = 0; k < kDepth; k++) {
      if (lowest + k < topk)
        add_expert<kFp8>(sum, kFp8 ? multiply(weights[k], scales[k]) : weights[k], packs[k]);
    }
  }
  return sum.rounded();
}

template <bool kFp8>
ARX_RARE Pack weigh_misaligned_experts(const arx_launch &launch, uint64_t token, uint32_t column) {
  return weigh_experts<kFp8, false>(launch, token, column);
}

template <bool kFp8>
ARX_DEVICE Pack finalize_pack(const arx_launch &launch, uint64_t token, uint32_t column) {
  if (token >= launch.moe.tokens) return Pack{};
  if (aligned(launch.moe.experts) && aligned(launch.moe.shared)) {
    return weigh_experts<kFp8, true>(launch, token, column);
  }
  return weigh_misaligned_experts<kFp8>(launch, token, column);
}

// Returns a function that computes the pack at a given distance from `offset` in the finalized rows. That
// function clears `good` if an element of moe.pos is out of range.
template <bool kFp8>
ARX_DEVICE auto finalized_from(const arx_launch &launch, uint64_t offset, bool &good) {
  const auto hidden = static_cast<uint32_t>(launch.moe.hidden);
  const uint64_t first_token = offset / 2 / hidden;
  const auto first_column = static_cast<uint32_t>(offset / 2 % hidden);
  return [=, &launch, &good](int at) {
    const uint32_t element = first_column + at / 2;
    const Pack pack = finalize_pack<kFp8>(launch, first_token + element / hidden, element % hidden);
    good &= pack.word[0] != nan_pack().word[0];
    return pack;
  };
}

// Fills `to` from byte `offset` of the finalized rows. Returns false if this thread met a bad moe.pos.
template <bool kFp8>
ARX_DEVICE bool finalize_span(const arx_launch &launch, uint64_t offset, Span to) {
  bool good = true;
  const auto pack = finalized_from<kFp8>(launch, offset, good);
  for (int at = first_offset(); at < to.bytes; at += kSweep) to.store(at, pack(at));
  return good;
}

// The finalize on its own (ARX_KERNEL_MOE_ALONE): writes all rows to `out`, with no exchange between ranks.
template <bool kFp8>
ARX_DEVICE void finalize_alone(const arx_launch &launch) {
  const auto hidden = static_cast<uint32_t>(launch.moe.hidden);
  bool good = true;
  for (uint64_t token = block_index(); token < launch.moe.padded_tokens; token += launch.blocks) {
    for (uint32_t column = thread_index() * Row::kCount; column < hidden;
         column += kMoeThreads * Row::kCount) {
      const Pack pack = finalize_pack<kFp8>(launch, token, column);
      good &= pack.word[0] != nan_pack().word[0];
      span(launch.out, (token * hidden + column) * 2, ARX_PACK).store(0, pack);
    }
  }
  if (!good) hold(launch.dev_comm);
}

}  // namespace arx

#endif
