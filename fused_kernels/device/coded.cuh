// A round (round.cuh) whose chunks are coded, that is, losslessly compressed (schedule/coding.h). It codes as
// it stages and decodes as it sums, so it makes no more passes over memory than an uncoded round.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODED_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODED_CUH

#include "fused_kernels/device/coder.cuh"
#include "fused_kernels/device/moe.cuh"

namespace arx {

// Clears and returns the lengths of the chunks' tails and lists. Only thread 0 clears and reads the lengths.
// The warps add to them between this function's barrier and the caller's next barrier.
ARX_DEVICE uint32_t *begin_coding() {
  uint32_t *listed_units = coder_memory().listed_units;
  for (int i = 0; thread_index() == 0 && i < ARX_MAX_RANKS; i++) listed_units[i] = 0;
  block_barrier();
  return listed_units;
}

// The coded size of the chunk for `destination`, which had `length` bytes. Only thread 0 calls this.
template <arx_dtype kType>
ARX_DEVICE int coded_length(int destination, int length) {
  const uint64_t listed = uint64_t{coder_memory().listed_units[destination]} * arx_list_unit(kType);
  return static_cast<int>(arx_coded_bytes(kType, length, listed));
}

// Whether a round sends its chunks uncoded, going by `sample`. Coding what does not shrink only costs time.
template <arx_dtype kType>
ARX_DEVICE bool goes_raw(const Round &round, Span sample) {
  return !round.launch().always_codes && !would_shrink<kType>(sample);
}

// Codes this rank's outgoing chunks into their slots. Returns false if an MoE `pos` is out of range.
template <arx_kernel kKernel, arx_dtype kType, bool kFp8>
ARX_DEVICE bool stage_coded(const Round &round, arx_exchange exchange) {
  uint32_t *listed_units = begin_coding();
  const auto length_of = [&](Span from) {
    return kKernel == ARX_KERNEL_REDUCE ? Round::padded(from.bytes) : round.length();
  };
  bool good = true;
  round.each_outgoing<kKernel>(exchange, [&](Span from, char *slot, int peer) {
    if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER) {
      code_tiles<kType>(slot, round.length(), &listed_units[peer],
                        finalized_from<kFp8>(round.launch(), round.offset(peer), good));
    } else {
      if (round.launch().xprefetch & 2 && aligned(from.start)) block_prefetch(from.start, from.bytes / ARX_PACK * ARX_PACK); // XKNOB
      code_tiles<kType>(slot, length_of(from), &listed_units[peer], [&](int at) { return from.load(at); });
    }
  });
  if constexpr (kKernel == ARX_KERNEL_MOE_SCATTER)
    good &= finalize_span<kFp8>(round.launch(), round.offset(round.rank()), round.own<kKernel>());
  if (block_any(!good)) return false;
  if (thread_index() != 0) return true;
  round.each_outgoing<kKernel>(exchange, [&](Span from, char * /*slot*/, int peer) {
    round.announce(exchange, peer, coded_length<kType>(peer, length_of(from)));
  });
  return true;
}

// The peers' chunks of a round that has arrived.
template <arx_dtype kType>
struct Arrivals {
  const Round &round;
  arx_exchange exchange;
  uint32_t raw_peers = 0;

  ARX_DEVICE bool await() {
    if (!round.await(exchange, raw_peers)) return false;
    const unsigned how = round.launch().xprefetch; // XKNOB
    for (int peer = 0; how & 29 && peer < round.world(); peer++) {
      if (!is_coded(peer)) continue;
      const int tiles = chunk(peer).tiles;
      if (how & 1) block_prefetch(chunk(peer).start, Round::padded(tiles * (ARX_TILE_FIXED + 24)));
      if (static_cast<int>(thread_index()) < tiles) warm(chunk(peer).entry(0) + thread_index() * 32, how);
    }
    return true;
  }

  ARX_DEVICE bool is_raw(int peer) const { return round.reads_from(peer) && raw_peers >> peer & 1; }
  ARX_DEVICE bool is_coded(int peer) const { return round.reads_from(peer) && !(raw_peers >> peer & 1); }
  ARX_DEVICE CodedChunk<kType> chunk(int peer) const { return {round.incoming(exchange, peer), round.length()}; }

