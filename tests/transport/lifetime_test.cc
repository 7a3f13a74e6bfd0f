// Processes and communicators that come, go and share a box.
#include <csignal>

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
  Await("its notice", [&] { return Mentions(at(1).Lines("ARX_LINGER_S"), {"staying on"}); });
  flow.AwaitProgress(Scaled(100));
  flow.Finish();
  EXPECT_EQ(at(1).Status(), kRunning);
  at(0).Exit();
  at(2).Exit();
  EXPECT_TRUE(Eventually([&] { return at(1).Status() == 0; }));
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
  for (int box : {0, 0, 1, 1, 2}) ranks.push_back(&Start(box));
  std::vector<Flow> flows;
  for (const Rank *from : ranks)
    for (const Rank *to : ranks) flows.emplace_back(*from, *to).Start({Scaled(12), 0, 256 * kKiB, 2});
  for (const Flow &flow : flows) flow.Finish();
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
  flow.receiver.Stream(Mixed(1));
  EXPECT_EQ(flow.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"box0 destroyed the communicator"}));
}

}  // namespace
}  // namespace rig
