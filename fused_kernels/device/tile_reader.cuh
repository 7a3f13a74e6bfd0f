// Reads a warp's tiles of several chunks, coded or raw. Reads of host memory are slow, so it fetches the next
// few into the inbox while it decodes one.
#ifndef ARX_FUSED_KERNELS_DEVICE_TILE_READER_CUH
#define ARX_FUSED_KERNELS_DEVICE_TILE_READER_CUH

#include "fused_kernels/device/coder.cuh"

namespace arx {

// The chunks are numbered, and `chunks` has a bit for each. slot_of(number) gives a chunk's slot. The slots
// and `base` start cache lines, and the slots lie within ARX_MAX_PINNED after `base`. The reader yields the
// warp's first tile of every chunk in order, then its second, and so on. Whole warps call it.
//
// Each lane locates one of the next 32 tiles, which saves instructions.
template <arx_dtype kType, typename SlotOf>
class TileReader {
 public:
  ARX_DEVICE TileReader(uint32_t chunks, uint32_t raw_chunks, int length, const char *base, SlotOf slot_of)
      : chunks_(chunks), raw_chunks_(raw_chunks), length_(length), base_(base), slot_of_(slot_of) {
    locate_tiles([&] {
      ARX_NO_UNROLL
      for (int i = 0; i < kDepth; i++) fetch_range<kFixedPacks>(cell_[i].fixed, warp_broadcast(fixed_, i));
    });
    ARX_NO_UNROLL
    for (int i = 0; i < kDepth; i++) fetch_rest();
  }

  // Reads the next tile, and returns whether it is intact.
  ARX_DEVICE bool read(Lanes<Share<kType>> &values) {
    await_groups<kDepth - 1>();
    warp_barrier();
    const Found found = cell_->found;
    const char *fixed = cell_->fixed + found.fixed_at;
    bool intact = found.raw_bytes != kMisplaced;
    if (found.raw_bytes) {
      load_tile([&](int at) { return at < found.raw_bytes ? load_aligned<Pack>(fixed + at) : Pack{}; }, 0,
                values);
    } else {
      intact = decode_tile({found.entry}, found.checksum, fixed, cell_->rest + found.rest_at, values);
    }
    warp_barrier();
    if (fetched_ % kLanes == 0) locate_tiles([] {});
    fetch_range<kFixedPacks>(cell_->fixed, warp_broadcast(fixed_, fetched_ % kLanes));
    fetch_rest();
    return intact;
  }

 private:
  static constexpr int kLinePacks = ARX_LINE / ARX_PACK;
  static constexpr int kFixedPacks = arx_tile_bytes(kType) / ARX_PACK;  // a raw tile is the longest
  static constexpr int kRestBytes = arx_tail_bytes(kType) + ARX_TILE_LIST + ARX_LINE;
  static constexpr int kMisplaced = -1;  // as `raw_bytes`: the tile's entry points outside its chunk

  // What a lane has found out about its tile. `fixed_at` and `rest_at` are places in a cache line.
  struct alignas(ARX_PACK) Found {
    uint32_t entry, checksum;
    int raw_bytes;  // 0 if it is coded
    uint16_t fixed_at, rest_at;
  };

  // A tile in the inbox. Each part keeps its place in a cache line. A raw tile fills `fixed` and `rest`.
  struct alignas(ARX_LINE) Cell {
    char fixed[ARX_TILE_FIXED + ARX_LINE / 2], rest[kRestBytes];
    Found found;
  };
  static constexpr int kDepth = ARX_INBOX / (ARX_THREADS / kLanes * sizeof(Cell));
  static_assert(kDepth >= 2 && kDepth <= kLanes, "tiles in flight for each warp");

  static ARX_DEVICE Cell *first_cell() { return reinterpret_cast<Cell *>(inbox()) + warp_index() * kDepth; }

  // The packs that hold some bytes of a slot, in one word: the number of the first, from `base_`, and above
  // it the end, from the start of the first's cache line.
  static constexpr int kEndAt = 24;
  static_assert(ARX_MAX_PINNED / ARX_PACK <= 1 << kEndAt, "a pack's number fits its bits");
  ARX_DEVICE uint32_t range_of(const char *from, uint32_t bytes) const {
    const auto at = static_cast<uint32_t>(from - base_);
    return bytes ? at / ARX_PACK | (at % ARX_LINE + bytes + ARX_PACK - 1) / ARX_PACK << kEndAt : 0;
  }

