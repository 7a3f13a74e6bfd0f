// Lanes, cables and relays that are lost in mid-transfer.
#include <csignal>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Healing : public Boxes {
 protected:
  // Starts endless traffic each way between box 0 and the others.
  void StartTraffic(const std::vector<int> &others) {
    for (int box : others) {
      flows_.emplace_back(at(0), at(box)).Start(Mixed(kEndless));
      flows_.emplace_back(at(box), at(0)).Start(Mixed(kEndless));
    }
    AwaitProgress();
    warnings_ = at(0).Lines("warning").size();
  }

  // More than can have been on their way before a fault.
  void AwaitProgress() const {
    for (const Flow &flow : flows_) flow.AwaitProgress(20);
  }

  std::vector<std::string> NewWarnings() {
    std::vector<std::string> lines = at(0).Lines("warning");
    return {lines.begin() + static_cast<long>(warnings_), lines.end()};
  }

  void AwaitUse(int port, int root) {
    at(0).AwaitLanes(4);
    uint64_t before = at(0).Lane(Device(port, root)).sent_bytes;
    Await("data on " + Device(port, root),
          [&] { return at(0).Lane(Device(port, root)).sent_bytes > before + kMiB; });
  }

  void Finish() const {
    long longest = 0;
    for (const Flow &flow : flows_) longest = std::max(longest, flow.Finish().longest_gap_ms);
    std::cout << "the longest stall was " << longest << " ms\n";
    EXPECT_LT(longest, 5000);
  }

  // Both ends of every flow fail, and box 0 names the box that it cannot reach.
  void ExpectFailureNaming(const std::string &box, bool far_end_lives) {
    auto start = std::chrono::steady_clock::now();
    for (const Flow &flow : flows_) {
      for (const Side &side : {flow.sender, flow.receiver}) {
        if (!far_end_lives && side.rank->box()) continue;
        EXPECT_EQ(side.AwaitFailure(), NCCL_REMOTE_ERROR);
      }
    }
    EXPECT_LT(std::chrono::steady_clock::now() - start, 15s) << "ARX_TIMEOUT_S was not heeded";
    EXPECT_TRUE(Mentions(NewWarnings(), {box}));
  }

  // NCCL tells no peer of an error, so the ranks that have no connection with the dead one would hang.
  void ExpectADeathToReachBox0(int table) {
    settings_ = {{"ARX_TIMEOUT_S", "2"}};
    Cable("ring", 4);
    for (int box = 0; box < 4; box++) Start(box, {}, table);
    for (int box = 0; box < 4; box++) flows_.emplace_back(at(box), at((box + 1) % 4)).Start(Mixed(kEndless));
    AwaitProgress();
    at(2).Kill();
    EXPECT_EQ(flows_[0].sender.AwaitFailure(), NCCL_REMOTE_ERROR);
    EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"box2"}));
  }

  std::vector<Flow> flows_;
  size_t warnings_ = 0;
};

TEST_F(Healing, APulledCableCostsNoDataAndIsUsedAgain) {
  StartAll("ring", 4);
  StartTraffic({1, 2});
  Pull(0, "1");
  at(0).AwaitLanes(2);
  AwaitProgress();
  EXPECT_EQ(at(0).HopsTo(at(1)), 3);
  EXPECT_EQ(NewWarnings().size(), 1U);
  EXPECT_TRUE(Mentions(NewWarnings(), {"box1", Device(1, 0)}) ||
              Mentions(NewWarnings(), {"box1", Device(1, 1)}));
  Plug(0, "1");
  for (int root : {0, 1}) AwaitUse(1, root);
  EXPECT_EQ(NewWarnings().size(), 1U);
  Finish();
}

TEST_F(Healing, ACablePulledBetweenTwoOtherBoxesCostsNoData) {
  StartAll("ring", 4);
  StartTraffic({2});
  Pull(1, "1");
  at(1).AwaitLanes(2);
  AwaitProgress();
  Finish();
}

TEST_F(Healing, ALostLaneLeavesTheOtherAndIsUsedAgain) {
  StartAll("ring", 4);
  StartTraffic({1});
  for (int root : {0, 1}) {
    Pull(0, Interface(1, root));
    at(0).AwaitLanes(3);
    AwaitProgress();
    EXPECT_EQ(at(0).HopsTo(at(1)), 1);
    Plug(0, Interface(1, root));
    AwaitUse(1, root);
  }
  EXPECT_TRUE(Mentions(NewWarnings(), {"box1", Device(1, 0)}));
  EXPECT_LE(NewWarnings().size(), 2U);
  Finish();
}

