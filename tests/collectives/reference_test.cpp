#include "tests/collectives/reference.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/collectives/data.h"

namespace reference {
namespace {

float sum_of(const std::vector<float> &values, arx_op op = ARX_SUM) {
  std::vector<Bytes> ranks(values.size());
  for (size_t i = 0; i < values.size(); i++) append(ranks[i], ARX_BF16, values[i]);
  return get(sum(ranks, ARX_BF16, op), ARX_BF16, 0);
}

TEST(Reference, EveryValueSurvivesAndEveryTieGoesToEven) {
  for (const arx_dtype dtype : {ARX_BF16, ARX_FP16}) {
    for (uint32_t bits = 0; bits <= 0xffff; bits++) {
      const float value = decode(dtype, bits);
      ASSERT_EQ(encode(dtype, value), std::isnan(value) ? 0x7fff : bits);
      const float next = decode(dtype, bits + 1);
      if (!std::isfinite(value) || !std::isfinite(next)) continue;
      ASSERT_EQ(encode(dtype, value + (next - value) / 2), bits + bits % 2);
    }
  }
}

TEST(Reference, KnownValues) {
  EXPECT_EQ(encode(ARX_BF16, -1.5F), 0xbfc0U);
  EXPECT_EQ(encode(ARX_FP16, 65504), 0x7bffU);
  EXPECT_EQ(encode(ARX_FP16, 65520), 0x7c00U);
  EXPECT_EQ(decode(ARX_FP16, 1), 0x1p-24F);
  EXPECT_EQ(decode_fp8(0x7e), 448);
  EXPECT_EQ(decode_fp8(0x81), -0x1p-9F);
}

TEST(Reference, TheSumRule) {
  EXPECT_EQ(sum_of({0x1p25F, 1, -0x1p25F, 1}), 1);
  EXPECT_EQ(sum_of({256, 1, 1, 0}), 258);
  EXPECT_EQ(sum_of({0x1p24F, 1, 1, -0x1p24F}), 0);
  EXPECT_EQ(sum_of({1, 2, 6}, ARX_AVG), 3);
  EXPECT_FALSE(std::signbit(sum_of({-0.0F, -0.0F})));
}

// The first two ranks may change places: +0 + a + b is the same either way.
TEST(Reference, TheDataSeesEverySwapOfNeighbours) {
  for (const arx_dtype dtype : {ARX_BF16, ARX_FP16, ARX_FP32}) {
    for (const int world : {3, 4, 8, 16}) {
      const data::Columns &columns = data::columns(dtype, world);
      for (int rank = 2; rank < world; rank++) {
        std::vector<Bytes> swapped = columns.ranks;
        std::swap(swapped[rank - 1], swapped[rank]);
        EXPECT_FALSE(sum(swapped, dtype, ARX_SUM) == columns.results[ARX_SUM]) << rank << " of " << world;
      }
    }
  }
}

TEST(Reference, TheWeightsSeeAnUnfusedMultiplyAdd) {
  for (const bool fp8 : {false, true}) {
    const data::Moe moe({2, 2, 128, 3, fp8}, 0);
    EXPECT_FALSE(moe_finalize(moe.on_host()) == moe_finalize(moe.on_host(), false));
  }
}

TEST(Reference, TheNormIsANorm) {
  constexpr size_t kHidden = 5000;
  data::Random random(0);
  const Bytes reduced = random.array(ARX_FP32, kHidden);
  const Bytes residual = random.array(ARX_FP32, kHidden);
  const Bytes weight = random.array(ARX_FP32, kHidden);
  const Normalised result = rms_norm(reduced, residual, weight, ARX_FP32, 0.5F);
  const auto added = [&](size_t i) { return double{get(reduced, ARX_FP32, i)} + get(residual, ARX_FP32, i); };
  double mean = 0;
  for (size_t i = 0; i < kHidden; i++) mean += added(i) * added(i) / kHidden;
  for (size_t i = 0; i < kHidden; i++) {
    ASSERT_NEAR(get(result.out, ARX_FP32, i), added(i) / std::sqrt(mean + 0.5) * get(weight, ARX_FP32, i),
                1e-4);
  }
}

}  // namespace
}  // namespace reference
