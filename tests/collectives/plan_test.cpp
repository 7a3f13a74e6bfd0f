#include "fused_kernels/schedule/plan.h"

#include <gtest/gtest.h>

#include "fused_kernels/api/budget.h"
#include "fused_kernels/proxy/calibrate.h"

namespace {

void check_plan(const arx_tuning &tuning, int world, arx_kernel kernel, uint64_t total) {
  const arx_plan plan = arx_plan_call(&tuning, world, kernel, ARX_BF16, ARX_SUM, total);
  EXPECT_GE(plan.shard * (kernel == ARX_ONE_SHOT ? 1 : world), total);
  EXPECT_EQ(plan.chunk % ARX_PACK, 0U);
  EXPECT_LE(plan.chunk, tuning.capacity);
  EXPECT_GE(plan.rounds * plan.chunk, plan.shard);
  EXPECT_LT((plan.rounds - 1) * plan.chunk, plan.shard) << "an empty round";
}

TEST(Plan, RoundsCoverEverySizeAndFitTheirSlots) {
  for (const arx_tuning tuning : {arx_tuning{4096, 0}, {120 << 10, 0}, {120 << 10, 1024}, {8192, 4 << 20}}) {
    for (const int world : {1, 2, 3, 7, 16}) {
      for (uint64_t bytes = 2; bytes * world <= ARX_MAX_CALL_BYTES; bytes += bytes / 14 * 2 + 2) {
        check_plan(tuning, world, ARX_ONE_SHOT, bytes);
        check_plan(tuning, world, ARX_TWO_SHOT, bytes);
        check_plan(tuning, world, ARX_REDUCE_SCATTER, bytes * world);
      }
    }
  }
}

TEST(Plan, LargeCallsHaveAPipelineAndSmallOnesOneRound) {
  const arx_tuning tuning{120 << 10};
  EXPECT_EQ(arx_plan_call(&tuning, 4, ARX_ONE_SHOT, ARX_BF16, ARX_SUM, 8 << 10).rounds, 1U);
  EXPECT_GE(arx_plan_call(&tuning, 4, ARX_REDUCE_SCATTER, ARX_BF16, ARX_SUM, 8 << 20).rounds, 20U);
}

TEST(Plan, ChunksGrowWithTheLinksSpeedAndLatency) {
  const auto chunk_for = [](arx_speed speed) {
    const arx_tuning tuning{256 << 10, 0, 0, arx_ample_chunk(&speed)};
    return arx_plan_call(&tuning, 4, ARX_TWO_SHOT, ARX_BF16, ARX_SUM, 1 << 30).chunk;
  };
  EXPECT_EQ(chunk_for({12000, 1000000}), 32U << 10);
  EXPECT_EQ(chunk_for({4000, 120000}), 128U << 10);
  EXPECT_EQ(chunk_for({900000, 120000}), 256U << 10);
}

TEST(Budget, SlotsFitTheOfferOrAreTheSmallest) {
  for (const int places : {4, 11, 31, 95}) {
    for (const uint64_t offer : {0, 1 << 20, 9 << 20, 21 << 20}) {
      const uint64_t capacity = arx_slot_capacity(offer, places);
      EXPECT_TRUE(capacity == 4096 || arx_pinned_bytes(capacity, places) <= offer);
      EXPECT_EQ(capacity % ARX_LINE, 0U);
    }
  }
}

}  // namespace
