// That the real links notice a fault, and how the plugin spreads an error. sim/ has the failover itself.
#include <csignal>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Healing : public Boxes {
 protected:
  // Starts endless traffic each way between box 0 and another.
  void StartTraffic(int box) {
    for (auto [from, to] : {std::pair{0, box}, {box, 0}})
      flows_.emplace_back(at(from), at(to)).Start({kEndless, 0, 128 * kKiB, 4});
    AwaitProgress();
  }

  // More than can have been on their way before a fault.
  void AwaitProgress() const {
    for (const Flow &flow : flows_) flow.AwaitProgress(10);
  }

  void AwaitUse(int port, int root) {
    at(0).AwaitLanes(4);
    uint64_t before = at(0).Lane(Device(port, root)).sent_bytes;
    Await("data on " + Device(port, root),
          [&] { return at(0).Lane(Device(port, root)).sent_bytes > before; });
  }

  void Finish() const {
    for (const Flow &flow : flows_) flow.Finish();
  }

  // NCCL tells no peer of an error, so the ranks that have no connection with the dead one would hang.
  void ExpectADeathToReachBox0(int table) {
    Cable("ring", 4);
    for (int box = 0; box < 4; box++) Start(box, {}, table);
    for (int box = 0; box < 4; box++) flows_.emplace_back(at(box), at((box + 1) % 4)).Start(Mixed(kEndless));
    AwaitProgress();
    at(2).Exit(/*abruptly=*/true);
    EXPECT_EQ(flows_[0].sender.AwaitFailure(), NCCL_REMOTE_ERROR);
    EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"box2"}));
  }

  std::vector<Flow> flows_;
};

TEST_F(Healing, APulledCableCostsNoDataAndIsUsedAgain) {
  StartAll("ring", 4);
  StartTraffic(1);
  Pull(0, "1");
  at(0).AwaitLanes(2);
  AwaitProgress();
  EXPECT_GT(at(3).Count().fabric.relayed_bytes, 0U);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"box1", Device(1, 0)}) ||
              Mentions(at(0).Lines("warning"), {"box1", Device(1, 1)}));
  Plug(0, "1");
  for (int root : {0, 1}) AwaitUse(1, root);
  Finish();
}

// In the Soft-RoCE lab the adapter also leaves the PCI bus, as a Spark's does with no cable.
TEST_F(Healing, WithNoCableLeftAJobGoesOnOverTheLanAndMovesBack) {
  NeedRdma();
  const bool hot_plug = options.link == Link::kRoce;
  StartAll("ring", 4);
  StartTraffic(1);
  for (const char *port : {"0", "1"}) Pull(0, port);
  if (hot_plug) cluster_->Shell(0, "adapter out");
  Await("the warning", [&] { return Mentions(at(0).Lines("warning"), {"box1", "over the LAN (lan0)"}); });
  AwaitProgress();
  if (hot_plug) cluster_->Shell(0, "adapter in");
  for (const char *port : {"0", "1"}) Plug(0, port);
  Await("the notice", [&] { return !at(0).Lines("no traffic goes over the LAN").empty(); });
  for (int root : {0, 1}) AwaitUse(1, root);
  Finish();
}

TEST_F(Healing, AKilledRelayCostsNoDataAndItsSuccessorIsUsed) {
  StartAll("ring", 4);
  StartTraffic(2);
  at(1).Kill();
  at(0).AwaitLanes(2);
  AwaitProgress();
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"box1"}));
  Start(1);
  Await("the new relay to be used", [&] { return at(1).Count().fabric.relayed_bytes > 0; });
  Finish();
}

TEST_F(Healing, AnErrorReachesEveryRankOfTheCommunicator) { ExpectADeathToReachBox0(11); }
TEST_F(Healing, UnderTableV8ALostRankReachesEveryRankToo) { ExpectADeathToReachBox0(8); }
TEST_F(Healing, WithBothTablesALostRankReachesEveryRankToo) { ExpectADeathToReachBox0(0); }

TEST_F(Healing, AListenerThatHasFailedTellsALateSenderWhy) {
  Cable("chain", 4);
  for (int box = 0; box < 4; box++) Start(box, {}, 8);
  AwaitRoutes();
  Flow waits(at(1), at(0)), dies(at(3), at(2)), late(at(1), at(2), /*connect=*/false);
  for (Flow *flow : {&waits, &dies}) {
    flow->AwaitConnected();
    flow->receiver.Stream(Mixed(1));
  }
  at(3).Exit(/*abruptly=*/true);
  EXPECT_EQ(late.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  late.Connect();
  EXPECT_EQ(waits.receiver.AwaitFailure(), NCCL_REMOTE_ERROR);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"passed on by box1", "box3"}));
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
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"passed on by box1", "is not arx's"}));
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

}  // namespace
}  // namespace rig
