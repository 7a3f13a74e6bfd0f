// Compresses ("codes") and decodes a tile of 512 values; schedule/coding.h has the format. A warp has one
// tile, and each lane has sixteen of its values. Every function here is called by whole warps.
#ifndef ARX_FUSED_KERNELS_DEVICE_CODER_CUH
#define ARX_FUSED_KERNELS_DEVICE_CODER_CUH

#include "fused_kernels/device/share.cuh"

namespace arx {

template <arx_dtype kType>
struct TileEntry {
  static constexpr uint32_t kHasTail = kType == ARX_BF16 ? 0 : 1U << 31;
  static constexpr uint32_t kUnit = arx_list_unit(kType);
  uint32_t word;

  static ARX_DEVICE TileEntry of(uint32_t lowest, uint32_t listed, bool has_tail) {
    return {lowest | listed << 8 | (has_tail ? kHasTail : 0)};
  }

  ARX_DEVICE TileEntry placed_at(uint32_t units) const { return {word | units << 17}; }

  ARX_DEVICE uint32_t lowest() const { return word & 0xff; }        // the window's first exponent
  ARX_DEVICE uint32_t listed() const { return word >> 8 & 0x1ff; }  // exponents in the tile's list
  ARX_DEVICE uint32_t words() const { return (listed() + 3) / 4; }
  ARX_DEVICE bool whole() const { return listed() == ARX_TILE_LIST; }  // the exponents have no codes
  ARX_DEVICE uint32_t tail_bytes() const { return word & kHasTail ? arx_tail_bytes(kType) : 0; }

  // Where the tile's tail and list begin, in bytes, and how many units they take.
  ARX_DEVICE uint32_t start() const { return ((word & ~kHasTail) >> 17) * kUnit; }
  ARX_DEVICE uint32_t units() const { return (tail_bytes() + listed() + kUnit - 1) / kUnit; }

  static_assert(ARX_MAX_CHUNK / arx_tile_bytes(kType) * (arx_tail_bytes(kType) + ARX_TILE_LIST) / kUnit <=
                    (kHasTail ? 1 << 14 : 1 << 15),
                "start() fits its bits");
};

template <arx_dtype kType>
struct CodedChunk {
  ARX_DEVICE CodedChunk(const char *slot, int length)
      : start(const_cast<char *>(slot)),
        tiles((length + arx_tile_bytes(kType) - 1) / arx_tile_bytes(kType)) {}

  ARX_DEVICE char *mantissas(int tile, int lane) const { return start + tile * ARX_TILE_FIXED + lane * 16; }
  ARX_DEVICE char *codes(int tile, int lane) const { return mantissas(tile, kLanes) + lane * 4; }
  ARX_DEVICE char *more_codes(int tile, int lane) const { return codes(tile, kLanes) + lane * 2; }
  ARX_DEVICE char *entry(int tile) const { return mantissas(tiles, 0) + tile * ARX_TILE_ENTRY; }
  ARX_DEVICE char *tail(TileEntry<kType> of) const { return entry(tiles + tiles % 2) + of.start(); }
  ARX_DEVICE char *list(TileEntry<kType> of, uint32_t word) const {
    return tail(of) + of.tail_bytes() + word * 4;
  }

  // Whether the entry's tail and list lie within the largest size that this chunk can have.
  ARX_DEVICE bool holds(TileEntry<kType> entry) const {
    return entry.listed() <= ARX_TILE_LIST &&
           entry.start() + entry.tail_bytes() + entry.listed() <=
               static_cast<uint32_t>(tiles * (arx_tail_bytes(kType) + ARX_TILE_LIST));
  }

  char *start;
  int tiles;
};

// ---- Arithmetic on four bytes in one word, a byte for each value ----

constexpr uint32_t kOnes = 0x01010101;
constexpr uint32_t kTops = 0x80 * kOnes;
constexpr uint32_t kEscape = 7;  // the code of an exponent that is outside the window, and so in the list
constexpr int kQuads = 4;        // a quad is four values; a lane has four quads

// The top bit of each byte of `tops`, and the other bits of `rest`. Written so, it is one instruction.
ARX_DEVICE uint32_t merge_bytes(uint32_t tops, uint32_t rest) { return rest ^ ((tops ^ rest) & kTops); }

ARX_DEVICE uint32_t add_bytes(uint32_t a, uint32_t b) {
  return ((a & ~kTops) + (b & ~kTops)) ^ ((a ^ b) & kTops);
}

// Each byte of `positions` is an exponent's place in the window. Returns 1 in each byte that is outside it.
ARX_DEVICE uint32_t escapes_of(uint32_t positions) {
  return (((positions & ~kTops) + (0x80 - kEscape) * kOnes) | positions) >> 7 & kOnes;
}

// Where the exponents are whole, each lane puts the last ten of its sixteen exponents into the list.
ARX_DEVICE uint32_t whole_escapes(int quad) { return quad == 0 ? 0 : quad == 1 ? kOnes << 16 : kOnes; }

struct Exponents {
  uint32_t bytes[kQuads], escapes[kQuads];  // a lane's exponents, and a 1 for each that is in the list

