// Compresses ("codes") and decodes a 1 KiB tile of bf16 values; schedule/coding.h has the format. A warp has
// one tile, and each lane has sixteen of its values. Every function here is called by whole warps.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODER_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODER_CUH

#include "fused_kernels/device/pack.cuh"
#include "fused_kernels/schedule/coding.h"

namespace arx {

// A lane's values: one pack (16 bytes) from each half of the tile.
struct Share {
  Pack packs[2];

  static ARX_DEVICE int offset(int tile, int lane, int i) {
    return tile * ARX_TILE + (i * kLanes + lane) * ARX_PACK;
  }

  // This lane's term of the tile's checksum. The multipliers are odd, so a change in any one word shows.
  ARX_DEVICE uint32_t checksum(int lane) const {
    uint32_t sum = 0;
    ARX_UNROLL
    for (int i = 0; i < 8; i++) sum = sum * 0x9e3779b1U + packs[i / 4].word[i % 4];
    return sum * (2 * lane + 1);
  }

  ARX_DEVICE uint32_t largest_exponent() const {
    uint32_t largest = 0;
    ARX_UNROLL
    for (int i = 0; i < 16; i++) {
      const uint32_t magnitude = packs[i / 8].word[i / 2 % 4] << (i % 2 ? 1 : 17);
      largest = magnitude > largest ? magnitude : largest;
    }
    return largest >> 24;
  }
};

struct TileEntry {
  uint32_t word;

  static ARX_DEVICE TileEntry of(uint32_t lowest, uint32_t listed, uint32_t start) {
    return {lowest | listed << 8 | start << 17};
  }

  ARX_DEVICE uint32_t lowest() const { return word & 0xff; }        // the window's first exponent
  ARX_DEVICE uint32_t listed() const { return word >> 8 & 0x1ff; }  // exponents in the tile's list
  ARX_DEVICE uint32_t start() const { return word >> 17; }          // where the tile's list begins, in words
  ARX_DEVICE uint32_t words() const { return (listed() + 3) / 4; }
  ARX_DEVICE bool raw() const { return listed() == ARX_TILE_LIST; }
};

static_assert(ARX_MAX_CHUNK / ARX_TILE * ARX_TILE_LIST / 4 < 1 << 15, "TileEntry::start");

struct CodedChunk {
  ARX_DEVICE CodedChunk(const char *slot, int length)
      : start(const_cast<char *>(slot)), tiles((length + ARX_TILE - 1) / ARX_TILE) {}

  ARX_DEVICE char *mantissas(int tile, int lane) const { return start + tile * ARX_TILE_FIXED + lane * 16; }
  ARX_DEVICE char *codes(int tile, int lane) const { return mantissas(tile, kLanes) + lane * 4; }
  ARX_DEVICE char *more_codes(int tile, int lane) const { return codes(tile, kLanes) + lane * 2; }
  ARX_DEVICE char *entry(int tile) const { return mantissas(tiles, 0) + tile * ARX_TILE_ENTRY; }
  ARX_DEVICE char *list(uint32_t word) const { return entry(tiles) + word * 4; }

  // Whether the entry's list lies within the largest size that this chunk can have.
  ARX_DEVICE bool holds(TileEntry entry) const {
    return entry.listed() <= ARX_TILE_LIST &&
           entry.start() + entry.words() <= static_cast<uint32_t>(tiles) * (ARX_TILE_LIST / 4);
  }

  char *start;
  int tiles;
};

// ---- Arithmetic on four bytes in one word, a byte for each value ----

constexpr uint32_t kOnes = 0x01010101;
constexpr uint32_t kTops = 0x80 * kOnes;
constexpr uint32_t kEscape = 7;  // the code of an exponent that is outside the window, and so in the list
constexpr int kQuads = 4;        // a quad is four values; a lane has four quads

ARX_DEVICE uint32_t add_bytes(uint32_t a, uint32_t b) {
  return ((a & ~kTops) + (b & ~kTops)) ^ ((a ^ b) & kTops);
}

// Each byte of `positions` is an exponent's place in the window. Returns 1 in each byte that is outside it.
ARX_DEVICE uint32_t escapes_of(uint32_t positions) {
  return (((positions & ~kTops) + (0x80 - kEscape) * kOnes) | positions) >> 7 & kOnes;
}

// In a raw tile, each lane puts the last ten of its sixteen exponents into the list.
ARX_DEVICE uint32_t raw_escapes(int quad) { return quad == 0 ? 0 : quad == 1 ? kOnes << 16 : kOnes; }

struct Exponents {
  uint32_t bytes[kQuads], escapes[kQuads];  // a lane's exponents, and a 1 for each that is in the list

