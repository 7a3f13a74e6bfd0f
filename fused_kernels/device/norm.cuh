// Residual add and RMSNorm, over all-reduced rows.
#ifndef ARX_FUSED_KERNELS_DEVICE_NORM_CUH
#define ARX_FUSED_KERNELS_DEVICE_NORM_CUH

#include "fused_kernels/device/block.cuh"
#include "fused_kernels/device/pack.cuh"

namespace arx {

// A thread's first pack (16 bytes) of a row stays in registers between the norm's two passes. In most rows
// the thread has no other pack.
struct FirstPack {
  Pack added, weight;
};

// Normalises a batch: the rows that a CUDA block takes at once, one for each team of threads (block.cuh).
// Thread m of a team has the packs m, m + team_size, ... of its row, in both passes. norm.out holds the
// all-reduce's result at first.
template <arx_dtype kType>
ARX_DEVICE void normalise_batch(const arx_norm &norm, uint64_t batch, bool failed) {
  using Values = Floats<kType>;
  const uint64_t row_bytes = norm.hidden * arx_element_bytes(kType);
  const unsigned team_size = arx_norm_team_size(row_bytes);
  const auto each_pack = [&](unsigned team, unsigned member, auto visit) {
    const uint64_t row = batch * (ARX_THREADS / team_size) + team;
    if (row >= norm.rows) return;
    for (uint64_t at = uint64_t{member} * ARX_PACK; at < row_bytes; at += uint64_t{team_size} * ARX_PACK) {
      visit(row * row_bytes + at, at, static_cast<int>(arx_min(ARX_PACK, row_bytes - at)));
    }
  };
  const auto is_first = [&](uint64_t in_row) { return in_row < uint64_t{team_size} * ARX_PACK; };
  const auto add_residual = [&](unsigned team, unsigned member, FirstPack &first) {
    float squares = 0;
    each_pack(team, member, [&](uint64_t offset, uint64_t in_row, int bytes) {
      if (is_first(in_row)) first.weight = span(norm.weight, in_row, bytes).load(0);
      const Pack residual = span(norm.residual, offset, bytes).load(0);
      Values sum = Values::of(span(norm.out, offset, bytes).load(0));
      sum.accumulate(residual);
      const Pack rounded = failed ? nan_pack() : sum.rounded();
      span(norm.residual_out, offset, bytes).store(0, rounded);
      if (is_first(in_row)) first.added = rounded;
      const Values values = Values::of(rounded);
      ARX_UNROLL
      for (const float value : values.value) squares = multiply_add(value, value, squares);
    });
    return squares;
  };
  const auto scale = [&](unsigned team, unsigned member, const FirstPack &first, float squares) {
    const float root = square_root(add(divide(squares, static_cast<float>(norm.hidden)), norm.epsilon));
    each_pack(team, member, [&](uint64_t offset, uint64_t in_row, int bytes) {
      FirstPack packs = first;
      if (!is_first(in_row)) {
        packs = {span(norm.residual_out, offset, bytes).load(0), span(norm.weight, in_row, bytes).load(0)};
      }
      const Values weights = Values::of(packs.weight);
      Values values = Values::of(packs.added);
      ARX_UNROLL
      for (int i = 0; i < Values::kCount; i++) {
        values.value[i] = multiply(divide(values.value[i], root), weights.value[i]);
      }
      span(norm.out, offset, bytes).store(0, failed ? nan_pack() : values.rounded());
    });
  };
  team_sums<FirstPack>(team_size, add_residual, scale);
}

template <arx_dtype kType>
ARX_DEVICE void normalise(const arx_launch &launch) {
  await_previous_kernel();
  launch_dependents();
  const bool failed = peek(&launch.dev_comm.counters->failed) != 0;  // only earlier kernels can have set it
  for (uint64_t batch = block_index(); batch < launch.norm_batches; batch += launch.blocks)
    normalise_batch<kType>(launch.norm, batch, failed);
}

}  // namespace arx

#endif