TEST_F(Healing, ALaneThatFallsSilentWithItsCarrierUpIsLeft) {
  NeedWire();
  StartAll("ring", 4);
  StartTraffic({1, 2});
  at(1).Faults("rocep1s0f0:mute=1");
  at(0).AwaitLanes(3);
  AwaitProgress();
  at(1).Faults("rocep1s0f0:mute=0");
  AwaitUse(1, 0);
  Finish();
}

TEST_F(Healing, ADeviceThatCompletesNothingIsLeft) {
  NeedWire();
  settings_ = {{"ARX_LANE_TIMEOUT_MS", "1000"}};
  StartAll("ring", 4);
  StartTraffic({1});
  at(0).Faults("rocep1s0f1:hang=1");
  Await("a warning", [&] { return !at(0).Lines("rocep1s0f1 completed no request").empty(); });
  AwaitProgress();
  at(0).Faults("rocep1s0f1:hang=0");
  AwaitUse(1, 0);
  Finish();
}

// A write waits in the sender's NIC while the receiver aborts, and registers the same address again. That
// brings the same key back, so the lane must go.
TEST_F(Healing, ALateWriteOfAnAbortedFlowMissesTheBuffersNextUse) {
  NeedWire();
  settings_ = {{"ARX_LANE_TIMEOUT_MS", "30000"}};
  StartAll("ring", 2);
  const Traffic one = {1, kMiB, kMiB, 1};
  Flow aborted(at(0), at(1));
  aborted.Run(one);
  auto hang = [&](const std::string &value) {
    for (int i = 0; i < 4; i++) at(0).Faults(Hca(i / 2, i % 2) + ":hang=" + value);
  };
  auto sent = [&] {
    uint64_t bytes = 0;
    for (const arx_lane_report &lane : at(0).Lanes()) bytes += lane.sent_bytes;
    return bytes;
  };
  const uint64_t before = sent();
  hang("1");
  aborted.Start(one);
  Await("the write", [&] { return sent() > before; });
  EXPECT_EQ(at(1).Count().fabric.lanes_lost, 0U);
  aborted.receiver.Stream(one);
  EXPECT_TRUE(Eventually([&] { return at(1).Count().fabric.lanes_lost > 0; }, 10s));
  hang("0");
  InNewCommunicator(at(0), at(1)).Run(one);
}

TEST_F(Healing, AKilledRelayCostsNoDataAndItsSuccessorIsUsed) {
  StartAll("ring", 4);
  StartTraffic({2});
  at(1).Kill();
  at(0).AwaitLanes(2);
  AwaitProgress();
  EXPECT_EQ(NewWarnings().size(), 1U);
  EXPECT_TRUE(Mentions(NewWarnings(), {"box1"}));
  Start(1);
  Await("the new relay to be used", [&] { return at(1).Count().fabric.relayed_bytes > kMiB; });
  Finish();
}

// When it goes on, it still holds pieces of messages that have since arrived another way.
TEST_F(Healing, AStoppedRelayIsBypassedAndItsStaleDataIgnored) {
  StartAll("ring", 4);
  StartTraffic({2});
  at(1).Signal(SIGSTOP);
  at(0).AwaitLanes(2);
  AwaitProgress();
  at(1).Signal(SIGCONT);
  AwaitUse(1, 0);
  Finish();
}

TEST_F(Healing, ABriefLossOfEveryRouteIsRiddenOut) {
  StartChain(3);
  StartTraffic({1, 2});
  Pull(0, "1");
  at(0).AwaitLanes(0);
  Plug(0, "1");
  AwaitProgress();
  for (const Flow &flow : flows_) flow.Finish();
}

TEST_F(Healing, WithNoRouteLeftBothEndsFailAndNameTheBoxAndTheCable) {
  settings_ = {{"ARX_TIMEOUT_S", "2"}};
  StartAll("ring", 4);
  StartTraffic({2});
  Pull(0, "1");
  Pull(0, "0");
  ExpectFailureNaming("box2", /*far_end_lives=*/true);
  EXPECT_TRUE(Mentions(NewWarnings(), {"box2", Device(0, 0)}) ||
              Mentions(NewWarnings(), {"box2", Device(0, 1)}));
}

TEST_F(Healing, AKilledPeerIsAnErrorThatNamesIt) {
  settings_ = {{"ARX_TIMEOUT_S", "2"}};
  StartAll("ring", 4);
  StartTraffic({2});
  at(2).Kill();
  ExpectFailureNaming("box2", /*far_end_lives=*/false);
  InNewCommunicator(at(0), at(1)).Run(Mixed(20));
}

