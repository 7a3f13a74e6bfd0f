// A round (round.cuh) whose chunks are coded, that is, losslessly compressed (schedule/coding.h). It codes as
// it stages and decodes as it sums, so it makes no more passes over memory than an uncoded round.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODED_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODED_CUH

#include "fused_kernels/device/moe.cuh"
#include "fused_kernels/device/tile_reader.cuh"

namespace arx {

// Clears and returns the lengths of the chunks' tails and lists.
// The warps add to them between this function's barrier and the caller's next barrier.
ARX_DEVICE uint32_t *begin_coding() {
  uint32_t *listed_units = coder_memory().listed_units;
  for (int i = 0; thread_index() == 0 && i < ARX_MAX_RANKS; i++) listed_units[i] = 0;
  block_barrier();
  return listed_units;
}

// The coded size of the chunk for `destination`, which had `length` bytes.
template <arx_dtype kType>
ARX_DEVICE int coded_length(int destination, int length) {
  const uint64_t listed = uint64_t{coder_memory().listed_units[destination]} * arx_list_unit(kType);
  return static_cast<int>(arx_coded_bytes(kType, length, listed));
}

// After a raw round's doorbell, tries whether its data would have shrunk. One warp does that, during the
// wait.
template <arx_kernel kKernel, arx_dtype kType>
ARX_DEVICE void try_coding(const Round &round, arx_exchange exchange) {
  Span longest = {};
  round.each_outgoing<kKernel>(exchange, [&](Span from, int /*to*/) {
    if (from.bytes > longest.bytes) longest = from;
  });
  if (warp_index() != kWarps - 1 || !longest.bytes) return;
  if (would_shrink<kType>(longest)) poke(&round.launch().dev_comm.counters->noisy, 0);
}

// Codes this rank's outgoing chunks into their slots. Returns false if an MoE `pos` is out of range.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8>
ARX_DEVICE bool stage_coded(const Round &round, arx_exchange exchange) {
  uint32_t *listed_units = begin_coding();
  bool good = true;
  round.each_outgoing<kKernel>(exchange, [&](Span from, int to) {
    char *slot = round.outgoing(exchange, to);
    const int length = round.length_for<kKernel>(exchange, to);
    if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
      code_tiles<kType>(slot, length, &listed_units[to],
                        finalized_from<kFp8>(round.launch(), round.offset(to), good));
    } else {
      code_tiles<kType>(slot, length, &listed_units[to], [&](int at) { return from.load(at); });
    }
  });
  if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER)
    good &= finalize_span<kFp8>(round.launch(), round.offset(round.rank()), round.own<kKernel>());
  return !block_any(!good);
}

// The peers' chunks of a coded round. `collect` and `sum` end with a barrier, and return whether the chunks
// were intact.
template <arx_dtype kType>
class Arrivals {
 public:
  ARX_DEVICE Arrivals(const Round &round, arx_exchange exchange) : round_(round), exchange_(exchange) {}

  ARX_DEVICE bool await() { return round_.await_coded(exchange_, raw_peers_); }

  // If so, the chunks can be read like those of an uncoded round, which is faster.
  ARX_DEVICE bool are_all_raw() const { return !(round_.launch().sources & ~raw_peers_); }

  // Copies the chunks to the output.
  template <arx_kernel kKernel>
  ARX_DEVICE bool collect() {
    auto reader = start_reading();
    for (int tile = warp_index(); tile * arx_tile_bytes(kType) < round_.length(); tile += kWarps) {
      ARX_NO_UNROLL
      for (uint32_t left = round_.launch().sources; left; left &= left - 1) {
        Lanes<Share<kType>> values;
        read(reader, lowest_bit(left), values);
        store_tile(round_.output<kKernel>(lowest_bit(left)), tile, values);
      }
    }
    return !block_any(!intact_);
  }

  // Adds `own` and the chunks by the sum rule (docs/bits.md), and calls put(tile, values) with the sums.
  template <typename Put>
  ARX_DEVICE bool sum(Span own, Put put) {
    constexpr int kCount = Share<kType>::kCount;
    struct Sums {
      Floats<kType> of[kCount];
    };
    const auto load_own = [&](int at) { return own.load(at); };
    Lanes<Share<kType>> mine;
    load_tile(load_own, warp_index(), mine);
    auto reader = start_reading();
    for (int tile = warp_index(); tile * arx_tile_bytes(kType) < round_.length(); tile += kWarps) {
      Lanes<Sums> sums = {};
      Lanes<Share<kType>> values;
      ARX_NO_UNROLL
      for (int rank = 0; rank < round_.world(); rank++) {
        if (rank == round_.rank()) {
          values = mine;
          load_tile(load_own, tile + kWarps, mine);
        } else {
          read(reader, rank, values);
        }
        each_lane([&](int lane) {
          ARX_UNROLL
          for (int i = 0; i < kCount; i++) sums[lane].of[i].accumulate(values[lane].packs[i]);
        });
      }
      each_lane([&](int lane) {
        ARX_UNROLL
        for (int i = 0; i < kCount; i++) values[lane].packs[i] = result_of(round_, sums[lane].of[i]);
      });
      put(tile, values);
    }
    return !block_any(!intact_);
  }

 private:
  ARX_DEVICE auto start_reading() const {
    return read_tiles<kType>(round_.launch().sources, raw_peers_, round_.length(),
                             round_.launch().dev_comm.fifos[exchange_],
                             [this](int peer) { return round_.incoming(exchange_, peer); });
  }

  template <typename Reader>
  ARX_DEVICE void read(Reader &reader, int peer, Lanes<Share<kType>> &values) {
    if (reader.read(values)) return;
    round_.report_damage(exchange_, peer);
    intact_ = false;
  }

  const Round &round_;
  arx_exchange exchange_;
  uint32_t raw_peers_ = 0;
  bool intact_ = true;
};

}  // namespace arx

#endif