  ARX_DEVICE uint32_t count() const {
    return dot_bytes(escapes[0] + escapes[1] + escapes[2] + escapes[3], kOnes);
  }

  // Calls visit(word, one) for each escaped exponent, in order. `one` has a 1 in that exponent's byte.
  template <typename Visit>
  ARX_DEVICE void each_escape(Visit visit) {
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      for (uint32_t left = escapes[quad]; left; left &= left - 1) visit(bytes[quad], left & -left);
    }
  }
};

// ---- What a CUDA block's threads share ----

struct CoderMemory {
  uint32_t lists[kWarps][ARX_TILE_LIST / 4];  // where each warp collects a tile's list
  uint32_t listed_units[ARX_MAX_RANKS];       // the length of the tails and lists of each chunk being coded
};

ARX_DEVICE CoderMemory &coder_memory() {
  ARX_BLOCK_SHARED CoderMemory memory;
  return memory;
}

// ---- Coding ----

// A tile, taken apart. Its entry has no place yet.
template <arx_dtype kType>
struct Analysis {
  Lanes<Pack> mantissas, codes;
  Lanes<Exponents> exponents;
  Lanes<Tail<kType>> tails;
  TileEntry<kType> entry;
};

template <arx_dtype kType>
ARX_DEVICE void analyse(Lanes<Share<kType>> &values, Analysis<kType> &parts) {
  Lanes<Heads> heads;
  each_lane([&](int lane) { split(values[lane], heads[lane], parts.tails[lane]); });
  // Place the window by the mean of the lanes' largest exponents, which outliers and zeros hardly move.
  // The window's last exponent is that mean plus 3/4, rounded down.
  const uint32_t tops = warp_sum([&](int lane) { return heads[lane].largest_exponent(); });
  const uint32_t lowest = ((tops + 24) / kLanes - (kEscape - 1)) & 0xff;
  each_lane([&](int lane) {
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t *pair = &heads[lane].word[2 * quad];
      const uint32_t high = permute(pair[0], pair[1], 0x7531), low = permute(pair[0], pair[1], 0x6420);
      const uint32_t bytes = high << 1 ^ ((high << 1 ^ low >> 7) & kOnes);
      const uint32_t positions = add_bytes(bytes, (-lowest & 0xff) * kOnes);
      parts.mantissas[lane].word[quad] = merge_bytes(high, low);
      parts.exponents[lane].bytes[quad] = bytes;
      parts.exponents[lane].escapes[quad] = escapes_of(positions);
      parts.codes[lane].word[quad] = (positions | escapes_of(positions) * kEscape) & kEscape * kOnes;
    }
  });
  const uint32_t escaped = warp_sum([&](int lane) { return parts.exponents[lane].count(); });
  const bool has_tail = kType != ARX_BF16 && warp_sum([&](int lane) { return parts.tails[lane].any(); }) != 0;
  parts.entry =
      TileEntry<kType>::of(lowest, static_cast<uint32_t>(arx_min(escaped, ARX_TILE_LIST)), has_tail);
}

ARX_DEVICE bool has_shrunk(uint32_t coded_bytes, uint32_t bytes) { return coded_bytes < bytes - bytes / 32; }

// Judges by its first tile whether coding would make `chunk` smaller.
template <arx_dtype kType>
ARX_DEVICE bool would_shrink(Span chunk) {
  Lanes<Share<kType>> values;
  Analysis<kType> parts;
  load_tile([&](int at) { return chunk.load(at); }, 0, values);
  analyse(values, parts);
  return has_shrunk(ARX_TILE_FIXED + ARX_TILE_ENTRY + parts.entry.tail_bytes() + parts.entry.listed(),
                    arx_tile_bytes(kType));
}

