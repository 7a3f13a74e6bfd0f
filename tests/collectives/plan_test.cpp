#include "fused_kernels/schedule/plan.h"

#include <gtest/gtest.h>

#include "fused_kernels/api/budget.h"
#include "fused_kernels/schedule/thresholds.h"

namespace {

void check_plan(const arx_tuning &tuning, int world, arx_kernel kernel, uint64_t total) {
  const auto dtype = static_cast<arx_dtype>(total / 2 % 3);
  const arx_plan plan = arx_plan_call(&tuning, world, kernel, dtype, ARX_SUM, total);
  EXPECT_GE(plan.shard * (kernel == ARX_KERNEL_ONE_SHOT ? 1 : world), total);
  EXPECT_EQ(plan.chunk % ARX_PACK, 0U);
  EXPECT_LE(plan.form == ARX_COMPRESSED ? arx_max_coded_bytes(dtype, plan.chunk) : plan.chunk,
            plan.form == ARX_UNFLAGGED ? uint64_t{ARX_FLAGLESS_CHUNK} : tuning.capacity);
  EXPECT_TRUE(plan.form != ARX_UNFLAGGED || plan.rounds == 1);
  EXPECT_GE(plan.rounds * plan.chunk, plan.shard);
  EXPECT_LT((plan.rounds - 1) * plan.chunk, plan.shard) << "an empty round";
}

TEST(Plan, RoundsCoverEverySizeAndFitTheirSlots) {
  for (const arx_tuning &tuning : {arx_tuning{4096, 0},
                                   {120 << 10, 0},
                                   {120 << 10, 1024},
                                   {8192, 4 << 20},
                                   {4096, 0, 0, 0, 1},
                                   {256 << 10, 0, 0, 0, 8192},
                                   {120 << 10, 1024, 0, 0, 1},
                                   {120 << 10, 1024, 0, 0, 0, true},
                                   {8192, 0, 0, 0, 0, true}}) {
    for (const int world : {1, 2, 3, 7, 16}) {
      for (uint64_t bytes = 2; bytes * world <= ARX_MAX_CALL_BYTES; bytes += bytes / 14 * 2 + 2) {
        check_plan(tuning, world, ARX_KERNEL_ONE_SHOT, bytes);
        check_plan(tuning, world, ARX_KERNEL_TWO_SHOT, bytes);
        check_plan(tuning, world, ARX_KERNEL_REDUCE_SCATTER, bytes * world);
      }
    }
  }
}

TEST(Plan, LargeCallsHaveAPipelineAndSmallOnesOneRound) {
  const arx_tuning tuning{120 << 10};
  EXPECT_EQ(arx_plan_call(&tuning, 4, ARX_KERNEL_ONE_SHOT, ARX_BF16, ARX_SUM, 8 << 10).rounds, 1U);
  EXPECT_GE(arx_plan_call(&tuning, 4, ARX_KERNEL_REDUCE_SCATTER, ARX_BF16, ARX_SUM, 8 << 20).rounds, 20U);
}

TEST(Plan, AGroupOfReducesTakesTheRoundsOfOneReduceScatter) {
  const arx_tuning tuning{120 << 10, 0, 0, 32 << 10};
  const uint64_t mib = 1 << 20, bytes[] = {2 * mib, 2 * mib - 8192, 2 * mib - 16384, 2 * mib - 2};
  const arx_plan even = arx_plan_call(&tuning, 4, ARX_KERNEL_REDUCE_SCATTER, ARX_BF16, ARX_SUM, 8 * mib);
  for (int rank = 0; rank < 4; rank++) {
    const arx_reduce_plan plan = arx_plan_reduce(&tuning, 4, rank, ARX_BF16, ARX_SUM, bytes);
    EXPECT_EQ(plan.spread, 0U);
    EXPECT_EQ(plan.together.rounds, even.rounds);
    EXPECT_EQ(plan.together.shard, bytes[rank]);
  }
}

TEST(Plan, OnlyASumThatWouldSwampItsRootIsSpread) {
  const arx_tuning tuning{120 << 10, 0, 0, 32 << 10};
  const auto spread = [&](std::vector<uint64_t> bytes) {
    return arx_plan_reduce(&tuning, static_cast<int>(bytes.size()), 0, ARX_BF16, ARX_SUM, bytes.data())
        .spread;
  };
  EXPECT_EQ(spread({8192, 32 << 20, 8192, 0}), 0b0010U);
  EXPECT_EQ(spread({0, 0, 0, 8 << 20}), 0b1000U);
  EXPECT_EQ(spread({0, 0, 0, 8192}), 0U);
  EXPECT_EQ(spread({8 << 20, 7 << 20, 6 << 20, 0}), 0U);
  EXPECT_EQ(spread({0, 8 << 20}), 0U);
  EXPECT_EQ(spread({8 << 20, 0, 0, 0, 0, 0, 0, 8 << 20}), 0b10000001U);
}

const arx_network kSwitch{4, 1, false, true, {3, 3}};
constexpr uint64_t kPortNs = 41943;  // for a MiB at 200 Gb/s

arx_tuning tuning_for(arx_speed speed, arx_network network = kSwitch) {
  arx_tuning tuning{256 << 10, 0, ARX_MAX_CALL_BYTES};
  arx_fit_tuning(&network, &speed, &tuning);
  return tuning;
}

arx_speed estimate(arx_sample sample) { return arx_estimate_speed(&kSwitch, std::vector(4, sample).data()); }

TEST(Thresholds, ChunksGrowWithTheLinksSpeedAndLatency) {
  const auto chunk_for = [](arx_speed speed) {
    const arx_tuning tuning = tuning_for(speed);
    return arx_plan_call(&tuning, 4, ARX_KERNEL_TWO_SHOT, ARX_BF16, ARX_SUM, 1 << 30).chunk;
  };
  EXPECT_EQ(chunk_for({12000, 1000000}), 32U << 10);
  EXPECT_EQ(chunk_for({4000, 160000}), 128U << 10);
  EXPECT_EQ(chunk_for({900000, 120000}), 256U << 10);
}

TEST(Thresholds, CodingStartsSoonerOnSlowLinksAndForBf16) {
  arx_network network = kSwitch;
  network.chooses_coding = true;
  const auto coded = [&](uint64_t mib_ns, arx_dtype dtype, uint64_t bytes) {
    const arx_tuning tuning = tuning_for({12000, mib_ns}, network);
    return arx_is_coded(arx_plan_call(&tuning, 4, ARX_KERNEL_TWO_SHOT, dtype, ARX_SUM, bytes).signature);
  };
  EXPECT_FALSE(coded(1000000, ARX_BF16, 128 << 10));
  EXPECT_TRUE(coded(1000000, ARX_BF16, 256 << 10));
  EXPECT_FALSE(coded(125000, ARX_BF16, 256 << 10));
  EXPECT_TRUE(coded(125000, ARX_BF16, 2 << 20));
  EXPECT_FALSE(coded(125000, ARX_FP16, 2 << 20));
  EXPECT_TRUE(coded(125000, ARX_FP16, 4 << 20));
  EXPECT_TRUE(coded(125000, ARX_FP32, 3 << 20));
}

TEST(Thresholds, OnlyASmallBroadcastGoesStraightToEveryRank) {
  const auto kernel_for = [](int world, uint64_t mib_ns, uint64_t bytes) {
    const arx_tuning tuning = tuning_for({6000, mib_ns}, {world, 1, false, true, {world - 1, world - 1}});
    return arx_signature_kernel(arx_plan_broadcast(&tuning, world, 1, ARX_BF16, bytes).signature);
  };
  EXPECT_EQ(kernel_for(4, 1000000, 32 << 10), ARX_KERNEL_BROADCAST);
  EXPECT_EQ(kernel_for(4, 1000000, 64 << 10), ARX_KERNEL_CHAINED_BROADCAST);
  EXPECT_EQ(kernel_for(4, 125000, 64 << 10), ARX_KERNEL_BROADCAST);
  EXPECT_EQ(kernel_for(2, 1000000, 1 << 30), ARX_KERNEL_BROADCAST);
}

TEST(Thresholds, LargeCallsOnSlowLinksLeaveBlocksFree) {
  const arx_tuning slow = tuning_for({6000, 1000000}), fast = tuning_for({6000, 125000});
  EXPECT_EQ(arx_plan_blocks(&slow, 1000), 6U);
  EXPECT_EQ(arx_plan_blocks(&slow, 10), 10U);
  EXPECT_EQ(arx_plan_blocks(&fast, 1000), ARX_MAX_BLOCKS);
}

TEST(Thresholds, OnlyLargeCallsWithBlocksToSpareHaveHelpers) {
  EXPECT_EQ(arx_plan_helpers(12, ARX_LARGE_ROUNDS), 8U);
  EXPECT_EQ(arx_plan_helpers(12, ARX_LARGE_ROUNDS - 1), 0U);
  EXPECT_EQ(arx_plan_helpers(6, 1000), 0U);  // they would all stay
}

TEST(Thresholds, ASteadyPaceBelowThePortsRateIsBelieved) {
  const arx_speed speed = estimate({kPortNs, 330000, 1010000});
  EXPECT_TRUE(speed.measured);
  EXPECT_EQ(speed.mib_ns, 3 * 330000);
}

TEST(Thresholds, StalledBurstsDoNotMoveThem) {
  const arx_speed quiet = estimate({kPortNs, 330000, 1010000});
  const arx_speed busy = estimate({kPortNs, 330000, 21000000});
  EXPECT_EQ(busy.mib_ns, quiet.mib_ns);
  EXPECT_EQ(busy.round_ns, quiet.round_ns);
}

TEST(Thresholds, ThePortsRateStandsInForAPaceThatIsMissingOrTooGood) {
  for (const uint64_t send_ns : {0, 100}) {
    const arx_speed speed = estimate({kPortNs, send_ns, 21000000});
    EXPECT_FALSE(speed.measured);
    EXPECT_EQ(speed.mib_ns, 3 * kPortNs);
  }
}

TEST(Thresholds, APaceIsNoSlowerThanAWholeBurstWas) {
  EXPECT_EQ(estimate({kPortNs, 7000000, 1000000}).mib_ns, 1000000U);
}

TEST(Thresholds, OneStalledRankSpoilsNothing) {
  std::vector<arx_sample> samples(4, {kPortNs, 330000, 1010000});
  samples[2] = {kPortNs, 7000000, 30000000};
  EXPECT_EQ(arx_estimate_speed(&kSwitch, samples.data()).mib_ns, 3 * 330000);
}

TEST(Thresholds, OnlyManyIntervalsThatAgreeMakeAPace) {
  const auto pace = [](std::vector<uint64_t> times) { return arx_steady_pace(times.data(), times.size()); };
  EXPECT_EQ(pace({300, 9000, 310, 290, 305}), 305U);
  EXPECT_EQ(pace({300, 310, 290}), 0U);
  EXPECT_EQ(pace({10, 100, 1000, 10000, 100000}), 0U);
}

TEST(Thresholds, APairHasNoLimitToLog) {
  const arx_speed speed{13000, 330000, true};
  const arx_tuning tuning = tuning_for(speed, {2, 1, false, false, {1, 1}});
  char text[256];
  arx_describe_tuning(&tuning, &speed, text, sizeof text);
  EXPECT_STREQ(text,
               "chunks up to 64 KiB, one shot at every size (for gathers of 13000 ns, and 330000 ns a MiB as "
               "measured)");
}

TEST(Budget, SlotsFitTheOfferOrAreTheSmallest) {
  for (const int fifos : {4, 11, 31, 95}) {
    for (const uint64_t budget_share : {0, 1 << 20, 9 << 20, 21 << 20}) {
      arx_tuning tuning{};
      arx_size_slots(budget_share, 4, fifos, &tuning);
      const bool is_smallest = tuning.capacity == 4096 && !tuning.has_flagless;
      EXPECT_TRUE(is_smallest || arx_pinned_bytes(&tuning, 4, fifos) <= budget_share);
      EXPECT_EQ(tuning.capacity % ARX_LINE, 0U);
    }
  }
}

}  // namespace