  ARX_DEVICE uint32_t count() const {
    return (escapes[0] + escapes[1] + escapes[2] + escapes[3]) * kOnes >> 24;
  }

  // Calls visit(word, shift) for each escaped exponent, in order.
  template <typename Visit>
  ARX_DEVICE void each_escape(Visit visit) {
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      for (uint32_t left = escapes[quad]; left; left &= left - 1) visit(bytes[quad], lowest_bit(left));
    }
  }
};

// ---- What a CUDA block's threads share ----

struct CoderMemory {
  // Each warp's escape list has room for a whole tile, since a damaged tile may escape every value.
  uint32_t lists[kWarps][kLanes * kQuads];
  uint32_t listed_words[ARX_MAX_RANKS];  // the total length of the lists of each chunk being coded
};

ARX_DEVICE CoderMemory &coder_memory() {
  ARX_BLOCK_SHARED CoderMemory memory;
  return memory;
}

// ---- Coding ----

// Codes one tile into `chunk`, and adds the length of its list to `*listed_words`, the chunk's total so far.
ARX_DEVICE void code_tile(Lanes<Share> &values, CodedChunk chunk, int tile, uint32_t *listed_words) {
  // Place the window by the mean of the lanes' largest exponents, which outliers and zeros hardly move.
  // The window's last exponent is that mean plus 3/4, rounded down.
  const uint32_t tops = warp_sum([&](int lane) { return values[lane].largest_exponent(); });
  const uint32_t lowest = ((tops + 24) / kLanes - (kEscape - 1)) & 0xff;
  Lanes<Exponents> exponents;
  Lanes<Pack> codes;
  each_lane([&](int lane) {
    Pack mantissas;
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t *pair = &values[lane].packs[quad / 2].word[quad % 2 * 2];
      const uint32_t high = permute(pair[0], pair[1], 0x7531), low = permute(pair[0], pair[1], 0x6420);
      const uint32_t bytes = (high << 1 & ~kOnes) | (low >> 7 & kOnes);
      const uint32_t positions = add_bytes(bytes, (-lowest & 0xff) * kOnes);
      mantissas.word[quad] = (high & kTops) | (low & ~kTops);
      exponents[lane].bytes[quad] = bytes;
      exponents[lane].escapes[quad] = escapes_of(positions);
      codes[lane].word[quad] = (positions | escapes_of(positions) * kEscape) & kEscape * kOnes;
    }
    store_aligned(chunk.mantissas(tile, lane), mantissas);
  });
  const uint32_t escaped = warp_sum([&](int lane) { return exponents[lane].count(); });
  const bool raw = escaped >= ARX_TILE_LIST;
  each_lane([&](int lane) {
    const uint32_t *quads = codes[lane].word;
    // Sixteen 3-bit codes fill `word` and 16 bits of `more`. Quad 3's codes are split over the spare bits.
    const uint32_t nibbles = quads[2] | (quads[3] & 4 * kOnes) << 1;
    uint32_t word = quads[0] | quads[1] << 3 | (quads[3] & 3 * kOnes) << 6, more = nibbles | nibbles >> 12;
    if (raw) {
      word = exponents[lane].bytes[0], more = exponents[lane].bytes[1];
      ARX_UNROLL
      for (int quad = 0; quad < kQuads; quad++) exponents[lane].escapes[quad] = raw_escapes(quad);
    }
    store_small(chunk.codes(tile, lane), word);
    store_small(chunk.more_codes(tile, lane), static_cast<uint16_t>(more));
  });

  const uint32_t listed = raw ? uint32_t{ARX_TILE_LIST} : escaped;
  const TileEntry entry = TileEntry::of(lowest, listed, warp_reserve(listed_words, (listed + 3) / 4));
  const uint32_t checksum = entry.word + warp_sum([&](int lane) { return values[lane].checksum(lane); });
  uint32_t *list = coder_memory().lists[warp_index()];
  Lanes<uint32_t> next = warp_sums_before([&](int lane) { return exponents[lane].count(); });
  each_lane([&](int lane) {
    exponents[lane].each_escape([&](uint32_t word, int shift) {
      reinterpret_cast<uint8_t *>(list)[next[lane]++] = static_cast<uint8_t>(word >> shift);
    });
  });
  warp_barrier();
  each_lane([&](int lane) {
    for (uint32_t i = lane; i < entry.words(); i += kLanes)
      store_small(chunk.list(entry.start() + i), list[i]);
    if (lane < 2) store_small(chunk.entry(tile) + lane * 4, lane ? checksum : entry.word);
  });
  warp_barrier();
}

