#include "tests/collectives/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace reference {
namespace {

struct Format {
  int fraction_bits, bias;
};

constexpr Format kBf16{7, 127};
constexpr Format kFp16{10, 15};
constexpr Format kFp8{3, 7};

float magnitude(Format format, uint32_t bits) {
  const uint32_t one = 1U << format.fraction_bits;
  const int exponent = static_cast<int>(bits / one);
  return std::ldexp(static_cast<float>(bits % one + (exponent ? one : 0)),
                    std::max(exponent, 1) - format.bias - format.fraction_bits);
}

uint32_t infinity(Format format) { return (2U * format.bias + 1) << format.fraction_bits; }

uint32_t encode_16(Format format, float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity(format);
  const int exponent = value == 0 ? 1 - format.bias : std::max(std::ilogb(value), 1 - format.bias);
  const double steps = std::nearbyint(std::ldexp(std::fabs(double{value}), format.fraction_bits - exponent));
  const uint32_t below = static_cast<uint32_t>(exponent + format.bias - 1) << format.fraction_bits;
  return sign | std::min(below + static_cast<uint32_t>(steps), infinity(format));
}

float decode_16(Format format, uint32_t bits) {
  const uint32_t rest = bits & 0x7fff;
  if (rest > infinity(format)) return NAN;
  const float value = rest == infinity(format) ? INFINITY : magnitude(format, rest);
  return bits & 0x8000 ? -value : value;
}

float read(const void *array, arx_dtype dtype, size_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, static_cast<const char *>(array) + index * element_bytes(dtype), element_bytes(dtype));
  return decode(dtype, bits);
}

float finalize_element(const arx_moe &moe, size_t token, size_t column, bool fused) {
  float value = read(moe.shared, ARX_BF16, token * moe.hidden + column);
  for (size_t choice = token * moe.topk; choice < (token + 1) * moe.topk; choice++) {
    const size_t at = moe.pos[choice] * moe.hidden + column;
    const float weight = moe.scales ? moe.weights[choice] * moe.scales[at / 128] : moe.weights[choice];
    const float expert = moe.scales ? decode_fp8(static_cast<const uint8_t *>(moe.experts)[at])
                                    : read(moe.experts, ARX_BF16, at);
    value = fused ? std::fma(weight, expert, value) : weight * expert + value;
  }
  return value;
}

}  // namespace

uint32_t encode(arx_dtype dtype, float value) {
  if (dtype != ARX_FP32) return encode_16(dtype == ARX_BF16 ? kBf16 : kFp16, value);
  uint32_t bits = 0x7fffffff;
  if (!std::isnan(value)) std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

float decode(arx_dtype dtype, uint32_t bits) {
  if (dtype != ARX_FP32) return decode_16(dtype == ARX_BF16 ? kBf16 : kFp16, bits);
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

float decode_fp8(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return NAN;
  return bits & 0x80 ? -magnitude(kFp8, bits & 0x7f) : magnitude(kFp8, bits);
}

float get(const Bytes &array, arx_dtype dtype, size_t index) { return read(array.data(), dtype, index); }

void append(Bytes &array, arx_dtype dtype, float value) {
  const uint32_t bits = encode(dtype, value);
  for (size_t i = 0; i < element_bytes(dtype); i++) array.push_back(static_cast<uint8_t>(bits >> 8 * i));
}

Bytes sum(const std::vector<Bytes> &ranks, arx_dtype dtype, arx_op op) {
  Bytes result;
  for (size_t i = 0; i < ranks[0].size() / element_bytes(dtype); i++) {
    float total = +0.0F;
    for (const Bytes &rank : ranks) total += get(rank, dtype, i);
    append(result, dtype, op == ARX_AVG ? total / static_cast<float>(ranks.size()) : total);
  }
  return result;
}

Bytes moe_finalize(const arx_moe &moe, bool fused) {
  Bytes result;
  for (size_t token = 0; token < moe.padded_tokens; token++) {
    for (size_t column = 0; column < moe.hidden; column++) {
      append(result, ARX_BF16, token < moe.tokens ? finalize_element(moe, token, column, fused) : 0.0F);
    }
  }
  return result;
}

// The order in which the norm adds up its lanes' sums: a butterfly within each 32, and those in order.
static float sum_lanes(std::vector<float> lanes) {
  float total = 0;
  for (size_t first = 0; first < lanes.size(); first += 32) {
    for (size_t step = 16; step > 0; step /= 2) {
      for (size_t lane = first; lane < first + step; lane++) lanes[lane] += lanes[lane + step];
    }
    total += lanes[first];
  }
  return total;
}

Normalised rms_norm(const Bytes &reduced, const Bytes &residual, const Bytes &weight, arx_dtype dtype,
                    float epsilon) {
  const size_t hidden = weight.size() / element_bytes(dtype);
  size_t lane_count = 32;
  while (lane_count < 512 && lane_count * 16 < weight.size()) lane_count *= 2;
  Normalised result;
  for (size_t first = 0; first < reduced.size() / element_bytes(dtype); first += hidden) {
    std::vector<float> lanes(lane_count);
    for (size_t i = 0; i < hidden; i++) {
      append(result.residual, dtype, get(reduced, dtype, first + i) + get(residual, dtype, first + i));
      const float value = get(result.residual, dtype, first + i);
      float &lane = lanes[i * element_bytes(dtype) / 16 % lane_count];
      lane = std::fma(value, value, lane);
    }
    const float root = std::sqrt(sum_lanes(lanes) / static_cast<float>(hidden) + epsilon);
    for (size_t i = 0; i < hidden; i++) {
      append(result.out, dtype, get(result.residual, dtype, first + i) / root * get(weight, dtype, i));
    }
  }
  return result;
}

}  // namespace reference
