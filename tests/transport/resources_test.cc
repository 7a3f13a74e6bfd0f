// What the plugin holds and burns, and long runs that would show a leak.
#include <thread>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Resources = Boxes;

TEST_F(Resources, PinnedMemoryIsSmallAndDoesNotGrowWith896Connections) {
  StartAll("ring", 4);
  ExchangeAll(Mixed(4));
  WarmRelay(2, 0);
  Census before = at(0).Count();
  std::vector<Flow> flows;
  for (int i = 0; i < (options.link == Link::kRoce ? 56 : 448); i++) {
    flows.emplace_back(at(0), at(1 + i % 3));
    flows.emplace_back(at(1 + i % 3), at(0));
  }
  for (const Flow &flow : flows) flow.AwaitConnected();
  Census idle = at(0).Count();
  EXPECT_EQ(idle.wire.registered_bytes, before.wire.registered_bytes);
  EXPECT_EQ(idle.wire.qps, before.wire.qps);
  // The fabric has a few more open for a moment, whenever it looks at the ports again.
  EXPECT_TRUE(Eventually([&] { return (idle = at(0).Count()).descriptors <= before.descriptors; }, 5s))
      << idle.descriptors << " descriptors, from " << before.descriptors;
  for (Flow &flow : flows) flow.Start({4, 0, 32 * kKiB, 2});
  for (const Flow &flow : flows) flow.Finish();
  Census after = at(0).Count();
  EXPECT_GE(after.fabric.flows, flows.size());
  EXPECT_EQ(after.fabric.pinned_bytes, before.fabric.pinned_bytes);
  EXPECT_LE(after.fabric.pinned_bytes, 32 * kMiB);
}

TEST_F(Resources, PinnedMemoryStaysSmallWithManyNeighbours) {
  StartAll("switch", 16);
  EXPECT_LE(at(0).Count().fabric.pinned_bytes, 32 * kMiB);
}

TEST_F(Resources, MoreLanesThanTheRelaysPoolServesTakeTurns) {
  NeedWire();
  Cable("chain", 3);
  Start(1);
  std::vector<Flow> flows;
  for (int pair = 0; pair < 5; pair++) {
    const Rank &left = Start(0), &right = Start(2);
    flows.emplace_back(left, right);
    flows.emplace_back(right, left);
  }
  at(1).AwaitLanes(20);
  for (Flow &flow : flows) flow.Start({kEndless, 256 * kKiB, 256 * kKiB, 2});
  for (const Flow &flow : flows) flow.AwaitProgress();
  Await("the warning", [&] { return Mentions(at(1).Lines("warning"), {"take turns"}); });
  for (const Flow &flow : flows) flow.Finish();
  EXPECT_LE(at(1).Count().fabric.pinned_bytes, 32U * kMiB);
}

// Set-up and a reading of the ports may allocate, so this allows a few hundred allocations in all.
TEST_F(Resources, TwoHundredThousandMessagesAllocateNothing) {
  StartChain(3);
  for (int to : {1, 2}) {
    Flow flow(at(0), at(to));
    flow.Start({kEndless, 0, 2 * kKiB, ARX_FLOW_DEPTH}).AwaitProgress(100);
    Census before[] = {at(0).Count(), at(1).Count(), at(2).Count()};
    long messages = Scaled(to == 1 ? 200000 : 40000);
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
  std::this_thread::sleep_for(1s);
  Census before[] = {at(0).Count(), at(1).Count(), at(2).Count()};
  std::this_thread::sleep_for(1500ms);
  for (int box = 0; box < 3; box++) {
    Census after = at(box).Count();
    double share = static_cast<double>(after.cpu_ns - before[box].cpu_ns) /
                   static_cast<double>(after.clock_ns - before[box].clock_ns);
    std::cout << at(box).name() << " used " << 100 * share << "% of a core\n";
    EXPECT_LT(share, 0.02);
  }
  flow.Run(Mixed(20));
}

TEST_F(Resources, ThreeRanksSend64MiBBeforeAnyReceives) {
  StartAll("ring", 3);
  const Traffic traffic = {8, 8 * kMiB, 8 * kMiB};
  std::vector<Flow> flows;
  for (int box = 0; box < 3; box++) flows.emplace_back(at(box), at((box + 1) % 3)).sender.Stream(traffic);
  for (const Flow &flow : flows)
    Await("isend to return", [&] { return flow.sender.State().posted == traffic.count; });
  for (const Flow &flow : flows) flow.receiver.Stream(traffic);
  for (Flow &flow : flows) flow.Expect(traffic).Finish();
}

TEST_F(Resources, AThousandConnectionsLeaveNothingBehind) {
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
  open_and_close(Scaled(50));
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
  settings_ = {{"ARX_TIMEOUT_S", "2"}};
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

TEST_F(Resources, ALaneWhoseRegistrationFailedOnceComesUpLater) {
  NeedWire();
  Cable("ring", 4);
  Start(1);
  at(1).Faults("refuse_registration=1");
  Start(0);
  for (int box : {0, 1}) at(box).AwaitLanes(2);
  Flow(at(0), at(1)).Run(Mixed(20));
}

}  // namespace
}  // namespace rig
