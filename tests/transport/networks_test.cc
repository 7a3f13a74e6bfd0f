// The kernel's side of real networks: firewalls, ARP, routers, and processes that are stopped. sim/ has the
// rest.
#include <csignal>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Networks : public Boxes {
 protected:
  void SetUp() override {
    if (options.link == Link::kRoce) Skip("this needs the namespaces' cabling and firewalls");
  }

  void Firewall(int box, const std::string &rule) {
    cluster_->Shell(0, Rig() + "/firewall " + std::to_string(box) + " " + rule);
  }

  void ExpectAJobOnBothLanes() {
    Flow there(Start(0), Start(1)), back(at(1), at(0));
    for (Flow *flow : {&there, &back}) flow->Run(Mixed(4));
    for (int box : {0, 1}) {
      at(box).AwaitLanes(2);
      for (const arx_lane_report &lane : at(box).Lanes()) EXPECT_EQ(lane.rdma, options.link == Link::kWire);
    }
    for (int box : {0, 1}) at(box).Kill();
  }

  // One cable, with each box holding the second function's MAC for the first one's address.
  void ExpectBothLanesWhateverArpSays(const std::string &second_subnet) {
    Cable("cable 0,enp1s0f0np0,10.77.1.1/24 0,enP2p1s0f0np0," + second_subnet +
              ".3/24 1,enp1s0f0np0,10.77.1.2/24 1,enP2p1s0f0np0," + second_subnet + ".4/24",
          2);
    for (int box : {0, 1}) cluster_->Shell(box, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
    for (int start = 0; start < options.starts; start++) {
      for (int box : {0, 1}) {
        cluster_->Shell(box, "ip neighbour flush nud all");
        if (start % 2 == 0)
          cluster_->Shell(box, "ip neighbour replace 10.77.1." + std::to_string(2 - box) +
                                   " dev enp1s0f0np0 nud reachable lladdr 02:77:00:01:00:0" +
                                   std::to_string(4 - 2 * box));
      }
      ExpectAJobOnBothLanes();
    }
  }

  void AwaitWarning(int box, const std::string &words) {
    Await("a warning with " + words, [&] { return bool{Mentions(at(box).Lines("warning"), {words})}; });
  }
};

TEST_F(Networks, AFirewallThatTrustsOnlyTheLanCostsNoLane) {
  NeedRdma();
  Cable("chain", 2);
  for (const char *interfaces : {"'en*'", "'enP2*'"}) {
    for (int box : {0, 1}) Firewall(box, interfaces + std::string(" both"));
    ExpectAJobOnBothLanes();
  }
}

TEST_F(Networks, TheDocumentedPortsAreEnough) {
  Cable("chain", 2);
  for (int box : {0, 1}) Firewall(box, "all both 27913-28012");
  ExpectAJobOnBothLanes();
}

TEST_F(Networks, EitherEndMayDial) {
  Cable("chain", 2);
  Firewall(1, "all tcp");
  for (int start = 0; start < options.starts; start++) ExpectAJobOnBothLanes();
}

TEST_F(Networks, TheTwinFunctionsAnswersToArpCostNoLane) {
  for (const char *second_subnet : {"10.77.11", "10.77.1"}) ExpectBothLanesWhateverArpSays(second_subnet);
}

TEST_F(Networks, BoxesOnEitherSideOfARouterGetTheirLanes) {
  NeedRdma();
  Cable(
      "router 0,enp1s0f0np0,10.1.0.1/24 0,enP2p1s0f0np0,10.1.1.1/24 1,enp1s0f0np0,10.2.0.1/24 "
      "1,enP2p1s0f0np0,10.2.1.1/24",
      2);
  ExpectAJobOnBothLanes();
}

