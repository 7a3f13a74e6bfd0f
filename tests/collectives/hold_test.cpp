// The state machine that decides how long a failed call holds its stream.
#include "fused_kernels/api/hold.h"

#include <gtest/gtest.h>

#include <random>

namespace {

constexpr uint64_t kShort = 5, kLong = 120;

struct Comm {
  Comm(std::initializer_list<arx_hold_event> events = {}) {
    arx_hold_start(&hold, &limit);
    for (const arx_hold_event event : events) arx_hold_notify(&hold, event);
  }
  ~Comm() { arx_hold_stop(&hold); }
  Comm(const Comm &) = delete;
  Comm &operator=(const Comm &) = delete;

  arx_hold hold{kShort, kLong};
  uint64_t limit = 0;
};

TEST(Hold, OnlyAProgramThatHasSeenTheFailureCanTearItDown) {
  EXPECT_EQ(Comm({ARX_CALL_QUEUED}).limit, kShort);
  EXPECT_EQ(Comm({ARX_CALL_QUEUED, ARX_CHECK_PASSED, ARX_TEARDOWN_BEGINS}).limit, kShort);
  EXPECT_EQ(Comm({ARX_CALL_QUEUED, ARX_CALL_REFUSED}).limit, kShort);
  EXPECT_EQ(Comm({ARX_CALL_QUEUED, ARX_CHECK_FAILED}).limit, kLong);
  EXPECT_EQ(Comm({ARX_CALL_REFUSED, ARX_TEARDOWN_BEGINS}).limit, 0U);
  EXPECT_EQ(Comm({ARX_CHECK_FAILED, ARX_TEARDOWN_BEGINS, ARX_TEARDOWN_ENDS}).limit, 0U);
}

TEST(Hold, ATeardownReleasesTheOthersOnlyWhileItLastsAndIfAllAreChecked) {
  const Comm other({ARX_CALL_QUEUED, ARX_CHECK_PASSED});
  Comm failed({ARX_CHECK_FAILED, ARX_TEARDOWN_BEGINS});
  EXPECT_EQ(other.limit, 0U);
  {
    const Comm unchecked({ARX_CALL_QUEUED});
    EXPECT_EQ(other.limit, kShort);
    EXPECT_EQ(unchecked.limit, kShort);
    EXPECT_EQ(failed.limit, 0U);
  }
  arx_hold_notify(&failed.hold, ARX_TEARDOWN_ENDS);
  EXPECT_EQ(other.limit, kLong);
}

TEST(Hold, AnEnforcedHoldOutlastsATeardownButNotAnAbort) {
  Comm comm({ARX_CHECK_FAILED, ARX_TEARDOWN_BEGINS});
  arx_hold_enforce(&comm.hold, true);
  EXPECT_EQ(comm.limit, kLong);
  arx_hold_release(&comm.hold);
  EXPECT_EQ(comm.limit, 0U);
}

// What the program has done, kept as separate facts.
struct History {
  bool used, checks, knows, tearing_down, torn_down;

  void add(arx_hold_event event) {
    used |= event == ARX_CALL_QUEUED || event == ARX_CALL_REFUSED;
    checks |= event == ARX_CHECK_PASSED || event == ARX_CHECK_FAILED;
    knows |= event == ARX_CALL_REFUSED || event == ARX_CHECK_FAILED;
    if (event == ARX_TEARDOWN_BEGINS && knows) tearing_down = torn_down = true;
    if (event == ARX_TEARDOWN_ENDS) tearing_down = false;
  }

  bool would_miss_a_failure() const { return used && !checks && !torn_down; }
};

TEST(Hold, RandomEventsGiveTheLimitsThatTheHistoriesCallFor) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test is to repeat
  for (int run = 0; run < 2000; run++) {
    Comm comms[2];
    History past[2] = {};
    for (int step = 0; step < 10; step++) {
      const size_t which = random() % 2;
      const auto event = static_cast<arx_hold_event>(random() % ARX_HOLD_EVENTS);
      arx_hold_notify(&comms[which].hold, event);
      past[which].add(event);
      uint64_t expected = past[0].knows || past[1].knows ? kLong : kShort;
      if (past[0].tearing_down || past[1].tearing_down) expected = 0;
      if (past[0].would_miss_a_failure() || past[1].would_miss_a_failure()) expected = kShort;
      for (const int i : {0, 1})
        ASSERT_EQ(comms[i].limit, past[i].torn_down ? 0 : expected) << "run " << run << ", step " << step;
    }
  }
}

}  // namespace
