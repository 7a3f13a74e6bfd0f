#include "tests/collectives/data.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/scramble.h"

namespace data {
namespace {

constexpr size_t kColumns = 2039;

std::vector<float> make_column(Random &random, arx_dtype dtype, size_t index, int world) {
  const int top = dtype == ARX_FP16 ? 15 : 30;
  const float tiny = reference::decode(dtype, 1);
  const float huge = reference::decode(dtype, reference::encode(dtype, INFINITY) - 1);
  const float specials[] = {NAN, INFINITY, -INFINITY, 0.0F, -0.0F, tiny, -3 * tiny, huge, -huge, 1};
  std::vector<float> column(world);
  for (float &value : column) {
    switch (index % 16) {
      case 0: value = specials[random.below(std::size(specials))]; break;
      case 1: value = index % 32 == 1 ? -0.0F : tiny * static_cast<float>(random.below(100)); break;
      case 2:
      case 3: value = random.spread(top - 30, top); break;
      default: value = random.spread(top - 28, top - 20);
    }
  }
  if (index % 16 >= 6 && world > 2) {
    const uint32_t first = random.below(world);
    column[first] = random.spread(top - 1, top);
    column[(first + 1 + random.below(world - 1)) % world] = -column[first];
  }
  return column;
}

}  // namespace

uint32_t Random::below(uint32_t limit) {
  return static_cast<uint32_t>(scramble(state_ += SCRAMBLE_STEP) % limit);
}

float Random::spread(int least_exponent, int most_exponent) {
  const auto fraction = static_cast<float>(below(1 << 23) + (1 << 23));
  const int exponent = least_exponent + static_cast<int>(below(most_exponent - least_exponent));
  return std::ldexp(below(2) ? fraction : -fraction, exponent - 23);
}

Bytes Random::array(arx_dtype dtype, size_t count) {
  Bytes values;
  for (size_t i = 0; i < count; i++) reference::append(values, dtype, spread(-4, 3));
  return values;
}

Bytes Random::normal(size_t count, arx_dtype dtype) {
  Bytes values;
  for (size_t i = 0; i < count; i++) {
    int sum = -6 * 0xffff;
    for (int term = 0; term < 12; term++) sum += static_cast<int>(below(1 << 16));
    reference::append(values, dtype, static_cast<float>(sum) / (1 << 16));
  }
  return values;
}

Bytes Random::noise(size_t bytes) {
  Bytes values(bytes);
  for (uint8_t &value : values) value = below(256);
  return values;
}

Bytes Random::motley(size_t count, arx_dtype dtype) {
  const size_t element = reference::element_bytes(dtype);
  const uint32_t mantissa_bits = dtype == ARX_BF16   ? 7
                                 : dtype == ARX_FP16 ? 10
                                                     : 23,
                 sign = 1U << (8 * element - 1);
  const uint32_t exponents = sign >> mantissa_bits;
  Bytes values;
  while (values.size() < element * count) {
    const uint32_t kind = below(6), length = 1 + below(1500), least = below(2) ? below(256) : 250 + below(8);
    const uint32_t width = 1 + below(12), strewn = below(100) * below(100);
    const uint32_t kept = below(2) ? ~0U : ~0U << (mantissa_bits - 7);
    Bytes stretch = kind == 0 ? normal(length, dtype) : noise(element * length);
    for (size_t at = 0; kind > 1 && at < stretch.size(); at += element) {
      const uint32_t any = below(UINT32_MAX), exponent = (least + below(width)) % exponents;
      uint32_t bits = (any & (sign | ((1U << mantissa_bits) - 1))) | exponent << mantissa_bits;
      if (below(10000) < strewn) bits = kind % 2 ? any : any & sign;
      for (size_t i = 0; i < element; i++) stretch[at + i] = (bits & kept) >> 8 * i & 0xff;
    }
    values.insert(values.end(), stretch.begin(), stretch.end());
  }
  values.resize(element * count);
  return values;
}

Bytes widened(const Bytes &values, arx_dtype dtype) {
  Bytes result;
  for (size_t i = 0; i < values.size() / 2; i++)
    reference::append(result, dtype, reference::get(values, ARX_BF16, i));
  return result;
}

const Columns &columns(arx_dtype dtype, int world) {
  static std::map<std::pair<arx_dtype, int>, Columns> made;
  Columns &table = made[{dtype, world}];
  if (!table.ranks.empty()) return table;
  Random random(world);
  table.ranks.resize(world);
  for (size_t index = 0; index < kColumns; index++) {
    const std::vector<float> column = make_column(random, dtype, index, world);
    for (int rank = 0; rank < world; rank++) reference::append(table.ranks[rank], dtype, column[rank]);
  }
  for (const arx_op op : {ARX_SUM, ARX_AVG}) table.results[op] = reference::sum(table.ranks, dtype, op);
  return table;
}

Bytes repeat(const Bytes &pattern, size_t offset, size_t bytes) {
  Bytes result;
  result.reserve(bytes);
  for (offset %= pattern.size(); result.size() < bytes; offset = 0) {
    const uint8_t *from = pattern.data() + offset;
    result.insert(result.end(), from, from + std::min(pattern.size() - offset, bytes - result.size()));
  }
  return result;
}

Moe::Moe(MoeShape of, uint64_t seed) : shape(of) {
  Random random(seed);
  if (shape.fp8) {
    while (experts.size() < kExpertRows * shape.hidden) {
      const uint32_t bits = random.below(256);
      if ((bits & 0x7f) != 0x7f || random.below(16) == 0) experts.push_back(bits);  // few NaNs
    }
    while (scales.size() < experts.size() / 128) scales.push_back(random.spread(-8, -5));
  } else {
    experts = random.array(ARX_BF16, kExpertRows * shape.hidden);
  }
  shared = random.array(ARX_BF16, shape.tokens * shape.hidden);
  for (size_t i = 0; i < shape.tokens * shape.topk; i++) {
    const bool cancels = i % shape.topk == 1;
    pos.push_back(cancels ? pos.back() : static_cast<int32_t>(random.below(kExpertRows)));
    weights.push_back(cancels ? -weights.back() : random.spread(-3, 0) * (i % shape.topk ? 1.0F : 65536.0F));
  }
}

arx_moe Moe::on_host() const {
  return {experts.data(), shape.fp8 ? scales.data() : nullptr,
          pos.data(),     weights.data(),
          shared.data(),  kExpertRows,
          shape.tokens,   shape.padded_tokens,
          shape.hidden,   shape.topk};
}

}  // namespace data