// Codes one tile into `chunk`, and adds the length of its tail and list to `*listed_units`, the chunk's
// total.
template <arx_dtype kType>
ARX_DEVICE void code_tile(Lanes<Share<kType>> &values, CodedChunk<kType> chunk, int tile,
                          uint32_t *listed_units) {
  Analysis<kType> parts;
  analyse(values, parts);
  Lanes<Exponents> &exponents = parts.exponents;
  const TileEntry<kType> entry = parts.entry.placed_at(warp_reserve(listed_units, parts.entry.units()));
  each_lane([&](int lane) {
    const uint32_t *quads = parts.codes[lane].word;
    // Sixteen 3-bit codes fill `word` and 16 bits of `more`. Quad 3's codes are split over the spare bits.
    const uint32_t nibbles = quads[2] | (quads[3] & 4 * kOnes) << 1;
    uint32_t word = quads[0] | quads[1] << 3 | (quads[3] & 3 * kOnes) << 6, more = nibbles | nibbles >> 12;
    if (entry.whole()) {
      word = exponents[lane].bytes[0], more = exponents[lane].bytes[1];
      ARX_UNROLL
      for (int quad = 0; quad < kQuads; quad++) exponents[lane].escapes[quad] = whole_escapes(quad);
    }
    store_aligned(chunk.mantissas(tile, lane), parts.mantissas[lane]);
    store_small(chunk.codes(tile, lane), word);
    store_small(chunk.more_codes(tile, lane), static_cast<uint16_t>(more));
    if (entry.tail_bytes()) parts.tails[lane].store(chunk.tail(entry), lane);
  });

  const uint32_t checksum = entry.word + warp_sum([&](int lane) { return values[lane].checksum(lane); });
  uint32_t *list = coder_memory().lists[warp_index()];
  Lanes<uint32_t> next = warp_sums_before([&](int lane) { return exponents[lane].count(); });
  each_lane([&](int lane) {
    exponents[lane].each_escape([&](uint32_t word, uint32_t one) {
      reinterpret_cast<uint8_t *>(list)[next[lane]++] = static_cast<uint8_t>(dot_bytes(word, one));
    });
  });
  warp_barrier();
  each_lane([&](int lane) {
    ARX_NO_UNROLL
    for (uint32_t i = lane; i < entry.words(); i += kLanes) store_small(chunk.list(entry, i), list[i]);
    if (lane < 2) store_small(chunk.entry(tile) + lane * 4, lane ? checksum : entry.word);
  });
  warp_barrier();
}

// Codes this warp's tiles of a chunk into `slot`. source(offset) returns the chunk's pack at that offset.
template <arx_dtype kType, typename Source>
ARX_DEVICE void code_tiles(char *slot, int length, uint32_t *listed_units, Source source) {
  const CodedChunk<kType> chunk(slot, length);
  const auto padded = [&](int at) { return at < length ? source(at) : Pack{}; };
  Lanes<Share<kType>> next;
  load_tile(padded, warp_index(), next);
  for (int tile = warp_index(); tile < chunk.tiles; tile += kWarps) {
    Lanes<Share<kType>> values = next;
    load_tile(padded, tile + kWarps, next);
    code_tile(values, chunk, tile, listed_units);
  }
}

// ---- Decoding ----

// Decodes a tile into `values`, and returns whether it is intact. If not, `values` is garbage. `fixed` is a
// copy of the tile's fixed part, and `rest` of its tail and list.
template <arx_dtype kType>
ARX_DEVICE bool decode_tile(TileEntry<kType> entry, uint32_t checksum, const char *fixed, const char *rest,
                            Lanes<Share<kType>> &values) {
  const CodedChunk<kType> copy(fixed, 1);
  const auto *list = reinterpret_cast<const uint8_t *>(rest + entry.tail_bytes());
  Lanes<Exponents> exponents;
  each_lane([&](int lane) {
    const uint32_t word = load_aligned<uint32_t>(copy.codes(0, lane));
    const uint32_t more = load_aligned<uint16_t>(copy.more_codes(0, lane)), nibbles = more | more << 12;
    const uint32_t quads[kQuads] = {word, word >> 3, nibbles,
                                    (word >> 6 & 3 * kOnes) | (nibbles >> 1 & 4 * kOnes)};
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t positions = quads[quad] & kEscape * kOnes;
      const uint32_t escapes = entry.whole() ? whole_escapes(quad) : escapes_of(positions);
      const uint32_t bytes =
          entry.whole() ? (quad ? more : word) : add_bytes(positions, entry.lowest() * kOnes);
      exponents[lane].escapes[quad] = escapes;
      exponents[lane].bytes[quad] = bytes & ~(escapes * 0xff);
    }
  });
  Lanes<uint32_t> next = warp_sums_before([&](int lane) { return exponents[lane].count(); });
  if (warp_sum([&](int lane) { return exponents[lane].count(); }) != entry.listed()) {
    values = {};
    return false;
  }
  each_lane([&](int lane) {
    exponents[lane].each_escape([&](uint32_t &word, uint32_t one) { word += list[next[lane]++] * one; });
    const Pack all_mantissas = load_aligned<Pack>(copy.mantissas(0, lane));
    Heads heads;
    ARX_UNROLL
    for (int quad = 0; quad < kQuads; quad++) {
      const uint32_t bytes = exponents[lane].bytes[quad], mantissas = all_mantissas.word[quad];
      const uint32_t high = merge_bytes(mantissas, bytes >> 1), low = merge_bytes(bytes << 7, mantissas);
      heads.word[2 * quad] = permute(low, high, 0x5140);
      heads.word[2 * quad + 1] = permute(low, high, 0x7362);
    }
    Tail<kType> tail = {};
    if (entry.tail_bytes()) tail.load(rest, lane);
    join(heads, tail, values[lane]);
  });
  return checksum == entry.word + warp_sum([&](int lane) { return values[lane].checksum(lane); });
}

}  // namespace arx

#endif
