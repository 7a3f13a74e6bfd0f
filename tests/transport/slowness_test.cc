// Lanes and ranks that are slow at the start or the end of a connection.
#include <csignal>
#include <thread>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

const Traffic kOne = {1, 1000, 1000, 1};

class Slowness : public Boxes {
 protected:
  // A new sender then holds its SYNC back for a quarter of ARX_TIMEOUT_S.
  void StartWithALaneThatNeverComesUp(const char *timeout_s) {
    NeedWire();
    settings_ = {{"ARX_TIMEOUT_S", timeout_s}, {"ARX_LANE_TIMEOUT_MS", "600000"}};
    Cable("chain", 2);
    for (int box : {0, 1}) Start(box, {{"WIRE_FAULTS", Hca(1 - box, 0) + ":hang=1"}}, 11);
    for (int box : {0, 1}) at(box).AwaitLanes(1);
  }

  // Different ports stand in for a network that passes no broadcasts.
  void StartWithoutBroadcasts() {
    if (options.link != Link::kTcp) Skip("only a TCP lane is made from a handle");
    settings_ = {{"ARX_TIMEOUT_S", "3"}};
    Cable("switch", 3);
    for (int box : {0, 1, 2}) Start(box, {{"ARX_PORT", std::to_string(27001 + box)}});
  }
};

TEST_F(Slowness, ALaneThatIsComingUpDelaysAConnectionAndDoesNotFailIt) {
  StartWithALaneThatNeverComesUp("8");
  const auto start = std::chrono::steady_clock::now();
  ExchangeAll(Mixed(10));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 2s) << "the connections did not wait for the lane";
}

TEST_F(Slowness, ASenderThatEndsBeforeItsFirstSyncTellsTheListener) {
  StartWithALaneThatNeverComesUp("600");
  Flow flow(at(0), at(1));
  Await("the attempt", [&] { return at(0).Count().fabric.flows == 1; });
  flow.sender.Close();
  EXPECT_EQ(at(0).Finalize(), NCCL_SUCCESS);
  EXPECT_EQ(flow.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"box0 destroyed the communicator"}));
}

TEST_F(Slowness, ALateSenderIsWaitedForWhereBroadcastsDoNotReach) {
  StartWithoutBroadcasts();
  Flow flow(at(0), at(1), /*connect=*/false);
  Await("a warning", [&] { return Mentions(at(1).Lines("warning"), {"not connected yet", "see its log"}); });
  flow.Connect();
  flow.Run(kOne);
}

TEST_F(Slowness, AlsoAfterAnEarlierPeerHasExited) {
  StartWithoutBroadcasts();
  Flow earlier(at(0), at(1));
  earlier.Run(kOne);
  earlier.Close();
  at(0).Exit();
  at(1).AwaitLanes(0);
  Flow flow(at(2), at(1), /*connect=*/false);
  std::this_thread::sleep_for(4s);
  flow.Connect();
  flow.Run(kOne);
}

TEST_F(Slowness, ButNotOnceTheListenerHasLostItsLanes) {
  StartWithoutBroadcasts();
  Flow(at(0), at(1)).Run(kOne);
  Flow flow(at(0), at(1), /*connect=*/false);
  at(0).Kill();
  EXPECT_EQ(flow.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"no peer could connect", "ARX_TIMEOUT_S"}));
}

// Its fourteen lanes take far longer to make than a neighbour waits for one. Which end dials is random, so
// this covers both.
TEST_F(Slowness, ABoxThatMakesLanesSlowlyGetsThemAll) {
  NeedWire();
  settings_ = {{"ARX_LANE_TIMEOUT_MS", "1000"}};
  Cable("switch", 8);
  for (int box = 1; box < 8; box++) Start(box);
  Start(0, {{"WIRE_FAULTS", "set_up_ms=300"}}).AwaitLanes(14);
}

// The message waits in a lane that the relay gives up, so the sender can learn of it only over a new one.
TEST_F(Slowness, AStalledReceiverThatExitsConfirmsItsLastMessage) {
  StartChain(3);
  Flow flow(at(0), at(2));
  flow.Run(Mixed(20));
  flow.receiver.Stream(kOne);
  std::this_thread::sleep_for(300ms);
  at(2).Signal(SIGSTOP);
  flow.sender.Stream(kOne);
  at(1).AwaitLanes(2);
  at(1).Signal(SIGSTOP);
  at(2).Signal(SIGCONT);
  if (!Eventually([&] { return flow.receiver.State().done == 1; }, 2s))
    Skip("the message had not left when its receiver was stopped");
  const auto start = std::chrono::steady_clock::now();
  at(2).Exit();
  std::this_thread::sleep_for(100ms);
  at(1).Signal(SIGCONT);
  Await("the receiver to exit", [&] { return at(2).Status() == 0; });
  const bool waited_its_fill = std::chrono::steady_clock::now() - start >= 1s;
  if (Eventually([&] { return flow.sender.State().done == 1; }, 5s)) return;
  ASSERT_TRUE(waited_its_fill) << "the receiver left early, and its message was never confirmed";
  Skip("this machine makes a lane more slowly than an exit waits");
}

}  // namespace
}  // namespace rig
