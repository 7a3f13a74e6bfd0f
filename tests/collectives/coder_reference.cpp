// The specification of a coded block, value by value. fused_kernels/schedule/coding.h has the outline.
#include "tests/collectives/coder_reference.h"

#include <algorithm>
#include <array>

namespace reference {
namespace {

constexpr size_t kLanes = 32, kEach = 16, kFixed = 704, kCodesAt = 512, kMoreCodesAt = 640;
constexpr uint32_t kEscape = 7, kWholeList = 320, kKeptInPlace = 6, kHasTail = 1U << 31;

using Tile = std::array<std::array<uint32_t, kEach>, kLanes>;

// A value's head is laid out as bf16 is: the sign, eight bits of exponent, and the top seven of the mantissa.
// The mantissa's other bits are its tail.
struct Format {
  explicit Format(arx_dtype dtype)
      : element(element_bytes(dtype)),
        tail_bits(dtype == ARX_BF16   ? 0
                  : dtype == ARX_FP16 ? 3
                                      : 16),
        tail_bytes(kLanes * kEach * tail_bits / 8),
        unit(dtype == ARX_BF16   ? 4
             : dtype == ARX_FP16 ? 8
                                 : 16),
        sign_at(8 * element - 1) {}

  uint32_t magnitude(uint32_t value) const { return value & ((1U << sign_at) - 1); }
  uint32_t head_of(uint32_t value) const { return value >> sign_at << 15 | magnitude(value) >> tail_bits; }
  uint32_t value_of(uint32_t head) const {
    return head >> 15 << sign_at | magnitude((head & 0x7fff) << tail_bits);
  }
  size_t tiles_of(size_t length) const {
    return (length + kLanes * kEach * element - 1) / (kLanes * kEach * element);
  }
  size_t lists_at(size_t length) const { return (tiles_of(length) * (kFixed + 8) + 15) / 16 * 16; }

  // Where a lane's value is in the uncoded block: the lanes take sixteen bytes each, in turn.
  size_t place_of(size_t tile, size_t lane, size_t i) const {
    return tile * kLanes * kEach * element + (i * element / 16 * kLanes + lane) * 16 + i * element % 16;
  }

  // Which bit of the tile's tail is this bit of a value's.
  size_t tail_bit(size_t lane, size_t i, size_t bit) const {
    if (tail_bits == 16) return (i / 8 * kLanes + lane) * 128 + i % 8 * 16 + bit;
    const size_t of_24 = i / 2 * 3 + bit;
    return of_24 < 16 ? lane * 32 + i % 2 * 16 + of_24 : kLanes * 32 + lane * 16 + i % 2 * 8 + of_24 - 16;
  }

