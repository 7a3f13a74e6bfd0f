// The collectives. A CUDA block takes a ticket from an atomic counter, and does the whole round with that
// number (schedule/geometry.h defines rounds). A block waits only for the CPU, or for rounds with earlier
// tickets. So one resident block is enough, whatever else the GPU is running.
#ifndef ARX_FUSED_KERNELS_DEVICE_COLLECTIVES_CUH
#define ARX_FUSED_KERNELS_DEVICE_COLLECTIVES_CUH

#include <array>

#include "fused_kernels/device/coded.cuh"
#include "fused_kernels/device/moe.cuh"
#include "fused_kernels/device/norm.cuh"
#include "fused_kernels/device/round.cuh"

namespace arx {

// ---- Staging: fills this rank's outgoing slots. Returns whether they may be sent. ----

ARX_DEVICE void stage_span(Span from, int length, char *slot) {
  read_span(from, length, [&](int at, Pack pack) { store_aligned(slot + at, pack); });
}

template <arx_kernel kKernel, bool kFp8>
ARX_DEVICE bool stage(const Round &round) {
  const arx_launch &launch = round.launch();
  if (!arx_uses(kKernel, ARX_SCATTER)) {
    if (round.world() > 1)
      stage_span(round.part(launch.in, 0), round.length(), round.slot(ARX_GATHER, round.rank()));
    return true;
  }
  bool good = true;
  ARX_NO_UNROLL
  for (int peer = 0; peer < round.world(); peer++) {
    char *slot = round.slot(ARX_SCATTER, arx_outgoing_fifo(round.rank(), peer));
    // This rank's own rows are kept in `out` until the sum.
    if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
      const Span to = peer == round.rank() ? round.part(launch.out, 0) : Span{slot, round.length()};
      good &= finalize_span<kFp8>(launch, round.offset(peer), to);
    } else if (peer == round.rank()) {
      continue;
    } else if constexpr (kKernel == ARX_KERNEL_REDUCE) {
      const Span from = round.rooted_part<true>(peer);
      stage_span(from, Round::padded(from.bytes), slot);
    } else {
      stage_span(round.part(launch.in, peer), round.length(), slot);
    }
  }
  return kKernel != ARX_KERNEL_MOE_SCATTER || !block_any(!good);
}

// ---- The rest of a round, once its first doorbell has rung. Each returns whether it finished. ----

// Waits for the peers' GATHER chunks, and copies them to the output.
template <bool kCoded>
ARX_DEVICE bool collect(const Round &round) {
  if (!round.await(ARX_GATHER)) return false;
  round.allow_next_kernel();
  if constexpr (kCoded) {
    bool intact = true;
    for (int tile = warp_index(); tile * ARX_TILE < round.length(); tile += kWarps) {
      intact &= read_tiles(round, ARX_GATHER, tile, [&](int rank, Lanes<Share> &values) {
        if (rank != round.rank()) store_tile(round.output(rank), tile, values);
      });
    }
    if (block_any(!intact)) return false;
  } else {
    for (int base = first_offset(); base < round.length(); base += kPacks * kSweep) {
      read_peers(round, ARX_GATHER, base, [&](int rank, int i, Pack pack) {
        if (rank != round.rank()) round.output(rank).store(base + i * kSweep, pack);
      });
    }
  }
  round.release_slot(ARX_GATHER);
  return true;
}

template <bool kCoded>
ARX_DEVICE bool finish_all_gather(const Round &round) {
  const Span from = round.part(round.launch().in, 0);
  const Span to = round.part(round.launch().out, round.rank());
  if (from.start != to.start) read_span(from, from.bytes, [&](int at, Pack pack) { to.store(at, pack); });
  return collect<kCoded>(round);
}

template <arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish_sum(const Round &round, arx_exchange exchange, Span own) {
  const Span out = round.part(round.launch().out, 0);
  if (!round.await(exchange)) return false;
  round.allow_next_kernel();
  if constexpr (kCoded) {
    if (!sum_tiles(round, exchange, own, [&](int tile, Lanes<Share> &sums) { store_tile(out, tile, sums); }))
      return false;
  } else {
    sum_chunks<kType>(round, exchange, own, [&](int at, Pack pack) { out.store(at, pack); });
  }
  round.stamp(ARX_SUMMED);
  round.release_slot(exchange);
  return true;
}

