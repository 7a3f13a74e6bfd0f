// The statistics, and the number formats and data on which every check rests.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "bench/pattern.h"
#include "bench/statistics.h"

namespace {

TEST(Statistics, GivesMedianP95AndCv) {
  std::vector<double> samples = {9, 2, 4, 4, 5, 7, 4, 5};
  const statistics found = statistics_of(samples.data(), 8);
  EXPECT_DOUBLE_EQ(found.median, 4.5);
  EXPECT_NEAR(found.p95, 8.3, 1e-9);
  EXPECT_NEAR(found.cv, std::sqrt(32.0 / 7) / 5, 1e-9);
  double one = 3;
  EXPECT_EQ(statistics_of(&one, 1).p95, 3);
  EXPECT_EQ(statistics_of(&one, 1).cv, 0);
}

TEST(Formats, DecodeKnownValues) {
  EXPECT_EQ(decode(ELEMENT_FP16, 0x3c00), 1);
  EXPECT_EQ(decode(ELEMENT_FP16, 0xfbff), -65504);
  EXPECT_EQ(decode(ELEMENT_FP16, 0x0001), 0x1p-24F);
  EXPECT_EQ(decode(ELEMENT_FP8, 0x7e), 448);
  EXPECT_EQ(decode(ELEMENT_FP8, 0x81), -0x1p-9F);
  EXPECT_EQ(decode(ELEMENT_BF16, 0x3fc0), 1.5);
  for (element type : {ELEMENT_BF16, ELEMENT_FP16})
    EXPECT_TRUE(std::isnan(decode(type, 0xffff))) << "the poison";
}

TEST(Formats, RoundToNearestEvenEverywhere) {
  for (const auto &[type, largest] : {std::pair{ELEMENT_FP16, 0x7bffU}, {ELEMENT_BF16, 0x7f7fU}})
    for (uint32_t bits = 0; bits < largest; bits++) {
      const float low = decode(type, bits), middle = low + (decode(type, bits + 1) - low) / 2;
      ASSERT_EQ(encode(type, -low), bits | 0x8000);
      ASSERT_EQ(encode(type, std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(encode(type, middle), bits + bits % 2);
      ASSERT_EQ(encode(type, std::nextafter(middle, INFINITY)), bits + 1);
    }
}

TEST(Pattern, AnyOrderAllowsANegativeZeroAndAPartialSumThatOverflows) {
  const auto wrong = [](std::vector<float> parts, float result) {
    uint16_t file[3], got = encode(ELEMENT_FP16, result);
    for (int rank = 0; rank < 3; rank++) file[rank] = encode(ELEMENT_FP16, parts[rank]);
    pattern sum = {PATTERN_SUM, ELEMENT_FP16, ELEMENT_FP16, 0, 3};
    sum.any_order = true, sum.data = DATA_FILE, sum.file = file, sum.file_count = 3;
    check_result found = {};
    pattern_check(&sum, &got, 0, &found);
    return found.wrong;
  };
  EXPECT_EQ(wrong({-0.0F, -0.0F, -0.0F}, -0.0F), 0U);
  EXPECT_EQ(wrong({-0.0F, -0.0F, -0.0F}, 0x1p-24F), 1U);
  EXPECT_EQ(wrong({4e4F, 4e4F, -4e4F}, INFINITY), 0U);
  EXPECT_EQ(wrong({2e4F, 2e4F, -2e4F}, INFINITY), 1U);
}

// The coder has a window of seven exponents.
TEST(Pattern, SumsOfNoiseAreNoiseToo) {
  pattern sum = {PATTERN_SUM, ELEMENT_BF16, ELEMENT_BF16, 0, 16, 1};
  sum.data = DATA_NOISE;
  int exponents[256] = {};
  float slack = 0;
  for (uint64_t i = 0; i < 4096; i++) exponents[pattern_bits(&sum, i, &slack) >> 7 & 0xff]++;
  for (const int count : exponents) EXPECT_LT(count, 4096 / 32);
}

TEST(Pattern, AnyOrderAllowsRoundingButNotAMissingRank) {
  for (element type : {ELEMENT_BF16, ELEMENT_FP16, ELEMENT_FP32})
    for (int world : {2, 3, 16}) {
      pattern sum = {PATTERN_SUM, type, type, 0, world, 1};
      sum.any_order = true;
      check_result whole = {}, short_of_one = {};
      std::vector<uint32_t> data(4096);
      for (uint64_t i = 0; i < data.size(); i++) {
        float value = 0;
        for (int rank = world - 1; rank >= 0; rank--) {
          store_element(type, data.data(), i, encode(type, value));
          if (rank == 0) pattern_check(&sum, data.data(), i, &short_of_one);
          value = rounded(type, value + input(&sum, rank, i));
        }
        store_element(type, data.data(), i, encode(type, value));
        pattern_check(&sum, data.data(), i, &whole);
      }
      EXPECT_EQ(whole.wrong, 0U) << type << " " << world;
      EXPECT_EQ(whole.inexact > 100, world > 2) << type << " " << world;
      EXPECT_GT(short_of_one.wrong, 100U) << type << " " << world;
    }
}

TEST(Pattern, NormalDataHasTheMomentsOfTheStandardNormal) {
  pattern data = {PATTERN_INPUT, ELEMENT_BF16};
  data.data = DATA_NORMAL;
  constexpr int kCount = 100000;
  double sum = 0, squares = 0, beyond_two = 0;
  for (uint64_t i = 0; i < kCount; i++) {
    const double value = input(&data, 1, i);
    sum += value, squares += value * value, beyond_two += std::abs(value) > 2;
  }
  EXPECT_NEAR(sum / kCount, 0, 0.01);
  EXPECT_NEAR(squares / kCount, 1, 0.02);
  EXPECT_NEAR(beyond_two / kCount, 0.0455, 0.004);
}

TEST(Pattern, FinalizeReadsEachExpertRowOnce) {
  pattern data = {};
  data.expert_rows = 24 * 1024;
  std::set<uint64_t> rows;
  for (uint64_t slot = 0; slot < data.expert_rows; slot++) rows.insert(position(&data, 3, slot));
  EXPECT_EQ(rows.size(), data.expert_rows);
}

}  // namespace
