// What all threads of a CUDA block do together. Like the other kernel headers, this one must be included
// after gpu.cuh or tests/collectives/cpu.h.
#ifndef ARX_FUSED_KERNELS_DEVICE_BLOCK_CUH
#define ARX_FUSED_KERNELS_DEVICE_BLOCK_CUH

#include "fused_kernels/schedule/geometry.h"

namespace arx {

// Returns thread 0's `value` to all threads. The block must pass another barrier before it calls this again.
template <typename T>
ARX_DEVICE T block_broadcast(T value) {
  ARX_BLOCK_SHARED T shared;
  if (thread_index() == 0) shared = value;
  block_barrier();
  return shared;
}

// Splits ARX_THREADS threads into groups ("teams") of `size`. Sums term(team, member, kept) over each team,
// by a butterfly within each warp and then over the warps in order, and calls use(team, member, kept, sum).
// `member` is a thread's index in its team, and `kept` is the thread's own state between the two calls.
template <typename Kept, typename Term, typename Use>
ARX_DEVICE void team_sums(unsigned size, Term term, Use use) {
  constexpr int kTurns = ARX_THREADS / kLanes / kWarps;  // 1 on a GPU; the CPU has fewer warps
  ARX_BLOCK_SHARED float warp_sums[ARX_THREADS / kLanes];
  Lanes<Kept> kept[kTurns] = {};
  Lanes<float> sums[kTurns];
  const auto each_thread = [](auto work) {
    for (int turn = 0; turn < kTurns; turn++) {
      const auto first = static_cast<unsigned>((turn * kWarps + warp_index()) * kLanes);
      each_lane([&](int lane) { work(turn, lane, first + lane); });
    }
  };
  each_thread([&](int turn, int lane, unsigned thread) {
    sums[turn][lane] = term(thread / size, thread % size, kept[turn][lane]);
  });
  for (Lanes<float> &sum : sums) {
    ARX_UNROLL
    for (int step = kLanes / 2; step > 0; step /= 2) {
      Lanes<float> other = warp_shuffle_xor(sum, step);
      each_lane([&](int lane) { sum[lane] = add(sum[lane], other[lane]); });
    }
  }
  block_barrier();  // the last call's readers have finished
  each_thread([&](int turn, int lane, unsigned thread) {
    if (lane == 0) warp_sums[thread / kLanes] = sums[turn][lane];
  });
  block_barrier();
  each_thread([&](int turn, int lane, unsigned thread) {
    const unsigned team = thread / size;
    float total = 0;
    for (unsigned warp = 0; warp < size / kLanes; warp++)
      total = add(total, warp_sums[team * size / kLanes + warp]);
    use(team, thread % size, kept[turn][lane], total);
  });
}

}  // namespace arx

#endif