template <arx_dtype kType>
ARX_DEVICE bool finish_two_shot(const Round &round) {
  const bool collects = !round.launch().norm_collects;  // otherwise the norm reads the sum from the slots
  const Span out = round.output(round.rank());
  char *slot = round.slot(ARX_GATHER, round.rank());
  round.prefetch(ARX_SCATTER);
  if (!round.await(ARX_SCATTER)) return false;
  sum_chunks<kType>(round, ARX_SCATTER, round.part(round.launch().in, round.rank()), [&](int at, Pack pack) {
    store_aligned(slot + at, pack);
    if (collects) out.store(at, pack);
  });
  round.ring(ARX_GATHER);
  round.release_slot(ARX_SCATTER);
  return collects ? collect<false>(round) : round.await(ARX_GATHER);
}

ARX_DEVICE bool finish_coded_two_shot(const Round &round) {
  const Span out = round.output(round.rank());
  const CodedChunk chunk(round.slot(ARX_GATHER, round.rank()), round.length());
  uint32_t *listed_words = begin_coding();
  round.prefetch(ARX_SCATTER);
  if (!round.await(ARX_SCATTER)) return false;
  const auto put = [&](int tile, Lanes<Share> &sums) {
    code_tile(sums, chunk, tile, listed_words);
    store_tile(out, tile, sums);
  };
  if (!sum_tiles(round, ARX_SCATTER, round.part(round.launch().in, round.rank()), put)) return false;
  announce_coded_length(round, ARX_GATHER, 0, round.length());
  round.ring(ARX_GATHER, ARX_UNEVEN);
  round.release_slot(ARX_SCATTER);
  return collect<true>(round);
}

template <arx_kernel kKernel, arx_dtype kType, bool kCoded>
ARX_DEVICE bool finish(const Round &round) {
  const arx_launch &launch = round.launch();
  if constexpr (kKernel == ARX_KERNEL_ONE_SHOT) {
    round.prefetch(ARX_GATHER);
    if (launch.norm_collects) return round.await(ARX_GATHER);
    return finish_sum<kType, kCoded>(round, ARX_GATHER, round.part(launch.in, 0));
  } else if constexpr (kKernel == ARX_KERNEL_TWO_SHOT) {
    return kCoded ? finish_coded_two_shot(round) : finish_two_shot<kType>(round);
  } else if constexpr (kKernel == ARX_KERNEL_REDUCE_SCATTER) {
    return finish_sum<kType, kCoded>(round, ARX_SCATTER, round.part(launch.in, round.rank()));
  } else if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
    return finish_sum<kType, kCoded>(round, ARX_SCATTER, round.part(launch.out, 0));
  } else if constexpr (kKernel == ARX_KERNEL_REDUCE) {
    return finish_sum<kType, kCoded>(round, ARX_SCATTER, round.part(launch.in, 0));
  } else {
    static_assert(kKernel == ARX_KERNEL_ALL_GATHER,
                  "every kernel of kernels.def has a case here or in run_block");
    return finish_all_gather<kCoded>(round);
  }
}

// Normalises a batch of rows straight from the slots, once all rounds have arrived. This is used only for
// calls of at most ARX_LAZY_ROUNDS rounds, whose slots have not been released. This rank's own shard of the
// sum is in its own slot.
template <arx_kernel kKernel, arx_dtype kType>
ARX_DEVICE void collect_and_normalise(const arx_launch &launch, uint64_t first_gather, uint64_t batch,
                                      bool failed) {
  const auto shard = static_cast<unsigned>(launch.plan.shard);
  const auto chunk = static_cast<unsigned>(launch.plan.chunk);
  normalise_batch<kType>(launch.norm, batch, failed, [&](uint64_t offset, int /*bytes*/) {
    const unsigned owner = kKernel == ARX_KERNEL_ONE_SHOT ? 0 : static_cast<unsigned>(offset) / shard;
    const unsigned in_shard = static_cast<unsigned>(offset) - owner * shard;
    const Round round(launch, first_gather, 0, in_shard / chunk);
    const auto at = static_cast<int>(in_shard % chunk);
    if (failed) return nan_pack();
    return kKernel == ARX_KERNEL_ONE_SHOT ? sum_pack<kType>(round, ARX_GATHER, round.part(launch.in, 0), at)
                                          : load_slot(round.slot(ARX_GATHER, static_cast<int>(owner)) + at);
  });
}

