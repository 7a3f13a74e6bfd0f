// The memory, descriptors and CPU time that the plugin uses, and long runs that would show a leak.

#include <utility>

#include "base/clock.h"
#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Resources = Boxes;

// Set-up and a reading of the ports may allocate, so this allows a few hundred allocations in all.
TEST_F(Resources, MessagesAllocateNothing) {
  StartChain(3);
  for (int to : {1, 2}) {
    Flow flow(at(0), at(to));
    flow.Start({kEndless, 0, 2 * kKiB, ARX_FLOW_DEPTH}).AwaitProgress(100);
    Census before[] = {at(0).Count(), at(1).Count(), at(2).Count()};
    long messages = Scaled(20000);
    flow.AwaitProgress(messages);
    for (int box = 0; box < 3; box++)
      EXPECT_LT(at(box).Count().allocations - before[box].allocations, 500) << "on box " << box;
    flow.Finish();
  }
}

TEST_F(Resources, AnIdleProcessUsesUnderTwoPercentOfACore) {
  if (Scaled(100) < 100) Skip("a sanitizer or an emulated CPU distorts CPU time");
  settings_ = {{"ARX_IDLE_SPIN_MS", ""}};
  StartAll("ring", 4);
  Flow flow(at(0), at(2));
  flow.Run(Mixed(20));
  for (int box = 0; box < 3; box++) {
    Census last = at(box).Count();
    Await(at(box).name() + " to be idle for a while", [&] {
      if (arx_now() < last.clock_ns + 300 * ARX_MS) return false;  // a census costs CPU time too
      const Census before = std::exchange(last, at(box).Count());
      return 50 * (last.cpu_ns - before.cpu_ns) < last.clock_ns - before.clock_ns;
    });
  }
  flow.Run(Mixed(20));
}

TEST_F(Resources, ConnectionsLeaveNothingBehind) {
  StartChain(3);
  auto open_and_close = [this](long batches) {
    for (long batch = 0; batch < batches; batch++) {
      std::vector<Flow> flows;
      for (int i = 0; i < 20; i++) flows.emplace_back(at(0), at(1 + i % 2)).Start({2, 0, 16 * kKiB, 2});
      for (const Flow &flow : flows) flow.Finish();
      for (const Flow &flow : flows) flow.Close();
    }
    for (int box = 0; box < 3; box++)
      Await("closed flows to be forgotten", [&] { return !at(box).Count().fabric.flows; });
  };
  WarmRelay(0, 2);
  open_and_close(1);
  Census before[] = {at(0).Count(), at(1).Count(), at(2).Count()};
  open_and_close(Scaled(25));
  for (int box = 0; box < 3; box++) ExpectNoGrowth(at(box), before[box]);
}

TEST_F(Resources, ARefusedRegistrationFailsBothEndsAndNamesTheKernelsHandover) {
  NeedWire();
  StartChain(2);
  cluster_->Shell(
      1,
      R"(f=$(mktemp) && printf 'MemTotal: 125000000 kB\nMemAvailable: 92000000 kB\nCmaTotal: 0 kB\nCmaFree: 940604 kB\n' >$f &&
                        mount --bind $f /proc/meminfo && rm $f)");
  at(1).Faults("refuse_registrations_from=3");
  int refusals = 0;
  for (int i = 0; i < 3; i++) {
    Flow flow(at(0), at(1));
    flow.Start(Mixed(4));
    EndState state = {};
    Await("the data or an error", [&] { return (state = flow.receiver.State()).result || state.done == 4; });
    if (!state.result) continue;
    refusals++;
    EXPECT_EQ(state.result, NCCL_SYSTEM_ERROR);
    flow.receiver.Close();
    EXPECT_NE(flow.sender.AwaitFailure(), NCCL_SUCCESS);
  }
  EXPECT_GT(refusals, 0);
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"kho=off"}));
  EXPECT_FALSE(Mentions(at(1).Lines("warning"), {"ulimit"}));
}

TEST_F(Resources, ALowMemlockLimitIsNamedAndNobodyHangs) {
  NeedWire();
  settings_ = {{"ARX_TIMEOUT_S", "1"}};  // no lane can come up, however long it waits
  Cable("ring", 4);
  Start(0);
  ASSERT_TRUE(Unpack<bool>(Spawn(1).Ask(Verb::kLimitMemlock, 64 * kKiB)));
  at(1).Faults("memlock=1");
  if (at(1).Init() == NCCL_SUCCESS) {
    Flow flow(at(0), at(1));
    flow.Start(Mixed(4));
    EXPECT_NE(flow.sender.AwaitFailure(), NCCL_SUCCESS);
  }
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"memlock", "64"}));
  EXPECT_FALSE(Mentions(at(1).Lines("warning"), {"kho=off"}));
}

}  // namespace
}  // namespace rig
