// Processes and communicators that come, go and share a box.
#include <csignal>
#include <thread>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Lifetime = Boxes;

TEST_F(Lifetime, ARelayServesAfterItsLastCommunicatorAndItsPluginAreClosed) {
  Cable("ring", 4);
  Flow flow(Start(0), Start(2));
  Start(1, {}, 11);
  flow.Start(Mixed(kEndless)).AwaitProgress();
  ASSERT_EQ(at(1).Finalize(), NCCL_SUCCESS);
  at(1).Ask(Verb::kUnload);
  flow.AwaitProgress(Scaled(100));
  flow.Finish();
  Flow(at(2), at(0)).Run(Mixed(20));
}

TEST_F(Lifetime, AnExitingRelayStaysWhileOthersNeedIt) {
  settings_ = {{"ARX_LINGER_S", "600"}};
  StartChain(3);
  Flow flow(at(0), at(2));
  flow.Start(Mixed(kEndless)).AwaitProgress();
  at(1).Exit();
  std::this_thread::sleep_for(500ms);
  flow.AwaitProgress(Scaled(100));
  flow.Finish();
  EXPECT_EQ(at(1).Status(), kRunning);
  at(0).Exit();
  at(2).Exit();
  EXPECT_TRUE(Eventually([&] { return at(1).Status() == 0; }));
}

TEST_F(Lifetime, AnExitingRelayGivesUpOnIdleUsersAfterItsLimit) {
  settings_ = {{"ARX_LINGER_S", "1"}};
  StartChain(3);
  Flow(at(0), at(2)).Run(Mixed(10));
  at(1).Exit();
  EXPECT_TRUE(Eventually([&] { return at(1).Status() == 0; }));
}

TEST_F(Lifetime, AnExitingRelayHandsOverWhereThereIsAnotherWay) {
  settings_ = {{"ARX_LINGER_S", "600"}};
  StartAll("ring", 4);
  Flow flow(at(0), at(2));
  flow.Start(Mixed(kEndless)).AwaitProgress();
  size_t warnings = at(0).Lines("warning").size();
  at(1).Exit();
  Await("the relay to exit", [&] { return at(1).Status() == 0; });
  flow.AwaitProgress();
  flow.Finish();
  EXPECT_EQ(at(0).Lines("warning").size(), warnings);
}

TEST_F(Lifetime, RanksThatExitTogetherDoNotWaitForEachOther) {
  settings_ = {{"ARX_LINGER_S", "600"}};
  StartAll("ring", 4);
  ExchangeAll(Mixed(4));
  for (int box = 0; box < 4; box++) at(box).Exit();
  for (int box = 0; box < 4; box++)
    EXPECT_TRUE(Eventually([&] { return at(box).Status() == 0; })) << "box " << box;
}

TEST_F(Lifetime, EndingOneCommunicatorLeavesAnotherRunning) {
  StartAll("ring", 4);
  Flow first(at(0), at(2));
  first.Start(Mixed(kEndless)).AwaitProgress();
  for (int box : {0, 2}) ASSERT_EQ(at(box).Init(), NCCL_SUCCESS);
  Flow second(at(0), at(2));
  second.Start(Mixed(kEndless)).AwaitProgress();
  first.Finish();
  first.Close();
  for (int box : {0, 2}) ASSERT_EQ(at(box).Finalize(), NCCL_SUCCESS);
  second.AwaitProgress();
  second.Finish();
}

TEST_F(Lifetime, SeveralProcessesShareEachBox) {
  Cable("ring", 4);
  std::vector<Rank *> ranks;
  for (int box : {0, 0, 0, 1, 1, 2, 2}) ranks.push_back(&Start(box));
  std::vector<Flow> flows;
  for (const Rank *from : ranks)
    for (const Rank *to : ranks) flows.emplace_back(*from, *to).Start({Scaled(12), 0, 256 * kKiB, 2});
  for (const Flow &flow : flows) flow.Finish();
}

TEST_F(Lifetime, ALateRankIsNotADeadOne) {
  settings_ = {{"ARX_TIMEOUT_S", options.link == Link::kRoce ? "4" : "2"}};
  StartAll("ring", 4);
  const Traffic traffic = Mixed(20);
  Flow connects_late(at(0), at(2), /*connect=*/false), receives_late(at(0), at(2)), sends_late(at(0), at(1));
  receives_late.sender.Stream(traffic);
  sends_late.receiver.Stream(traffic);
  std::this_thread::sleep_for(std::chrono::seconds(std::stoi(settings_["ARX_TIMEOUT_S"]) + 1));
  receives_late.receiver.Stream(traffic);
  sends_late.sender.Stream(traffic);
  connects_late.Connect();
  connects_late.Run(traffic);
  receives_late.Expect(traffic).Finish();
  sends_late.Expect(traffic).Finish();
}

TEST_F(Lifetime, ARankThatNeverConnectsIsAnErrorInTheEnd) {
  settings_ = {{"ARX_ACCEPT_TIMEOUT_S", "1"}};
  StartChain(2);
  EXPECT_EQ(Flow(at(0), at(1), /*connect=*/false).receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"ARX_ACCEPT_TIMEOUT_S"}));
}

TEST_F(Lifetime, AHalfMadeConnectionEndsWithItsCommunicator) {
  Cable("ring", 2);
  Start(0, {}, 11);
  Start(1).AwaitLanes(4);
  Flow flow(at(0), at(1), /*connect=*/false);
  at(1).Signal(SIGSTOP);
  flow.Connect();
  Await("the attempt", [&] { return at(0).Count().fabric.flows == 1; });
  flow.sender.Close();
  EXPECT_EQ(at(0).Finalize(), NCCL_SUCCESS);
  at(1).Signal(SIGCONT);
  Await("the attempt's end", [&] { return at(0).Count().fabric.flows == 0; });
}

TEST_F(Lifetime, EndsWithDifferentLaneTimeoutsKeepTheirLanes) {
  Cable("chain", 2);
  Start(0, {{"ARX_LANE_TIMEOUT_MS", "600000"}});
  Start(1).AwaitLanes(2);
  std::this_thread::sleep_for(3s);
  EXPECT_EQ(at(1).Count().fabric.lanes_lost, 0U);
}

TEST_F(Lifetime, AStoppedRankIsWaitedFor) {
  if (options.link != Link::kRoce) settings_ = {{"ARX_LANE_TIMEOUT_MS", "300"}};
  StartAll("ring", 4);
  std::vector<Flow> flows = {{at(0), at(1)}, {at(1), at(0)}, {at(3), at(1)}, {at(1), at(3)}};
  for (Flow &flow : flows) flow.Start(Mixed(kEndless)).AwaitProgress();
  at(1).Signal(SIGSTOP);
  std::this_thread::sleep_for(options.link == Link::kRoce ? 4s : 1s);
  at(1).Signal(SIGCONT);
  for (const Flow &flow : flows) flow.AwaitProgress();
  for (const Flow &flow : flows) flow.Finish();
  at(1).AwaitLanes(4);
}

}  // namespace
}  // namespace rig