TEST_F(Healing, AnErrorReachesEveryRankOfTheCommunicator) { ExpectADeathToReachBox0(11); }
TEST_F(Healing, UnderTableV8ALostRankReachesEveryRankToo) { ExpectADeathToReachBox0(8); }
TEST_F(Healing, WithBothTablesALostRankReachesEveryRankToo) { ExpectADeathToReachBox0(0); }

// NCCL connects at first use, so this can happen in the middle of a job.
TEST_F(Healing, UnderTableV8AFailedConnectionToADeadRankSpreads) {
  settings_ = {{"ARX_TIMEOUT_S", "3"}};
  Cable("chain", 3);
  for (int box : {0, 1, 2}) Start(box, {}, 8);
  at(1).AwaitLanes(4);
  Flow waits(at(1), at(0)), dead(at(1), at(2), /*connect=*/false);
  waits.AwaitConnected();
  waits.receiver.Stream(Mixed(1));
  at(2).Kill();
  dead.Connect();
  EXPECT_EQ(dead.sender.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_EQ(waits.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"by way of box1", "box2"}));
}

TEST_F(Healing, AListenerThatHasFailedTellsALateSenderWhy) {
  settings_ = {{"ARX_TIMEOUT_S", "3"}};
  Cable("chain", 4);
  for (int box = 0; box < 4; box++) Start(box, {}, 8);
  AwaitRoutes();
  Flow waits(at(1), at(0)), dies(at(3), at(2)), late(at(1), at(2), /*connect=*/false);
  for (Flow *flow : {&waits, &dies}) {
    flow->AwaitConnected();
    flow->receiver.Stream(Mixed(1));
  }
  at(3).Kill();
  EXPECT_EQ(late.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  late.Connect();
  EXPECT_EQ(waits.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"by way of box1", "box3"}));
}

// The stopped listener keeps the attempt pending. It would otherwise wait for a rank that NCCL has given up.
TEST_F(Healing, AnErrorReachesAConnectionThatIsStillBeingMade) {
  settings_ = {{"ARX_TIMEOUT_S", "600"}, {"ARX_LANE_TIMEOUT_MS", "100000"}};
  Cable("chain", 2);
  for (int box : {0, 1}) Start(box, {}, 11);
  AwaitRoutes();
  Flow pending(at(1), at(0), /*connect=*/false), bad(at(1), at(0), /*connect=*/false);
  at(0).Signal(SIGSTOP);
  pending.Connect();
  Await("the attempt", [&] { return at(1).Count().fabric.flows == 1; });
  bad.handle.assign(bad.handle.size(), 'x');
  bad.Connect();
  EXPECT_EQ(pending.sender.AwaitFailure(), NCCL_REMOTE_ERROR);
  at(0).Signal(SIGCONT);
  pending.receiver.Stream(Mixed(1));
  EXPECT_EQ(pending.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"by way of box1", "is not arx's"}));
}

TEST_F(Healing, TheAcceptingEndOfAFlowWithNoRouteNamesTheSilentCable) {
  NeedRdma();
  settings_ = {{"ARX_TIMEOUT_S", "2"}};
  Cable("ring", 4);
  Start(0);
  Start(1).AwaitLanes(2);
  Flow flow(at(0), at(1), /*connect=*/false);
  Await("a warning", [&] { return Mentions(at(1).Lines("warning"), {Hca(1, 0), "arx relay"}); });
}

TEST_F(Healing, ARelayThatStartedBeforeItsCablesChangesToRdma) {
  NeedWire();
  settings_ = {{"NCCL_SOCKET_IFNAME", "lan0"}};
  Cable("chain", 3);
  for (const char *port : {"0", "1"}) Pull(1, port);
  Start(1);
  for (const char *port : {"0", "1"}) Plug(1, port);
  Await("the change", [&] { return at(1).Count().fabric.rdma; });
  Flow(Start(0), Start(2)).Run(Mixed(20));
  EXPECT_GT(at(1).Count().fabric.relayed_bytes, 0U);
}

TEST_F(Healing, AGroupWithNobodyToRelayFailsAndSaysSo) {
  settings_ = {{"ARX_TIMEOUT_S", "2"}};
  Cable("ring", 4);
  Flow flow(Start(0), Start(2));
  EXPECT_EQ(flow.sender.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"box2", "arx relay"}));
}

}  // namespace
}  // namespace rig