  // Reads one tile of each chunk, and calls use(rank, values) in rank order. For a rank that this one does not
  // read from, `values` is only a placeholder. Returns whether all tiles were intact.
  template <typename Use>
  ARX_DEVICE bool read_tile(int tile, Use use) const {
    constexpr int kAtOnce = kType == ARX_FP32 ? kRanksAtOnce / 2 : kRanksAtOnce;  // what the registers hold
    union Fetched {
      Lanes<CodedShare<kType>> coded;
      Lanes<Share<kType>> raw;
    };
    bool intact = true;
    ARX_NO_UNROLL
    for (int lowest = 0; lowest < round.world(); lowest += kAtOnce) {
      Fetched fetched[kAtOnce] = {};
      ARX_UNROLL
      for (int r = 0; r < kAtOnce; r++) {
        if (is_coded(lowest + r)) fetch_tile(fetched[r].coded, chunk(lowest + r), tile);
        if (is_coded(lowest + r) && round.launch().xprefetch & 28 && tile + kWarps < chunk(lowest + r).tiles) // XKNOB
          each_lane([&](int lane) { if (lane < 22) warm(chunk(lowest + r).mantissas(tile + kWarps, 2 * lane), round.launch().xprefetch); });
        if (!is_raw(lowest + r)) continue;
        const char *slot = round.incoming(exchange, lowest + r);
        load_tile([&](int at) { return at < round.length() ? load_slot(slot + at) : Pack{}; }, tile,
                  fetched[r].raw);
      }
      ARX_UNROLL
      for (int r = 0; r < kAtOnce; r++) {
        if (is_coded(lowest + r)) fetch_list(fetched[r].coded, chunk(lowest + r));
      }
      ARX_UNROLL
      for (int r = 0; r < kAtOnce; r++) {
        Lanes<Share<kType>> values = {};
        if (is_raw(lowest + r)) values = fetched[r].raw;
        if (is_coded(lowest + r) && !decode_tile(fetched[r].coded, chunk(lowest + r), values)) {
          round.report_damage(exchange, lowest + r);
          intact = false;
        }
        if (lowest + r < round.world()) use(lowest + r, values);
      }
    }
    return intact;
  }

  // Copies the chunks to the output. Like `sum`, it ends with a barrier, and returns whether they were intact.
  template <arx_kernel kKernel>
  ARX_DEVICE bool collect() const {
    bool intact = true;
    for (int tile = warp_index(); tile * arx_tile_bytes(kType) < round.length(); tile += kWarps) {
      intact &= read_tile(tile, [&](int rank, Lanes<Share<kType>> &values) {
        if (round.reads_from(rank)) store_tile(round.output<kKernel>(rank), tile, values);
      });
    }
    return !block_any(!intact);
  }

  // Adds `own` and the chunks by the sum rule (docs/bits.md), and calls put(tile, values) with the sums.
  template <typename Put>
  ARX_DEVICE bool sum(Span own, Put put) const {
    constexpr int kCount = Share<kType>::kCount;
    struct Sums {
      Floats<kType> of[kCount];
    };
    bool intact = true;
    for (int tile = warp_index(); tile * arx_tile_bytes(kType) < round.length(); tile += kWarps) {
      Lanes<Sums> sums = {};
      Lanes<Share<kType>> mine;
      load_tile([&](int at) { return own.load(at); }, tile, mine);
      intact &= read_tile(tile, [&](int rank, Lanes<Share<kType>> &values) {
        if (rank == round.rank()) values = mine;
        each_lane([&](int lane) {
          ARX_UNROLL
          for (int i = 0; i < kCount; i++) sums[lane].of[i].accumulate(values[lane].packs[i]);
        });
      });
      each_lane([&](int lane) {
        ARX_UNROLL
        for (int i = 0; i < kCount; i++) mine[lane].packs[i] = result_of(round, sums[lane].of[i]);
      });
      put(tile, mine);
    }
    return !block_any(!intact);
  }
};

}  // namespace arx

#endif
