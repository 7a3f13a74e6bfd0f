// A round (round.cuh) whose chunks are coded, that is, losslessly compressed (schedule/coding.h). It codes as
// it stages and decodes as it sums, so it makes no more passes over memory than an uncoded round.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODED_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODED_CUH

#include "fused_kernels/device/coder.cuh"
#include "fused_kernels/device/moe.cuh"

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

// Whether a round sends its chunks uncoded, going by `sample`. Coding what does not shrink only costs time.
template <arx_dtype kType>
ARX_DEVICE bool goes_raw(const Round &round, Span sample) {
  return !round.launch().always_codes && !would_shrink<kType>(sample);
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
      code_tiles<kType>(slot, length, &listed_units[to], finalized_from<kFp8>(round.launch(), round.offset(to), good));
    } else {
      if (round.launch().xmode & 8 && aligned(from.start)) block_prefetch(from.start, from.bytes / ARX_PACK * ARX_PACK); // XKNOB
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

  // Copies the chunks to the output.
  template <arx_kernel kKernel>
  ARX_DEVICE bool collect() {
    const bool by_tiles = has_one_source();
    for (int tile = warp_index(); tile < tiles(); tile += (by_tiles ? kAtOnce : 1) * kWarps) {
      for (int lowest = 0; lowest < (by_tiles ? 1 : round_.world()); lowest += kAtOnce) {
        const auto piece = [&](int i) { return by_tiles ? of_one_source(tile, i) : Piece{tile, lowest + i}; };
        read(piece, [&](Piece read, Lanes<Share<kType>> &values) {
          if (is_there(read)) store_tile(round_.output<kKernel>(read.rank), read.tile, values);
        });
      }
    }
    return !block_any(!intact_);
  }

  // Adds `own` and the chunks by the sum rule (docs/bits.md), and calls put(tile, values) with the sums. With
  // kFastPairs, `put` is compiled several times more.
  template <bool kFastPairs, typename Put>
  ARX_DEVICE bool sum(Span own, Put put) {
    const auto load_own = [&](int tile) {
      Lanes<Share<kType>> mine;
      load_tile([&](int at) { return own.load(at); }, tile, mine);
      return mine;
    };
    const bool by_tiles = kFastPairs && has_one_source();
    for (int tile = warp_index(); tile < tiles(); tile += (by_tiles ? kAtOnce : 1) * kWarps) {
      Lanes<Share<kType>> mine = load_own(tile);
      if (by_tiles) {  // two terms give the same sum in either order
        read([&](int i) { return of_one_source(tile, i); }, [&](Piece read, Lanes<Share<kType>> &values) {
          if (!is_there(read)) return;
          Sums sums;
          sums.add(mine);
          mine = load_own(read.tile + kWarps);
          sums.add(values);
          sums.finish(round_, values);
          put(read.tile, values);
        });
        continue;
      }
      Sums sums;
      ARX_NO_UNROLL
      for (int lowest = 0; lowest < round_.world(); lowest += kAtOnce) {
        read([&](int i) { return Piece{tile, lowest + i}; }, [&](Piece read, Lanes<Share<kType>> &values) {
          if (read.rank == round_.rank()) values = mine;
          if (read.rank < round_.world()) sums.add(values);
        });
      }
      sums.finish(round_, mine);
      put(tile, mine);
    }
    return !block_any(!intact_);
  }

 private:
  // Reads of host memory are slow, so a warp has this many pieces in flight, which is what its registers hold:
  // the same tile from several ranks or, if there is only one peer to read from, several tiles.
  static constexpr int kAtOnce = kType == ARX_FP32 ? kRanksAtOnce / 2 : kRanksAtOnce;

  struct Piece {
    int tile, rank;
  };

  class Sums {
   public:
    ARX_DEVICE void add(Lanes<Share<kType>> &terms) {
      each_lane([&](int lane) {
        ARX_UNROLL
        for (int i = 0; i < kCount; i++) sums_[lane].of[i].accumulate(terms[lane].packs[i]);
      });
    }

    ARX_DEVICE void finish(const Round &round, Lanes<Share<kType>> &results) {
      each_lane([&](int lane) {
        ARX_UNROLL
        for (int i = 0; i < kCount; i++) results[lane].packs[i] = result_of(round, sums_[lane].of[i]);
      });
    }

   private:
    static constexpr int kCount = Share<kType>::kCount;
    struct OfLane {
      Floats<kType> of[kCount];
    };
    Lanes<OfLane> sums_ = {};
  };

  ARX_DEVICE bool has_one_source() const {
    const uint32_t sources = round_.launch().sources;
    return sources && !(sources & (sources - 1)) && !(round_.launch().xmode & 16);
  }

  ARX_DEVICE Piece of_one_source(int first_tile, int i) const {
    return {first_tile + i * kWarps, lowest_bit(round_.launch().sources)};
  }

  ARX_DEVICE int tiles() const { return (round_.length() + arx_tile_bytes(kType) - 1) / arx_tile_bytes(kType); }
  ARX_DEVICE bool is_there(Piece piece) const { return round_.reads_from(piece.rank) && piece.tile < tiles(); }
  ARX_DEVICE bool is_raw(Piece piece) const { return is_there(piece) && raw_peers_ >> piece.rank & 1; }
  ARX_DEVICE bool is_coded(Piece piece) const { return is_there(piece) && !(raw_peers_ >> piece.rank & 1); }
  ARX_DEVICE CodedChunk<kType> chunk(Piece piece) const {
    return {round_.incoming(exchange_, piece.rank), round_.length()};
  }

  // Reads piece_of(0) to piece_of(kAtOnce - 1), and calls use(piece, values) for each in turn. For a piece that
  // is not there, `values` is only a placeholder.
  template <typename PieceOf, typename Use>
  ARX_DEVICE void read(PieceOf piece_of, Use use) {
    union Fetched {
      Lanes<CodedShare<kType>> coded;
      Lanes<Share<kType>> raw;
    } fetched[kAtOnce] = {};
    ARX_UNROLL
    for (int i = 0; i < kAtOnce; i++) {
      const Piece piece = piece_of(i);
      if (is_coded(piece)) fetch_tile(fetched[i].coded, chunk(piece), piece.tile);
      if (!is_raw(piece)) continue;
      const char *slot = chunk(piece).start;
      load_tile([&](int at) { return at < round_.length() ? load_slot(slot + at) : Pack{}; }, piece.tile, fetched[i].raw);
    }
    ARX_UNROLL
    for (int i = 0; i < kAtOnce; i++) {
      if (is_coded(piece_of(i))) fetch_list(fetched[i].coded, chunk(piece_of(i)));
    }
    ARX_UNROLL
    for (int i = 0; i < kAtOnce; i++) {
      const Piece piece = piece_of(i);
      Lanes<Share<kType>> values = {};
      if (is_raw(piece)) values = fetched[i].raw;
      if (is_coded(piece) && !decode_tile(fetched[i].coded, chunk(piece), values)) {
        round_.report_damage(exchange_, piece.rank);
        intact_ = false;
      }
      use(piece, values);
    }
  }

  const Round &round_;
  arx_exchange exchange_;
  uint32_t raw_peers_ = 0;
  bool intact_ = true;
};

}  // namespace arx

#endif