TEST_F(Networks, ALaneThatFailsItsTestSaysWhatWasHeardAndWhatDiffers) {
  NeedWire();
  settings_ = {{"WIRE_FAULTS", "rocep1s0f0:mute=1"}, {"ARX_LANE_TIMEOUT_MS", "1000"}};
  Cable("lane 0,enp1s0f0np0,10.77.1.1/24 1,enp1s0f0np0,10.77.1.2/24,mtu=1500", 2);
  for (int box : {0, 1}) Start(box);
  Await("the warning", [&] {
    return Mentions(at(0).Lines("warning"), {"box1", "10.77.1.2/24", "MTUs are 4096 and 1024"}) ||
           Mentions(at(1).Lines("warning"), {"box0", "10.77.1.1/24", "MTUs are 1024 and 4096"});
  });
}

// The flow to the dead rank is the clock: it waits longer than those to the frozen one would have.
TEST_F(Networks, AFrozenRankIsWaitedForAndADeadOneIsNot) {
  Cable("ring", 3);
  Rank &watches = Start(0, {{"ARX_LANE_TIMEOUT_MS", "600"}, {"ARX_TIMEOUT_S", "3"}}, 11);
  for (int box : {1, 2}) Start(box);
  for (int box : {0, 1, 2}) at(box).AwaitLanes(4);
  AwaitRoutes();
  Flow there(watches, at(1)), back(at(1), watches);
  for (Flow *flow : {&there, &back}) flow->Start(Mixed(kEndless)).AwaitProgress();
  Flow to_the_dead = InNewCommunicator(watches, at(2), /*connect=*/false);
  at(1).Signal(SIGSTOP);
  at(2).Kill();
  to_the_dead.Connect();
  to_the_dead.sender.AwaitFailure();
  AwaitWarning(0, "box1 is frozen");
  at(1).Signal(SIGCONT);
  for (Flow *flow : {&there, &back}) flow->AwaitProgress(), flow->Finish();
}

// The kernel's routes lead every answer to the first of them.
TEST_F(Networks, OneSubnetOnTwoCablesAndTwoRootsCostsNoLane) {
  Cable(
      "lane 0,enp1s0f0np0,10.77.1.1/24\nlane 1,enp1s0f0np0,10.77.1.2/24\nlane 0,enP2p1s0f1np1,10.77.1.3/24 "
      "1,enP2p1s0f1np1,10.77.1.4/24",
      2);
  for (int box : {0, 1}) {
    cluster_->Shell(box, "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
    Firewall(box, "lan0 both");
  }
  Flow(Start(0), Start(1)).Run(Mixed(4));
}

TEST_F(Networks, LongNamesThatDifferOnlyAtTheEndAreToldApart) {
  const std::string start = "inference-cluster-building7-rack12-spark-";
  settings_ = {{"ARX_TIMEOUT_S", "1"}};
  Cable("chain", 2);
  Start(0, {{"NCCL_HOSTID", start + "alpha"}});
  Start(1, {{"NCCL_HOSTID", start + "delta"}});
  AwaitRoutes();
  Flow flow(at(0), at(1), /*connect=*/false);
  at(1).Kill();
  flow.Connect();
  flow.sender.AwaitFailure();
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"from " + start + "alpha to ", "spark-delta for"}));
}

// As PyTorch's data loaders do. Their copies of its sockets would go on acknowledging.
TEST_F(Networks, ADeadRankIsNotTakenForFrozenThoughItsChildLivesOn) {
  StartAll("chain", 2);
  at(1).Ask(Verb::kFork);
  at(1).Kill();
  at(0).AwaitLanes(0);
}

TEST_F(Networks, ARelayWithTheUsualMemlockLimitWorksSteadily) {
  NeedWire();
  StartAll("chain", 3);
  at(1).Faults("memlock=1");
  at(1).Ask(Verb::kLimitMemlock, 8 * kMiB);
  Flow there(at(0), at(2)), back(at(2), at(0));
  for (Flow *flow : {&there, &back}) flow->Start(Mixed(kEndless));
  AwaitWarning(1, "memlock");
  for (Flow *flow : {&there, &back}) flow->AwaitProgress(200), flow->Finish();
  EXPECT_LE(at(1).Count().fabric.lanes_lost, 4U);
  for (int box : {0, 2}) EXPECT_EQ(at(box).Lines("warning"), std::vector<std::string>());
}

}  // namespace
}  // namespace rig
