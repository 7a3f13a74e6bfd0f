// Which lanes and relays carry the data, on every shape of cabling.
#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Routes : public Boxes {
 protected:
  static Traffic Bulk() { return {Scaled(64), kMiB, kMiB}; }
  static Traffic Lone() { return {32, 256 * kKiB, 256 * kKiB, 1}; }  // one message in flight

  // What the kernel says that a Soft-RoCE device has sent.
  double Packets(int box, const std::string &hca) {
    return std::stod(
        cluster_->Shell(box, "cat /sys/class/infiniband/" + hca + "/ports/1/hw_counters/sent_pkts"));
  }

  double Sent(int box, int port, int root) {
    return static_cast<double>(at(box).Lane(Device(port, root)).sent_bytes);
  }
};

// Frames go by load, so the split is only roughly even.
TEST_F(Routes, AllPairsOfARingOfFourExchangeDataOverBothRoots) {
  StartAll("ring", 4);
  std::map<std::tuple<int, int, int>, double> packets;
  for (int i = 0; i < 16 && options.link == Link::kRoce; i++)
    packets[{i / 4, i / 2 % 2, i % 2}] = Packets(i / 4, Hca(i / 2 % 2, i % 2));
  ExchangeAll({Scaled(16), kMiB, kMiB});
  for (int box = 0; box < 4; box++) {
    for (int port : {0, 1}) {
      SCOPED_TRACE(at(box).name() + " port " + std::to_string(port));
      EXPECT_NEAR(Sent(box, port, 0) / (Sent(box, port, 0) + Sent(box, port, 1)), 0.5, 0.3);
      if (options.link != Link::kRoce) continue;
      double first = Packets(box, Hca(port, 0)) - packets[{box, port, 0}];
      double second = Packets(box, Hca(port, 1)) - packets[{box, port, 1}];
      EXPECT_GT(first + second, Scaled(16) * kMiB / 4096);
      EXPECT_NEAR(first / (first + second), 0.5, 0.3);
    }
    EXPECT_EQ(at(box).Count().fabric.rdma, options.link != Link::kTcp);
  }
  ExchangeAll(Mixed(60));
}

// Over TCP even neighbours send frames, which need credits: see ATieIsSplitBothWaysRound.
TEST_F(Routes, NeighboursUseTheirOwnCableAndBothRootsEqually) {
  StartAll("ring", 4);
  const bool framed = options.link == Link::kTcp;
  auto send = [&](const Traffic &traffic) { return Flow(at(0), at(1)).Run(traffic).bytes; };
  if (framed)
    Await("data on both roots", [&] { return send(Lone()) && Sent(0, 1, 0) > 0 && Sent(0, 1, 1) > 0; });
  const double before[] = {Sent(0, 1, 0), Sent(0, 1, 1)};
  double bytes = static_cast<double>(send(framed ? Lone() : Bulk()));
  for (int root : {0, 1}) {
    EXPECT_NEAR((Sent(0, 1, root) - before[root]) / bytes, 0.5, 0.05);
    EXPECT_EQ(Sent(0, 0, root), 0);
    EXPECT_EQ(at(1).Lane(Device(0, root)).received_bytes, Sent(0, 1, root));
  }
  for (int box = 0; box < 4; box++) EXPECT_EQ(at(box).Count().fabric.relayed_bytes, 0U);
}

TEST_F(Routes, NeighboursCopyNothing) {
  NeedRdma();
  StartChain(3);
  Flow(at(0), at(1)).Run(Mixed(300));
  EXPECT_EQ(at(1).Count().fabric.copied_bytes, 0U);
  long relayed = Flow(at(0), at(2)).Run(Bulk()).bytes;
  EXPECT_EQ(at(2).Count().fabric.copied_bytes, relayed);  // the counter can move
}