  size_t element, tail_bits, tail_bytes, unit, sign_at;
};

uint32_t load(const Bytes &bytes, size_t at, size_t size) {
  uint32_t value = 0;
  for (size_t i = 0; i < size && at + i < bytes.size(); i++) value |= uint32_t{bytes[at + i]} << 8 * i;
  return value;
}

void store(Bytes &bytes, size_t at, size_t size, uint32_t value) {
  for (size_t i = 0; i < size && at + i < bytes.size(); i++) bytes[at + i] = value >> 8 * i & 0xff;
}

// A lane has six bytes for its codes. Where the exponents are whole, the first six are there.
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

uint32_t exponent_of(uint32_t head) { return head >> 7 & 0xff; }

uint32_t checksum(const Format &format, const Tile &values, uint32_t entry) {
  for (size_t lane = 0; lane < kLanes; lane++) {
    uint32_t sum = 0;
    for (size_t i = 0; i < kEach; i += 4 / format.element)
      sum = sum * 0x9e3779b1U + (values[lane][i] | (format.element == 2 ? values[lane][i + 1] << 16 : 0));
    entry += sum * (2 * lane + 1);
  }
  return entry;
}

// The first of the window's seven exponents, which wrap round. Any would decode.
uint32_t choose_window(const Tile &heads) {
  uint32_t sum = 24;
  for (const auto &lane : heads) {
    uint32_t most = 0;
    for (const uint32_t head : lane) most = std::max(most, exponent_of(head));
    sum += most;
  }
  return (sum / kLanes - 6) & 0xff;
}

template <typename Visit>
void each_value(Visit visit) {
  for (size_t lane = 0; lane < kLanes; lane++)
    for (size_t i = 0; i < kEach; i++) visit(lane, i);
}

void set_bit(Bytes &bytes, size_t at, uint32_t bit) { bytes[at / 8] |= (bit & 1) << at % 8; }
uint32_t get_bit(const Bytes &bytes, size_t at) { return load(bytes, at / 8, 1) >> at % 8 & 1; }

size_t place_of_code(size_t tile, size_t lane, size_t i, size_t bit) {
  return 8 * code_byte(tile, lane, code_bit(i, bit) / 8) + code_bit(i, bit) % 8;
}

}  // namespace

Bytes code_block(arx_dtype dtype, const Bytes &plain) {
  const Format format(dtype);
  const size_t tiles = format.tiles_of(plain.size()), lists_at = format.lists_at(plain.size());
  Bytes block(lists_at);
  for (size_t tile = 0; tile < tiles; tile++) {
    Tile values, heads;
    Bytes tail(format.tail_bytes);
    each_value([&](size_t lane, size_t i) {
      values[lane][i] = load(plain, format.place_of(tile, lane, i), format.element);
      heads[lane][i] = format.head_of(values[lane][i]);
      for (size_t bit = 0; bit < format.tail_bits; bit++)
        set_bit(tail, format.tail_bit(lane, i, bit), values[lane][i] >> bit);
    });
    const uint32_t least = choose_window(heads);
    const auto code_of = [&](uint32_t head) { return std::min((exponent_of(head) - least) & 0xff, kEscape); };
    uint32_t escapes = 0;
    each_value([&](size_t lane, size_t i) { escapes += code_of(heads[lane][i]) == kEscape; });
    const bool whole = escapes >= kWholeList, has_tail = tail != Bytes(tail.size());
    const uint32_t entry = least | std::min(escapes, kWholeList) << 8 |
                           (block.size() - lists_at) / format.unit << 17 | (has_tail ? kHasTail : 0);
    store(block, tiles * kFixed + tile * 8, 4, entry);
    store(block, tiles * kFixed + tile * 8 + 4, 4, checksum(format, values, entry));
    if (has_tail) block.insert(block.end(), tail.begin(), tail.end());
    each_value([&](size_t lane, size_t i) {
      const uint32_t head = heads[lane][i];
      block[tile * kFixed + lane * kEach + i] = (head >> 8 & 0x80) | (head & 0x7f);
      if (whole ? i >= kKeptInPlace : code_of(head) == kEscape) block.push_back(exponent_of(head));
      if (whole && i < kKeptInPlace) block[code_byte(tile, lane, i)] = exponent_of(head);
      for (size_t bit = 0; bit < 3 && !whole; bit++)
        set_bit(block, place_of_code(tile, lane, i, bit), code_of(head) >> bit);
    });
    while (block.size() % format.unit) block.push_back(0);
  }
  while (block.size() % 16) block.push_back(0);
  return block;
}

std::optional<Bytes> decode_block(arx_dtype dtype, const Bytes &block, size_t length) {
  const Format format(dtype);
  const size_t tiles = format.tiles_of(length), lists_at = format.lists_at(length);
  Bytes plain(length);
  for (size_t tile = 0; tile < tiles; tile++) {
    const uint32_t entry = load(block, tiles * kFixed + tile * 8, 4);
    const uint32_t tail_flag = format.tail_bits ? entry & kHasTail : 0;  // bf16 uses that bit for `start`
    const size_t least = entry & 0xff, listed = entry >> 8 & 0x1ff;
    const size_t start = ((entry - tail_flag) >> 17) * format.unit,
                 tail_bytes = tail_flag ? format.tail_bytes : 0;
    if (listed > kWholeList || start + tail_bytes + listed > tiles * (format.tail_bytes + kWholeList))
      return std::nullopt;
    const bool whole = listed == kWholeList;
    Tile values;
    uint32_t taken = 0;
    each_value([&](size_t lane, size_t i) {
      uint32_t code = 0;
      for (size_t bit = 0; bit < 3; bit++) code |= get_bit(block, place_of_code(tile, lane, i, bit)) << bit;
      uint32_t exponent = (least + code) & 0xff;
      if (whole && i < kKeptInPlace) exponent = load(block, code_byte(tile, lane, i), 1);
      if (whole ? i >= kKeptInPlace : code == kEscape)
        exponent = load(block, lists_at + start + tail_bytes + taken++, 1);
      const uint32_t rest = load(block, tile * kFixed + lane * kEach + i, 1);
      values[lane][i] = format.value_of((rest & 0x80) << 8 | exponent << 7 | (rest & 0x7f));
      for (size_t bit = 0; bit < format.tail_bits && tail_bytes; bit++)
        values[lane][i] |= get_bit(block, 8 * (lists_at + start) + format.tail_bit(lane, i, bit)) << bit;
      store(plain, format.place_of(tile, lane, i), format.element, values[lane][i]);
    });
    if (taken != listed || checksum(format, values, entry) != load(block, tiles * kFixed + tile * 8 + 4, 4))
      return std::nullopt;
  }
  return plain;
}

}  // namespace reference
