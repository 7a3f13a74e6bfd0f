// Thresholds that began as an estimate. No test can count on a quiet host, so the linker lets this file say
// which of the real measurements are sound: those that box 0 makes once it has set `quiet`.
#include <atomic>
#include <thread>

#include "fused_kernels/schedule/thresholds.h"
#include "tests/collectives/cpu.h"
#include "tests/collectives/harness.h"

namespace {

constexpr arx_speed kEstimate{8000, 100000, false}, kSound{8000, 4000000, true};
constexpr uint64_t kQuietMark = 1;
std::atomic<bool> steered, quiet;
std::atomic<int> sound_verdicts;

size_t limit_of(const Group &group) {
  arx_comm_info info{};
  EXPECT_OK(arx_comm_get_info(group.comm, &info));
  return info.one_shot_bytes;
}

class Retune : public testing::Test {
 protected:
  void SetUp() override { steered = true, quiet = false, sound_verdicts = 0; }
  void TearDown() override { steered = false; }

  const Shape between{Kind::kAllReduce, 16384};  // one shot by the estimate, and two by the correction
};

TEST_F(Retune, AllRanksChangeAtTheSameCall) {
  const Group group;
  const Call call(group, between);
  EXPECT_GT(group.info.one_shot_bytes, 64U << 10);
  job::barrier();
  quiet = true;
  // Calls go on through the votes, with pauses that grow until one is long enough to measure in.
  job::Members members = job::everyone();
  std::vector<char> corrected(members.size());
  for (uint64_t pause = ARX_MS; corrected != std::vector<char>(members.size(), 1); pause += pause / 8) {
    arx_sleep(pause + job::box() * ARX_MS);
    call.run();
    const char mine = limit_of(group) < (32U << 10) ? 1 : 0;
    job::all_gather(&members, &mine, corrected.data(), 1);
  }
  call.run();
}

TEST_F(Retune, NotWhileOneRankIsACallAhead) {
  const Group group;
  const Call call(group, between);
  const uint64_t before = arx::peek(&arx::launches);
  std::thread ahead;
  if (job::box() == 0) {
    ahead = std::thread([&] { call.run(); });
    await([&] { return arx::peek(&arx::launches) > before; });
    quiet = true;
  }
  await([] { return sound_verdicts >= 2; });
  EXPECT_EQ(limit_of(group), group.info.one_shot_bytes);
  job::barrier();
  job::box() == 0 ? ahead.join() : call.run();
  await([&] { return limit_of(group) != group.info.one_shot_bytes; });
  call.run();
}

TEST_F(Retune, NotOnceAGraphHasAPlan) {
  const Log log("because a graph has been captured");
  const Group group;
  const Buffer buffer(16);
  auto *const capturing = reinterpret_cast<arx_stream>(job::box() == 1 ? buffer.get() : nullptr);
  EXPECT_OK(arx_all_reduce(group.comm, buffer.get(), buffer.get(), 8, ARX_BF16, ARX_SUM, capturing));
  quiet = true;
  await(Log::heard);
  EXPECT_EQ(limit_of(group), group.info.one_shot_bytes);
  Call(group, between).run();
}

}  // namespace

extern "C" {

bool __real_arx_probe_advance(void *probe, arx_sample *sample);
arx_speed __real_arx_judge_speed(const arx_network *network, const arx_sample *samples);

bool __wrap_arx_probe_advance(void *probe, arx_sample *sample) {
  const bool done = __real_arx_probe_advance(probe, sample);
  if (done && steered && quiet) sample->port_ns = kQuietMark;
  return done;
}

arx_speed __wrap_arx_judge_speed(const arx_network *network, const arx_sample *samples) {
  if (!steered) return __real_arx_judge_speed(network, samples);
  if (samples[0].port_ns != kQuietMark) return kEstimate;
  sound_verdicts++;
  return kSound;
}
}
