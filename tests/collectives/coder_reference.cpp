// The specification of a coded block, value by value. fused_kernels/schedule/coding.h has the outline.
#include "tests/collectives/coder_reference.h"

#include <algorithm>
#include <array>

namespace reference {
namespace {

constexpr size_t kLanes = 32, kEach = 16, kTile = 1024, kFixed = 704, kCodesAt = 512, kMoreCodesAt = 640;
constexpr uint32_t kEscape = 7, kRawList = 320, kKeptInPlace = 6;

using Tile = std::array<std::array<uint32_t, kEach>, kLanes>;

uint32_t load(const Bytes &bytes, size_t at, size_t size) {
  uint32_t value = 0;
  for (size_t i = 0; i < size && at + i < bytes.size(); i++) value |= uint32_t{bytes[at + i]} << 8 * i;
  return value;
}

void store(Bytes &bytes, size_t at, size_t size, uint32_t value) {
  for (size_t i = 0; i < size && at + i < bytes.size(); i++) bytes[at + i] = value >> 8 * i & 0xff;
}

// Where a lane's value is in the uncoded block: eight from each half of the tile.
size_t place_of(size_t tile, size_t lane, size_t i) {
  return tile * kTile + i / 8 * (kTile / 2) + lane * 16 + i % 8 * 2;
}

// A lane has six bytes for its codes. A raw tile has the first six exponents there.
size_t code_byte(size_t tile, size_t lane, size_t i) {
  return tile * kFixed + (i < 4 ? kCodesAt + lane * 4 + i : kMoreCodesAt + lane * 2 + i - 4);
}

// Which of those 48 bits is this bit of value i's code.
size_t code_bit(size_t i, size_t bit) {
  const size_t in_word = i % 4 * 8, in_half = 32 + i % 2 * 8 + i % 4 / 2 * 4;
  if (i < 8) return in_word + i / 4 * 3 + bit;
  if (i < 12) return in_half + bit;
  return bit < 2 ? in_word + 6 + bit : in_half + 3;
}

uint32_t exponent_of(uint32_t value) { return value >> 7 & 0xff; }

uint32_t checksum(const Tile &values, uint32_t entry) {
  for (size_t lane = 0; lane < kLanes; lane++) {
    uint32_t sum = 0;
    for (size_t i = 0; i < kEach; i += 2)
      sum = sum * 0x9e3779b1U + (values[lane][i] | values[lane][i + 1] << 16);
    entry += sum * (2 * lane + 1);
  }
  return entry;
}

// The first of the window's seven exponents, which wrap round. Any would decode.
uint32_t choose_window(const Tile &values) {
  uint32_t sum = 24;
  for (const auto &lane : values) {
    uint32_t most = 0;
    for (const uint32_t value : lane) most = std::max(most, exponent_of(value));
    sum += most;
  }
  return (sum / kLanes - 6) & 0xff;
}

size_t tiles_of(size_t length) { return (length + kTile - 1) / kTile; }

}  // namespace

Bytes code_block(const Bytes &plain) {
  const size_t tiles = tiles_of(plain.size()), lists_at = tiles * (kFixed + 8);
  Bytes block(lists_at);
  for (size_t tile = 0; tile < tiles; tile++) {
    Tile values;
    for (size_t lane = 0; lane < kLanes; lane++)
      for (size_t i = 0; i < kEach; i++) values[lane][i] = load(plain, place_of(tile, lane, i), 2);
    const uint32_t least = choose_window(values);
    const auto code_of = [&](uint32_t value) {
      return std::min((exponent_of(value) - least) & 0xff, kEscape);
    };
    uint32_t escapes = 0;
    for (const auto &lane : values)
      for (const uint32_t value : lane) escapes += code_of(value) == kEscape;
    const bool raw = escapes >= kRawList;
    const uint32_t entry = least | std::min(escapes, kRawList) << 8 | (block.size() - lists_at) / 4 << 17;
    store(block, tiles * kFixed + tile * 8, 4, entry);
    store(block, tiles * kFixed + tile * 8 + 4, 4, checksum(values, entry));
    for (size_t lane = 0; lane < kLanes; lane++) {
      for (size_t i = 0; i < kEach; i++) {
        const uint32_t value = values[lane][i];
        block[tile * kFixed + lane * kEach + i] = (value >> 8 & 0x80) | (value & 0x7f);
        if (raw ? i >= kKeptInPlace : code_of(value) == kEscape) block.push_back(exponent_of(value));
        if (raw && i < kKeptInPlace) block[code_byte(tile, lane, i)] = exponent_of(value);
        for (size_t bit = 0; bit < 3 && !raw; bit++) {
          const size_t at = code_bit(i, bit);
          block[code_byte(tile, lane, at / 8)] |= (code_of(value) >> bit & 1) << at % 8;
        }
      }
    }
    while (block.size() % 4) block.push_back(0);
  }
  while (block.size() % 16) block.push_back(0);
  return block;
}

std::optional<Bytes> decode_block(const Bytes &block, size_t length) {
  const size_t tiles = tiles_of(length), lists_at = tiles * (kFixed + 8);
  Bytes plain(length);
  for (size_t tile = 0; tile < tiles; tile++) {
    const uint32_t entry = load(block, tiles * kFixed + tile * 8, 4);
    const uint32_t least = entry & 0xff, listed = entry >> 8 & 0x1ff, start = (entry >> 17) * 4;
    if (listed > kRawList || start + listed > tiles * kRawList) return std::nullopt;
    const bool raw = listed == kRawList;
    Tile values;
    uint32_t taken = 0;
    for (size_t lane = 0; lane < kLanes; lane++) {
      for (size_t i = 0; i < kEach; i++) {
        uint32_t code = 0;
        for (size_t bit = 0; bit < 3; bit++) {
          const size_t at = code_bit(i, bit);
          code |= (load(block, code_byte(tile, lane, at / 8), 1) >> at % 8 & 1) << bit;
        }
        uint32_t exponent = (least + code) & 0xff;
        if (raw && i < kKeptInPlace) exponent = load(block, code_byte(tile, lane, i), 1);
        if (raw ? i >= kKeptInPlace : code == kEscape) exponent = load(block, lists_at + start + taken++, 1);
        const uint32_t rest = load(block, tile * kFixed + lane * kEach + i, 1);
        values[lane][i] = (rest & 0x80) << 8 | exponent << 7 | (rest & 0x7f);
        store(plain, place_of(tile, lane, i), 2, values[lane][i]);
      }
    }
    if (taken != listed || checksum(values, entry) != load(block, tiles * kFixed + tile * 8 + 4, 4))
      return std::nullopt;
  }
  return plain;
}

}  // namespace reference