// ---- A launch ----

// Makes the blocks start a few at a time. If all blocks staged their chunks at once, the wire would stand
// idle until all were done. This is only pacing: it orders no memory.
ARX_DEVICE void stagger_start(arx_counters *counters, uint64_t index) {
  if (index < 2 || index >= ARX_MAX_BLOCKS || thread_index() != 0) return;
  while (peek(&counters->staged) < index / 2 && !peek(&counters->failed)) pause(100);
}

// Does one round, and returns whether it failed. A failed round fills its output with NaN.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8, bool kCoded>
ARX_DEVICE bool run_round(const Round &round, uint64_t index, bool failed) {
  const arx_launch &launch = round.launch();
  if (!failed && (kCoded ? stage_coded<kKernel, kFp8>(round) : stage<kKernel, kFp8>(round))) {
    round.ring(arx_uses(kKernel, ARX_SCATTER) ? ARX_SCATTER : ARX_GATHER,
               kCoded || kKernel == ARX_KERNEL_REDUCE ? ARX_UNEVEN : 0);
    if (launch.blocks > 1 && index < ARX_MAX_BLOCKS && thread_index() == 0)
      increment(&launch.dev_comm.counters->staged);
    if (finish<kKernel, kType, kCoded>(round)) return false;
  }
  const int shards = kKernel == ARX_KERNEL_TWO_SHOT || kKernel == ARX_KERNEL_ALL_GATHER ? round.world() : 1;
  ARX_NO_UNROLL
  for (int shard = 0; shard < shards; shard++) fill_with_nan(round.output(shard));
  return true;
}

// Returns this block's next ticket; `taken` is how many it has had. The counter is acquire-release, so the
// block sees every failure and arrival that the takers of earlier tickets had seen. Those arrivals show that
// the previous chunk in the new round's slot has been sent (ARX_SEND_LAG), so the slot may be refilled.
ARX_DEVICE uint64_t take_ticket(const arx_launch &launch, uint64_t taken) {
  if (taken || launch.blocks > 1) block_barrier();
  if (launch.blocks == 1) return taken;
  return block_broadcast(thread_index() == 0 ? add_in_order(&launch.dev_comm.counters->tickets, 1) : 0);
}

// The norm's batches of rows take the tickets that follow those of the rounds, and wait until all rounds have
// finished. The low half of `finished` counts finished rounds and the high half failed ones, so one load
// tells both. await_rounds returns whether any round failed.
constexpr uint64_t kRoundFailed = uint64_t{1} << 32;

ARX_DEVICE void count_finished_round(const arx_launch &launch, bool failed) {
  if (!launch.norm_batches || launch.blocks == 1) return;
  block_barrier();
  if (thread_index() != 0) return;
  // Pairs with await_rounds.
  add_in_order(&launch.dev_comm.counters->finished, failed ? kRoundFailed + 1 : 1);
}

ARX_DEVICE bool await_rounds(const arx_launch &launch) {
  uint64_t word = 0;
  while (thread_index() == 0 &&
         (word = acquire(&launch.dev_comm.counters->finished)) % kRoundFailed < launch.plan.rounds)
    pause(20);
  return block_any(word >= kRoundFailed);
}