// A path that is out of credits loses its turn, so under load the split follows the relays' speed. Here none
// runs out: one message is in flight, with a frame for each of the four paths.
TEST_F(Routes, ATieIsSplitBothWaysRound) {
  StartAll("ring", 4);
  EXPECT_EQ(at(0).HopsTo(at(2)), 2);
  WarmRelay(0, 2);
  auto relayed = [&](int box) { return static_cast<double>(at(box).Count().fabric.relayed_bytes); };
  const std::map<int, double> before = {{1, relayed(1)}, {3, relayed(3)}};
  double bytes = static_cast<double>(Flow(at(0), at(2)).Run(Lone()).bytes);
  for (const auto &[relay, was] : before) EXPECT_NEAR((relayed(relay) - was) / bytes, 0.5, 0.05);
}

TEST_F(Routes, OtherwiseTheShorterWayIsTaken) {
  StartAll("ring", 5);
  long bytes = Flow(at(0), at(3)).Run(Mixed(100)).bytes;
  for (int box = 0; box < 5; box++) EXPECT_EQ(at(box).Count().fabric.relayed_bytes, box == 4 ? bytes : 0);
}

TEST_F(Routes, RanksNeedNotFollowTheCables) {
  StartAll("ring", 4);
  const int order[] = {0, 2, 1, 3};
  std::vector<Flow> ring;
  for (int rank = 0; rank < 4; rank++)
    ring.emplace_back(at(order[rank]), at(order[(rank + 1) % 4])).Start(Mixed(100));
  for (const Flow &flow : ring) flow.Finish();
}

TEST_F(Routes, OnASwitchNobodyRelays) {
  StartAll("switch", 4);
  ExchangeAll(Mixed(60));
  for (int box = 0; box < 4; box++) EXPECT_EQ(at(box).Count().fabric.relayed_bytes, 0U);
}

TEST_F(Routes, TcpOverTheLanIsASwitch) {
  settings_ = {{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "lan0"}};
  Cable("ring", 4);
  for (int box = 0; box < 4; box++) Start(box);
  for (int box = 0; box < 4; box++) at(box).AwaitLanes(3);
  ExchangeAll(Mixed(30));
  for (int box = 0; box < 4; box++) EXPECT_STREQ(at(box).Lanes()[0].device, "lan0");
}

// Each flow starts the moment that its ranks do, as in NCCL, and not after the lanes are known to be up.
TEST_F(Routes, ConnectionsMadeBeforeTheLanesWaitForThem) {
  Cable("ring", 4);
  Flow flow(Start(0), Start(2));
  flow.Start(Mixed(60));
  Start(3);
  Start(1);
  flow.Finish();
}

// Every relay is full in both directions at once.
TEST_F(Routes, ACycleOfBusyRelaysDoesNotDeadlock) {
  StartAll("ring", 7);
  std::vector<Flow> flows;
  for (int box = 0; box < 7; box++)
    for (int step : {2, 3, 4})
      flows.emplace_back(at(box), at((box + step) % 7)).Start({Scaled(16), kMiB, kMiB});
  for (const Flow &flow : flows) flow.Finish();
}

class Shapes : public Boxes, public testing::WithParamInterface<std::tuple<std::string, int>> {};

TEST_P(Shapes, AllPairsTalkByTheShortestRoute) {
  auto [shape, boxes] = GetParam();
  StartAll(shape, boxes);
  for (int box = 1; box < boxes; box++) {
    int hops = shape == "switch" ? 1 : shape == "ring" ? std::min(box, boxes - box) : box;
    EXPECT_TRUE(Eventually([&] { return at(0).HopsTo(at(box)) == hops; })) << "to box " << box;
  }
  ExchangeAll({boxes > 4 ? 4 : 40, 0, 200 * kKiB, 2});
  Flow(at(0), at(shape == "ring" ? boxes / 2 : boxes - 1)).Run(Mixed(40));
}

INSTANTIATE_TEST_SUITE_P(, Shapes,
                         testing::ValuesIn(std::vector<Shapes::ParamType>{{"ring", 2},
                                                                          {"ring", 3},
                                                                          {"ring", 8},
                                                                          {"ring", 16},
                                                                          {"chain", 2},
                                                                          {"chain", 16},
                                                                          {"switch", 2},
                                                                          {"switch", 8}}),
                         [](const auto &shape) {
                           return std::get<0>(shape.param) + std::to_string(std::get<1>(shape.param));
                         });

}  // namespace
}  // namespace rig
