// A round (round.cuh) whose chunks are coded, that is, losslessly compressed (schedule/coding.h). It codes as
// it stages and decodes as it sums, so it makes no more passes over memory than an uncoded round.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODED_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODED_CUH

#include "fused_kernels/device/coder.cuh"
#include "fused_kernels/device/moe.cuh"

namespace arx {

// Clears and returns the lengths, in 4-byte words, of the chunks' escape lists, which hold the exponents
// that have no short code. Only thread 0 clears and reads the lengths. The warps add to them between this
// function's barrier and the caller's next barrier.
ARX_DEVICE uint32_t *begin_coding() {
  uint32_t *listed_words = coder_memory().listed_words;
  for (int i = 0; thread_index() == 0 && i < ARX_MAX_RANKS; i++) listed_words[i] = 0;
  block_barrier();
  return listed_words;
}

// Writes into the doorbell the coded size of a chunk that had `length` bytes before coding. A gather has one
// chunk for all ranks, and passes 0 as `destination`.
ARX_DEVICE void announce_coded_length(const Round &round, arx_exchange exchange, int destination,
                                      int length) {
  if (thread_index() != 0) return;
  round.announce(exchange, destination,
                 static_cast<int>(arx_coded_bytes(length, coder_memory().listed_words[destination] * 4)));
}

// Codes this rank's outgoing chunks into their slots. Returns false if an MoE `pos` is out of range.
template <arx_kernel kKernel, bool kFp8>
ARX_DEVICE bool stage_coded(const Round &round) {
  const arx_launch &launch = round.launch();
  uint32_t *listed_words = begin_coding();
  if (!arx_uses(kKernel, ARX_SCATTER)) {
    const Span from = round.part(launch.in, 0);
    code_tiles(round.slot(ARX_GATHER, round.rank()), round.length(), listed_words,
               [&](int at) { return from.load(at); });
    block_barrier();
    announce_coded_length(round, ARX_GATHER, 0, round.length());
    return true;
  }
  const auto length_for = [&](int peer) {
    return kKernel == ARX_KERNEL_REDUCE ? Round::padded(round.rooted_part(peer).bytes) : round.length();
  };
  bool good = true;
  ARX_NO_UNROLL
  for (int peer = 0; peer < round.world(); peer++) {
    if (peer == round.rank()) continue;
    char *slot = round.slot(ARX_SCATTER, arx_outgoing_fifo(round.rank(), peer));
    if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
      code_tiles(slot, round.length(), &listed_words[peer],
                 finalized_from<kFp8>(launch, round.offset(peer), good));
    } else {
      const Span from = kKernel == ARX_KERNEL_REDUCE ? round.rooted_part(peer) : round.part(launch.in, peer);
      code_tiles(slot, length_for(peer), &listed_words[peer], [&](int at) { return from.load(at); });
    }
  }
  if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER)  // this rank's own rows are kept in `out` until the sum
    good &= finalize_span<kFp8>(launch, round.offset(round.rank()), round.part(launch.out, 0));
  if (block_any(!good)) return false;
  ARX_NO_UNROLL
  for (int peer = 0; peer < round.world(); peer++)
    announce_coded_length(round, ARX_SCATTER, peer, length_for(peer));
  return true;
}

// Decodes one tile of each peer's chunk, and calls use(rank, values) in rank order. For this rank, `values`
// is only a placeholder. Returns whether all tiles were intact.
template <typename Use>
ARX_DEVICE bool read_tiles(const Round &round, arx_exchange exchange, int tile, Use use) {
  const auto is_peer = [&](int rank) { return rank < round.world() && rank != round.rank(); };
  const auto chunk = [&](int peer) { return CodedChunk(round.incoming(exchange, peer), round.length()); };
  bool intact = true;
  ARX_NO_UNROLL
  for (int lowest = 0; lowest < round.world(); lowest += kRanksAtOnce) {
    Lanes<CodedShare> coded[kRanksAtOnce] = {};
    ARX_UNROLL
    for (int r = 0; r < kRanksAtOnce; r++) {
      if (is_peer(lowest + r)) fetch_tile(coded[r], chunk(lowest + r), tile);
    }
    ARX_UNROLL
    for (int r = 0; r < kRanksAtOnce; r++) {
      if (is_peer(lowest + r)) fetch_list(coded[r], chunk(lowest + r));
    }
    ARX_UNROLL
    for (int r = 0; r < kRanksAtOnce; r++) {
      Lanes<Share> values = {};
      if (is_peer(lowest + r) && !decode_tile(coded[r], chunk(lowest + r), values)) {
        round.report_damage(exchange, lowest + r);
        intact = false;
      }
      if (lowest + r < round.world()) use(lowest + r, values);
    }
  }
  return intact;
}

ARX_DEVICE void store_tile(Span to, int tile, Lanes<Share> &values) {
  each_lane([&](int lane) {
    ARX_UNROLL
    for (int i = 0; i < 2; i++) to.store(Share::offset(tile, lane, i), values[lane].packs[i]);
  });
}

// Adds `own` and the peers' chunks by the sum rule (docs/bits.md), and calls put(tile, values) with the sums.
// Ends with a barrier, and returns whether the peers' chunks were intact.
template <typename Put>
ARX_DEVICE bool sum_tiles(const Round &round, arx_exchange exchange, Span own, Put put) {
  struct Sums {
    Floats<ARX_BF16> of[2];
  };
  bool intact = true;
  for (int tile = warp_index(); tile * ARX_TILE < round.length(); tile += kWarps) {
    Lanes<Sums> sums = {};
    Lanes<Share> mine;
    each_lane([&](int lane) {
      ARX_UNROLL
      for (int i = 0; i < 2; i++) mine[lane].packs[i] = own.load(Share::offset(tile, lane, i));
    });
    intact &= read_tiles(round, exchange, tile, [&](int rank, Lanes<Share> &values) {
      if (rank == round.rank()) values = mine;
      each_lane([&](int lane) {
        ARX_UNROLL
        for (int i = 0; i < 2; i++) sums[lane].of[i].accumulate(values[lane].packs[i]);
      });
    });
    each_lane([&](int lane) {
      ARX_UNROLL
      for (int i = 0; i < 2; i++) {
        const Floats<ARX_BF16> &sum = sums[lane].of[i];
        mine[lane].packs[i] = round.launch().op == ARX_AVG ? average(sum, round.world()) : sum.rounded();
      }
    });
    put(tile, mine);
  }
  return !block_any(!intact);
}

}  // namespace arx

#endif