template <arx_kernel kKernel, arx_dtype kType, bool kFp8, bool kCoded>
ARX_DEVICE void run_collective(const arx_launch &launch) {
  arx_counters *counters = launch.dev_comm.counters;
  await_previous_kernel();
  const uint64_t started_at = launch.stamps ? clock_ns() : 0;
  const uint64_t first_gather = peek(&counters->next[ARX_GATHER]);
  const uint64_t first_scatter = peek(&counters->next[ARX_SCATTER]);
  const uint64_t rounds = launch.plan.rounds;
  const uint64_t jobs = rounds + launch.norm_batches;
  uint64_t ticket = 0;
  bool failed = false;
  for (uint64_t taken = 0; (ticket = take_ticket(launch, taken)) < jobs; taken++) {
    if (ticket < rounds) {
      if (launch.blocks > 1) stagger_start(counters, ticket);
      failed = block_any(thread_index() == 0 && peek(&counters->failed) != 0);
      const Round round(launch, first_gather, first_scatter, ticket);
      round.stamp(ARX_STARTED, started_at);
      failed = run_round<kKernel, kType, kFp8, kCoded>(round, ticket, failed);
      count_finished_round(launch, failed);
    } else if constexpr (kKernel == ARX_KERNEL_ONE_SHOT || kKernel == ARX_KERNEL_TWO_SHOT) {
      if (launch.blocks > 1) failed = await_rounds(launch);
      launch_dependents();
      if (!kCoded && launch.norm_collects) {
        collect_and_normalise<kKernel, kType>(launch, first_gather, ticket - rounds, failed);
      } else {
        normalise_out<kType>(launch.norm, ticket - rounds, failed);
      }
    }
  }
  if (failed && thread_index() == 0) hold(launch.dev_comm);
  // Every block ends by taking one ticket beyond the work. The block that takes the last ticket is the only
  // one left, so it resets the counters for the next launch.
  if (thread_index() != 0 || ticket != jobs + launch.blocks - 1) return;
  if (arx_uses(kKernel, ARX_GATHER)) counters->next[ARX_GATHER] = first_gather + rounds;
  if (arx_uses(kKernel, ARX_SCATTER)) counters->next[ARX_SCATTER] = first_scatter + rounds;
  if (launch.blocks > 1) counters->tickets = counters->staged = counters->finished = 0;
}

template <arx_kernel kKernel, arx_dtype kType, bool kFp8, bool kCoded>
ARX_DEVICE void run_block(const arx_launch &launch) {
  if constexpr (kKernel == ARX_KERNEL_MOE_ALONE) {
    finalize_alone<kFp8>(launch);
  } else if constexpr (kKernel == ARX_KERNEL_NORM_ALONE) {
    normalise_alone<kType>(launch);
  } else if constexpr (kKernel == ARX_KERNEL_HOLD) {
    if (thread_index() == 0) hold(launch.dev_comm);
  } else {
    run_collective<kKernel, kType, kFp8, kCoded>(launch);
  }
}

// ---- The instantiations. Entry<kernel, type, fp8, coded>::get() is whatever the platform launches. ----

template <template <arx_kernel, arx_dtype, bool, bool> class Entry, arx_kernel kKernel,
          arx_variants kVariants, bool kCodable>
auto select_variant([[maybe_unused]] arx_dtype dtype, [[maybe_unused]] bool fp8, bool coded) {
  if constexpr (kVariants == ARX_BY_TYPE) {
    if (dtype == ARX_FP16) return Entry<kKernel, ARX_FP16, false, false>::get();
    if (dtype == ARX_FP32) return Entry<kKernel, ARX_FP32, false, false>::get();
  } else if constexpr (kVariants == ARX_BY_EXPERTS) {
    if (fp8 && coded) return Entry<kKernel, ARX_BF16, true, kCodable>::get();
    if (fp8) return Entry<kKernel, ARX_BF16, true, false>::get();
  }
  if (coded) return Entry<kKernel, ARX_BF16, false, kCodable>::get();
  return Entry<kKernel, ARX_BF16, false, false>::get();
}

template <template <arx_kernel, arx_dtype, bool, bool> class Entry>
auto select_kernel(arx_kernel kernel, arx_dtype dtype, bool fp8, bool coded) {
  static constexpr std::array kSelectors = {
#define KERNEL(id, name, exchanges, cut, variants, path) \
  &select_variant<Entry, id, variants, (exchanges) != 0>,
#include "fused_kernels/schedule/kernels.def"
#undef KERNEL
  };
  return kSelectors[kernel](dtype, fp8, coded);
}

}  // namespace arx

#endif
