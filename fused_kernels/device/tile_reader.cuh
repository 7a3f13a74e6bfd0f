// Reads a warp's tiles of several chunks, coded or raw. Reads of host memory are slow, so it fetches the next
// few into the inbox while it decodes one.
#ifndef ARX_FUSED_KERNELS_DEVICE_TILE_READER_CUH
#define ARX_FUSED_KERNELS_DEVICE_TILE_READER_CUH

#include "fused_kernels/device/coder.cuh"

namespace arx {

// The chunks are numbered, and `chunks` has a bit for each. slot_of(number) gives a chunk's slot, which
// starts a cache line. The reader yields the warp's first tile of every chunk in order, then its second, and
// so on. Whole warps call it.
template <arx_dtype kType, typename SlotOf>
class TileReader {
 public:
  ARX_DEVICE TileReader(uint32_t chunks, uint32_t raw_chunks, int length, SlotOf slot_of)
      : chunks_(chunks), raw_chunks_(raw_chunks), length_(length), slot_of_(slot_of), ahead_(first()) {
    load_entries();
    Place place = ahead_;
    ARX_NO_UNROLL
    for (int i = 0; i < kDepth; i++, place = after(place)) fetch_fixed(place, cell(i));
    ARX_NO_UNROLL
    for (int i = 0; i < kDepth; i++) fetch_rest();
  }

  // Reads the next tile, which is this one of this chunk, and returns whether it is intact.
  ARX_DEVICE bool read(int chunk, int tile, Lanes<Share<kType>> &values) {
    await_groups<kDepth - 1>();
    warp_barrier();
    Cell *own = cell(fetched_);  // the oldest, which is also the next to be filled
    bool intact = true;
    if (raw_chunks_ >> chunk & 1) {
      const int bytes = length_ - tile * arx_tile_bytes(kType);
      load_tile([&](int at) { return at < bytes ? load_aligned<Pack>(own->fixed + at) : Pack{}; }, 0, values);
    } else {
      const TileEntry<kType> entry = {own->entry};
      const CodedChunk<kType> from(slot_of_(chunk), length_);
      intact = from.holds(entry) &&
               decode_tile(entry, own->checksum, own->fixed + in_line(from.mantissas(tile, 0)),
                           own->rest + in_line(from.tail(entry)), values);
    }
    warp_barrier();
    fetch_fixed(ahead_, own);
    fetch_rest();
    return intact;
  }

 private:
  // A tile in the inbox. Each part keeps its place in a cache line. A raw tile fills `fixed` and `rest`.
  struct alignas(ARX_LINE) Cell {
    char fixed[ARX_TILE_FIXED + ARX_LINE / 2], rest[arx_tail_bytes(kType) + ARX_TILE_LIST + ARX_LINE];
    uint32_t entry, checksum;
  };
  static constexpr int kDepth = ARX_INBOX / (ARX_THREADS / kLanes * sizeof(Cell));
  static_assert(kDepth >= 2 && kDepth <= kLanes, "tiles in flight for each warp");

  struct Place {
    int tile;
    uint32_t left;  // the chunks whose tile is yet to come; the lowest is this one
  };

  ARX_DEVICE Place first() const { return {warp_index(), chunks_}; }
  ARX_DEVICE Place after(Place place) const {
    const uint32_t left = place.left & (place.left - 1);
    return left ? Place{place.tile, left} : Place{place.tile + kWarps, chunks_};
  }

  ARX_DEVICE bool exists(Place place) const {
    return place.left && place.tile * arx_tile_bytes(kType) < length_;
  }
  ARX_DEVICE bool is_raw(Place place) const { return raw_chunks_ & place.left & -place.left; }
  ARX_DEVICE CodedChunk<kType> chunk_at(Place place) const {
    return {slot_of_(lowest_bit(place.left)), length_};
  }

  static ARX_DEVICE Cell *cell(unsigned number) {
    return reinterpret_cast<Cell *>(inbox()) + warp_index() * kDepth + number % kDepth;
  }

  static ARX_DEVICE int in_line(const char *at) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(at) % ARX_LINE);
  }

  // Fetches the packs that hold the range, to `line` + in_line(from).
  static ARX_DEVICE void fetch_range(char *line, const char *from, int bytes) {
    const int skew = in_line(from);
    each_lane([&](int lane) {
      ARX_NO_UNROLL
      for (int at = lane * ARX_PACK; bytes && at < skew + bytes; at += kLanes * ARX_PACK) {
        if (at + ARX_PACK > skew) fetch(line + at, from - skew + at);
      }
    });
  }

  // Lane i loads the entry of the tile that comes i places after `ahead_`.
  ARX_DEVICE void load_entries() {
    each_lane([&](int lane) {
      Place place = ahead_;
      ARX_NO_UNROLL
      for (int i = 0; i < lane && exists(place); i++) place = after(place);
      const bool has_one = exists(place) && !is_raw(place);
      entries_[lane] = has_one ? load_slot_word(chunk_at(place).entry(place.tile)) : 0;
      checksums_[lane] = has_one ? load_slot_word(chunk_at(place).entry(place.tile) + 4) : 0;
    });
  }

  // Fetches what can be found without the tile's entry.
  ARX_DEVICE void fetch_fixed(Place place, Cell *to) const {
    if (!exists(place)) return;
    const int start = place.tile * arx_tile_bytes(kType);
    const int raw_bytes = length_ - start < arx_tile_bytes(kType) ? length_ - start : arx_tile_bytes(kType);
    const CodedChunk<kType> chunk = chunk_at(place);
    fetch_range(to->fixed, is_raw(place) ? chunk.start + start : chunk.mantissas(place.tile, 0),
                is_raw(place) ? raw_bytes : ARX_TILE_FIXED);
  }

  // Fetches the tail and list of the tile `ahead_`, and moves on.
  ARX_DEVICE void fetch_rest() {
    if (exists(ahead_)) {
      const int lane = static_cast<int>(fetched_ % kLanes);
      if (fetched_ && !lane) load_entries();
      const TileEntry<kType> entry = {warp_broadcast(entries_, lane)};
      const uint32_t checksum = warp_broadcast(checksums_, lane);
      const CodedChunk<kType> chunk = chunk_at(ahead_);
      Cell *to = cell(fetched_);
      each_lane([&](int writer) {
        if (writer == 0) to->entry = entry.word, to->checksum = checksum;
      });
      if (chunk.holds(entry))  // the entry of a raw tile is 0, and so has no bytes
        fetch_range(to->rest, chunk.tail(entry), static_cast<int>(entry.tail_bytes() + entry.listed()));
      ahead_ = after(ahead_);
    }
    fetched_++;
    end_group();
  }

  uint32_t chunks_, raw_chunks_;
  int length_;
  SlotOf slot_of_;
  Place ahead_;           // the next tile to fetch
  unsigned fetched_ = 0;  // how many places that is after the first
  Lanes<uint32_t> entries_, checksums_;
};

template <arx_dtype kType, typename SlotOf>
ARX_DEVICE TileReader<kType, SlotOf> read_tiles(uint32_t chunks, uint32_t raw_chunks, int length,
                                                SlotOf slot_of) {
  return {chunks, raw_chunks, length, slot_of};
}

}  // namespace arx

#endif