// Codes this warp's tiles of a chunk into `slot`. source(offset) returns the chunk's pack at that offset.
template <typename Source>
ARX_DEVICE void code_tiles(char *slot, int length, uint32_t *listed_words, Source source) {
  const CodedChunk chunk(slot, length);
  for (int tile = warp_index(); tile < chunk.tiles; tile += kWarps) {
    Lanes<Share> values;
    each_lane([&](int lane) {
      ARX_UNROLL
      for (int i = 0; i < 2; i++) {
        const int at = Share::offset(tile, lane, i);
        values[lane].packs[i] = at < length ? source(at) : Pack{};
      }
    });
    code_tile(values, chunk, tile, listed_words);
  }
}

// ---- Decoding: three steps, so that the slow reads of several tiles can be in flight together ----

struct CodedShare {
  Pack mantissas;
  uint32_t codes, more_codes, checksum, list_word;
  TileEntry entry;  // `entry` and `checksum` are the same in every lane
};

ARX_DEVICE void fetch_tile(Lanes<CodedShare> &coded, CodedChunk chunk, int tile) {
  each_lane([&](int lane) {
    coded[lane].entry = {load_slot_word(chunk.entry(tile))};
    coded[lane].checksum = load_slot_word(chunk.entry(tile) + 4);
    coded[lane].mantissas = load_slot(chunk.mantissas(tile, lane));
    coded[lane].codes = load_slot_word(chunk.codes(tile, lane));
    coded[lane].more_codes = load_slot_half(chunk.more_codes(tile, lane));
  });
}

// Fetches one word of the list for each lane, which is usually all of it. decode_tile fetches the rest.
ARX_DEVICE void fetch_list(Lanes<CodedShare> &coded, CodedChunk chunk) {
  each_lane([&](int lane) {
    const TileEntry entry = coded[lane].entry;
    const bool has_one = chunk.holds(entry) && static_cast<uint32_t>(lane) < entry.words();
    coded[lane].list_word = has_one ? load_slot_word(chunk.list(entry.start() + lane)) : 0;
  });
}

// Decodes a fetched tile into `values`, and returns whether it is intact. If not, `values` is garbage.
ARX_DEVICE bool decode_tile(Lanes<CodedShare> &coded, CodedChunk chunk, Lanes<Share> &values) {
  const TileEntry entry = coded[0].entry;
  uint32_t *list = coder_memory().lists[warp_index()];
  Lanes<Exponents> exponents;
  each_lane([&](int lane) {
    list[lane] = coded[lane].list_word;
    for (uint32_t i = lane + kLanes; chunk.holds(entry) && i < entry.words(); i += kLanes)
      list[i] = load_slot_word(chunk.list(entry.start() + i));
    const uint32_t word = coded[lane].codes, more = coded[lane].more_codes, nibbles = more | more << 12;
    const uint32_t quads[kQuads] = {word, word >> 3, nibbles,
                                    (word >> 6 & 3 * kOnes) | (nibbles >> 1 & 4 * kOnes)};
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t positions = quads[quad] & kEscape * kOnes;
      const uint32_t escapes = entry.raw() ? raw_escapes(quad) : escapes_of(positions);
      const uint32_t bytes =
          entry.raw() ? (quad ? more : word) : add_bytes(positions, entry.lowest() * kOnes);
      exponents[lane].escapes[quad] = escapes;
      exponents[lane].bytes[quad] = bytes & ~(escapes * 0xff);
    }
  });
  Lanes<uint32_t> next = warp_sums_before([&](int lane) { return exponents[lane].count(); });
  const uint32_t escaped = warp_sum([&](int lane) { return exponents[lane].count(); });
  warp_barrier();
  each_lane([&](int lane) {
    exponents[lane].each_escape([&](uint32_t &word, int shift) {
      word |= uint32_t{reinterpret_cast<const uint8_t *>(list)[next[lane]++]} << shift;
    });
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t bytes = exponents[lane].bytes[quad], mantissas = coded[lane].mantissas.word[quad];
      const uint32_t high = (mantissas & kTops) | (bytes >> 1 & ~kTops);
      const uint32_t low = (bytes << 7 & kTops) | (mantissas & ~kTops);
      uint32_t *pair = &values[lane].packs[quad / 2].word[quad % 2 * 2];
      pair[0] = permute(low, high, 0x5140);
      pair[1] = permute(low, high, 0x7362);
    }
  });
  warp_barrier();
  const uint32_t checksum = entry.word + warp_sum([&](int lane) { return values[lane].checksum(lane); });
  return chunk.holds(entry) && escaped == entry.listed() && checksum == coded[0].checksum;
}

}  // namespace arx

#endif