  // Fetches a range that ends within kMost packs, so that it keeps its place in a cache line.
  template <int kMost>
  ARX_DEVICE void fetch_range(char *line, uint32_t range) const {
    const uint32_t first = range % kLinePacks, end = range >> kEndAt;
    const char *from = base_ + (range % (1U << kEndAt) - first) * ARX_PACK;
    each_lane([&](int lane) {
      ARX_UNROLL
      for (int i = 0; i < kMost; i += kLanes) {
        const uint32_t pack = i + lane;
        if ((i || pack >= first) && pack < end) fetch(line + pack * ARX_PACK, from + pack * ARX_PACK);
      }
    });
  }

  // Lane i locates the tile that is i places after the last one fetched. Their fixed parts are known first,
  // and meanwhile() may fetch those while the entries are on their way.
  template <typename Meanwhile>
  ARX_DEVICE void locate_tiles(Meanwhile meanwhile) {
    Lanes<const char *> coded_slots;
    each_lane([&](int lane) {
      const unsigned place = fetched_ + lane, count = count_bits(chunks_);
      const int tile = warp_index() + static_cast<int>(place / count) * kWarps;
      const int left = length_ - tile * arx_tile_bytes(kType);
      uint32_t later = chunks_;
      ARX_NO_UNROLL
      for (unsigned i = place % count; i; i--) later &= later - 1;
      const CodedChunk<kType> chunk(slot_of_(lowest_bit(later)), length_);
      Found &found = found_[lane];
      found = {}, fixed_[lane] = 0, coded_slots[lane] = nullptr;
      if (left <= 0) return;
      if (raw_chunks_ >> lowest_bit(later) & 1) {
        found.raw_bytes = left < arx_tile_bytes(kType) ? left : arx_tile_bytes(kType);
        fixed_[lane] = range_of(chunk.start + (length_ - left), found.raw_bytes);
        return;
      }
      found.entry = load_slot_word(chunk.entry(tile));
      found.checksum = load_slot_word(chunk.entry(tile) + 4);
      found.fixed_at = static_cast<uint16_t>(tile * ARX_TILE_FIXED % ARX_LINE);
      fixed_[lane] = range_of(chunk.mantissas(tile, 0), ARX_TILE_FIXED);
      coded_slots[lane] = chunk.start;
    });
    meanwhile();
    each_lane([&](int lane) {
      Found &found = found_[lane];
      const CodedChunk<kType> chunk(coded_slots[lane], length_);
      const TileEntry<kType> entry = {found.entry};
      rest_[lane] = 0;
      if (!chunk.holds(entry)) {
        found.raw_bytes = kMisplaced;
      } else if (chunk.start) {
        found.rest_at = static_cast<uint16_t>((chunk.tail(entry) - base_) % ARX_LINE);
        rest_[lane] = range_of(chunk.tail(entry), entry.tail_bytes() + entry.listed());
      }
    });
  }

  // Fetches the next tile's tail and list, and moves on.
  ARX_DEVICE void fetch_rest() {
    const int owner = static_cast<int>(fetched_++ % kLanes);
    fetch_range<kRestBytes / ARX_PACK>(cell_->rest, warp_broadcast(rest_, owner));
    each_lane([&](int lane) {
      if (lane == owner) cell_->found = found_[lane];
    });
    end_group();
    if (++cell_ == first_cell() + kDepth) cell_ = first_cell();
  }

  uint32_t chunks_, raw_chunks_;
  int length_;
  const char *base_;
  SlotOf slot_of_;
  unsigned fetched_ = 0;
  Cell *cell_ = first_cell();  // the oldest, which is also the next to be filled
  Lanes<Found> found_;
  Lanes<uint32_t> fixed_, rest_;  // ranges
};

template <arx_dtype kType, typename SlotOf>
ARX_DEVICE TileReader<kType, SlotOf> read_tiles(uint32_t chunks, uint32_t raw_chunks, int length,
                                                const char *base, SlotOf slot_of) {
  return {chunks, raw_chunks, length, base, slot_of};
}

}  // namespace arx

#endif
