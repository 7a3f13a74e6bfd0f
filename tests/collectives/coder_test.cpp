// The kernels' coder against the specification. SEED in the environment varies the blocks, and ROUNDS sets
// how many there are.
#include "tests/collectives/coder.h"

#include <gtest/gtest.h>

#include "fused_kernels/schedule/coding.h"
#include "tests/collectives/data.h"

namespace {

using reference::Bytes;

uint64_t from_environment(const char *name, uint64_t fallback) {
  const char *text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 0) : fallback;
}

class Coder : public testing::TestWithParam<arx_dtype> {
 protected:
  void SetUp() override {
    if (const std::string reason = coder::start(); !reason.empty()) GTEST_SKIP() << reason;
  }

  // Returns the coded size.
  size_t check(const Bytes &plain) const {
    const Bytes block = coder::code(dtype, plain), specified = reference::code_block(dtype, plain);
    EXPECT_EQ(block.size(), specified.size());
    EXPECT_LE(block.size(), arx_max_coded_bytes(dtype, plain.size()));
    EXPECT_TRUE(reference::decode_block(dtype, block, plain.size()) == plain);
    EXPECT_TRUE(coder::decode(dtype, specified, plain.size()) == plain);
    EXPECT_TRUE(coder::decode(dtype, block, plain.size()) == plain);
    return block.size();
  }

  double share_of(const Bytes &plain) const {
    return static_cast<double>(check(plain)) / static_cast<double>(plain.size());
  }

  const arx_dtype dtype = GetParam();
  const uint64_t rounds = from_environment("ROUNDS", 80);
  data::Random random{from_environment("SEED", 1)};
};

TEST_P(Coder, EveryValueComesBack) {
  for (const uint32_t step : {1, 129, 40503}) {  // which decides each value's company
    Bytes plain;
    for (uint32_t i = 0; i < 1 << 16; i++)
      plain.insert(plain.end(), {uint8_t(i * step), uint8_t(i * step >> 8)});
    check(plain);
  }
}

TEST_P(Coder, AnyBlockComesBack) {
  for (uint64_t i = 0; i < rounds && !HasFailure(); i++) {
    SCOPED_TRACE(i);
    Bytes plain = random.motley(4096, dtype);
    plain.resize(random.below(8193));
    check(plain);
  }
  check({});
}

TEST_P(Coder, EveryNumberOfEscapes) {
  Bytes plain;
  for (uint32_t zeros = 290; zeros < 350;
       zeros++) {  // round the number at which the exponents are stored whole
    for (uint32_t i = 0; i < 512; i++)
      reference::append(plain, dtype, i % 4 * 128 + i / 4 < zeros ? 0 : 1.5F);
  }
  size_t listed = 0;
  for (uint32_t zeros = 290; zeros < 350; zeros++)
    listed += arx_min(arx_round_up(zeros, arx_list_unit(dtype)), ARX_TILE_LIST);
  EXPECT_EQ(check(plain), arx_coded_bytes(dtype, plain.size(), listed));
}

TEST_P(Coder, NormalValuesShrinkAndNoiseGrowsLittle) {
  const struct {
    double normal, made_from_bf16, noise;
  } limits[] = {{0.712, 0.712, 1.008}, {0.903, 0.716, 1.196}, {0.859, 0.359, 1.004}};
  EXPECT_LT(share_of(random.normal(1 << 16, dtype)), limits[dtype].normal);
  EXPECT_LT(share_of(data::widened(random.normal(1 << 16), dtype)), limits[dtype].made_from_bf16);
  EXPECT_LT(share_of(Bytes(1 << 16)), 0.7);
  EXPECT_LT(share_of(random.noise(ARX_MAX_CHUNK)), limits[dtype].noise);
}

TEST_P(Coder, EveryFlippedBitIsFoundOrIsPadding) {
  Bytes plain = random.normal(512, dtype);
  const Bytes noise = random.noise(arx_tile_bytes(dtype));
  plain.insert(plain.end(), noise.begin(), noise.end());
  const Bytes block = reference::code_block(dtype, plain);
  size_t harmless = 0;
  for (size_t at = 0; at < block.size(); at++) {
    Bytes damaged = block;
    damaged[at] ^= 1 << random.below(8);
    const std::optional<Bytes> decoded = coder::decode(dtype, damaged, plain.size());
    ASSERT_TRUE(!decoded || decoded == plain) << at;
    harmless += decoded.has_value();
  }
  // fp16 has no use for the top three bits of an exponent that is stored whole.
  EXPECT_LT(harmless, 2U * ARX_PACK + (dtype == ARX_FP16 ? ARX_TILE_VALUES / 2 : 0));
}

TEST_P(Coder, DamageIsJudgedAsSpecified) {
  uint64_t refused = 0;
  for (uint64_t i = 0; i < 4 * rounds; i++) {
    const Bytes plain = random.motley(1 + random.below(2048), dtype);
    const size_t tiles = arx_tiles(dtype, plain.size());
    Bytes block = reference::code_block(dtype, plain);
    const bool in_entries = i % 2;
    const size_t at = in_entries ? tiles * ARX_TILE_FIXED + random.below(tiles * ARX_TILE_ENTRY)
                                 : random.below(block.size());
    const Bytes junk = i % 8 < 2 ? Bytes(random.below(2000), 0xff) : random.noise(1 + random.below(8));
    std::copy_n(junk.begin(), std::min(junk.size(), block.size() - at), block.data() + at);
    if (i % 16 == 15) block.resize(random.below(block.size()));
    const std::optional<Bytes> decoded = coder::decode(dtype, block, plain.size());
    ASSERT_TRUE(decoded == reference::decode_block(dtype, block, plain.size())) << i;
    refused += !decoded;
  }
  EXPECT_GT(refused, 3 * rounds);
}

INSTANTIATE_TEST_SUITE_P(Types, Coder, testing::Values(ARX_BF16, ARX_FP16, ARX_FP32));

}  // namespace
