// Calls in graphs, in long runs and on several communicators, with threads and ranks that fall behind.
#include <algorithm>
#include <atomic>
#include <list>
#include <thread>

#include "base/clock.h"
#include "fused_kernels/schedule/geometry.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

std::vector<Call> mixed_calls(const Group &group) {
  const size_t large = thorough() ? 700001 : 30001;
  std::vector<Call> calls;
  for (const size_t count : {size_t{8}, large}) {
    for (const Kind kind : kKinds) calls.emplace_back(group, Shape{kind, count}, calls.size());
  }
  return calls;
}

void queue_all(const std::vector<Call> &calls) {
  for (const Call &call : calls) call.queue();
}

void check_all(const std::vector<Call> &calls) {
  for (const Call &call : calls) call.check();
}

void run_all(const std::vector<Call> &calls) {
  queue_all(calls);
  check_all(calls);
}

void replay_among_eager_calls(const Group &group, std::vector<Call> captured) {
  const std::function<void()> replay = backend::capture([&] { queue_all(captured); });
  for (size_t turn = 1; turn <= (thorough() ? 6 : 2); turn++) {
    for (Call &call : captured) call.refill(turn);
    const Call eager(group, {kKinds[turn % std::size(kKinds)], 5000 * turn}, turn);
    replay();
    eager.queue();
    if (turn % 3 == 0) replay();
    check_all(captured);
    eager.check();
  }
}

TEST(Order, GraphsReplayAmongEagerCalls) {
  const Group group;
  replay_among_eager_calls(group, mixed_calls(group));
}

TEST(Order, GraphsReplayCallsWithHelpers) {
  const Group group(kUnmeasured);
  std::vector<Call> calls;
  for (const Kind kind : {Kind::kAllReduce, Kind::kReduceScatter})
    calls.emplace_back(group, Shape{kind, size_t{20000} * job::size()}, calls.size());
  replay_among_eager_calls(group, std::move(calls));
}

// Five sizes take turns in sixteen slots, so every reuse of a slot has another length and other data.
TEST(Order, LongRunWithoutWaiting) {
  const Group group;
  std::vector<Call> calls;
  const size_t counts[] = {1, 4096, 8, 12000, 100};
  for (size_t i = 0; i < (thorough() ? 300 : 50); i++) {
    calls.emplace_back(group, Shape{i % 7 == 6 ? Kind::kReduceScatter : Kind::kAllReduce, counts[i % 5]}, i);
  }
  for (int lap = 0; lap < (thorough() ? 10 : 0); lap++) queue_all(calls);
  run_all(calls);
}

// Keeps the progress thread from its work, as a busy scheduler might.
struct Hiccups : arx_poller {
  Hiccups() : arx_poller{sleep_sometimes, nullptr} { arx_poller_add(this); }
  ~Hiccups() { arx_poller_remove(this); }

  static bool sleep_sometimes(arx_poller *self, uint64_t /*now*/) {
    if (static_cast<Hiccups *>(self)->due.exchange(false)) arx_sleep(50 * ARX_MS);
    return false;
  }

  std::atomic<bool> due{false};
};

TEST(Order, NoDoorbellIsMissedWhileAThreadSleeps) {
  const Group group;
  Hiccups hiccups;
  for (int sleeper = 0; sleeper < std::min(job::size(), 3); sleeper++) {
    const std::vector<Call> calls = {Call(group, {Kind::kAllReduce, 8}, sleeper),
                                     Call(group, {Kind::kAllReduce, 32768}, sleeper)};
    if (sleeper == 2) arx_sleep(ARX_SECOND);  // past ARX_IDLE_SPIN_MS
    hiccups.due = job::box() == sleeper;
    run_all(calls);
  }
}

TEST(Order, BesideAKernelThatHogsTheGpu) {
  if (!backend::is_gpu()) GTEST_SKIP() << "on the CPU, every fifth launch has one resident block";
  const Group group;
  const std::vector<Call> calls = mixed_calls(group);
  backend::beside_a_hog([&] {
    job::barrier();
    queue_all(calls);
  });
  check_all(calls);
}

TEST(Groups, RanksInAnyOrderOnTheCables) {
  job::Members members = job::everyone();
  std::stable_partition(members.begin(), members.end(), [](int box) { return box % 2 == 1; });
  const Group shuffled({}, members);
  const Group straight;
  const std::vector<Call> first = mixed_calls(shuffled);
  const std::vector<Call> second = mixed_calls(straight);
  for (size_t i = 0; i < first.size(); i++) {
    first[i].queue();
    second[i].queue();
  }
  check_all(first);
  check_all(second);
}

TEST(Groups, EveryOtherBox) {
  Group().destroy();  // starts the fabric, also on the boxes that only relay
  job::Members members;
  for (int box = 0; box < job::size(); box += 2) members.push_back(box);
  if (job::box() % 2 == 0) {
    const Group group({}, members);
    run_all(mixed_calls(group));
  }
  job::barrier();
}

TEST(Groups, EverySize) {
  for (job::Members members = job::everyone(); members.size() > 1; members.pop_back()) {
    if (job::box() > members.back()) break;
    const Group group({{"ARX_ONE_SHOT_KB", "1"}, {"ARX_CHUNK_KB", "1"}}, members);
    for (const Kind kind : kKinds) Call(group, {kind, 501}).run();
    Call(group, {Kind::kAllReduce, 601 * members.size()}).run();
  }
  job::barrier();
}

TEST(Groups, OneRankAlone) {
  const Group group({}, {job::box()});
  run_all(mixed_calls(group));
  Call(group, {Kind::kAllReduce, 3000, ARX_FP32, ARX_AVG, true}).run();
  EXPECT_EQ(group.info.pinned_bytes, sizeof(arx_signals)) << "it needs no slots";
}

TEST(Groups, DozensFitAndTheNextIsRefused) {
  size_t pinned = 0;
  std::list<Group> groups;
  const Settings unmeasured = {{"ARX_ONE_SHOT_KB", "16"}, {"ARX_CHUNK_KB", "64"}, {"ARX_CODING", "off"}};
  try {
    while (groups.size() < 400) pinned += groups.emplace_back(unmeasured).info.pinned_bytes;
  } catch (const std::runtime_error &refusal) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "too many communicators", refusal.what());
  }
  EXPECT_GE(groups.size(), job::size() <= 4 ? 48U : 16U);
  EXPECT_LE(pinned + arx_fabric_counters().pinned_bytes, 128U << 20);
  Call(groups.back(), {Kind::kAllReduce, 100000}).run();
  const size_t largest = groups.front().info.pinned_bytes;
  groups.clear();
  EXPECT_EQ(Group(unmeasured).info.pinned_bytes, largest);
}

TEST(Groups, CreationLeavesACaptureAlone) {
  const Group group;
  const Call call(group, {Kind::kAllReduce, 64});
  arx_comm *second = nullptr;
  backend::capture([&] {
    call.queue();
    std::thread([&] { EXPECT_OK(Group::try_create({}, job::everyone(), &second)); }).join();
  })();
  call.check();
  EXPECT_OK(arx_comm_destroy(second));
}

TEST(Groups, DestroyFinishesWhatIsQueued) {
  Group group;
  const std::vector<Call> calls = mixed_calls(group);
  queue_all(calls);
  group.destroy();
  check_all(calls);
}

}  // namespace
