// Other jobs, false handles and noise.
#include <random>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Strangers = Boxes;

TEST_F(Strangers, AnotherJobsHandleIsRefused) {
  Cable("ring", 4);
  Flow across(Start(0, {{"ARX_JOB", "red"}}), Start(1, {{"ARX_JOB", "blue"}}));
  EXPECT_EQ(across.sender.AwaitFailure(), NCCL_INVALID_USAGE);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"ARX_JOB"}));
}

TEST_F(Strangers, AnotherTransportsHandleIsRefusedAtOnce) {
  StartChain(2);
  std::mt19937 dice(options.seed);
  for (bool noise : {false, true}) {
    Flow flow(at(0), at(1), /*connect=*/false);
    for (char &byte : flow.handle) byte = static_cast<char>(noise ? dice() : 0);
    flow.Connect();
    EXPECT_EQ(flow.sender.State().result, NCCL_INVALID_USAGE);
  }
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"NCCL_NET_PLUGIN"}));
}

TEST_F(Strangers, ABoxWithNoCarrierBroadcastsOnTheLanOnlyIfRdmaIsTurnedOff) {
  NeedWire();
  Cable("chain", 2);
  Pull(0, "1");
  settings_ = {{"NCCL_SOCKET_IFNAME", "lan0"}, {"ARX_PORT", std::to_string(0x7000)}};
  auto hello_sockets = [&] { return cluster_->Shell(0, "grep -c ':7000 ' /proc/net/udp || true"); };
  Flow(Start(0), Start(1)).Run(Mixed(10));
  EXPECT_EQ(std::stoi(hello_sockets()), 0);
  Start(0, {{"NCCL_IB_DISABLE", "1"}});
  EXPECT_EQ(std::stoi(hello_sockets()), 1);
}

TEST_F(Strangers, NoiseAndIdleConnectionsDisturbNothingAndAreDropped) {
  settings_ = {{"ARX_PORT", "27950"}, {"ARX_LOG", ""}};
  if (options.link != Link::kRoce) settings_["ARX_LANE_TIMEOUT_MS"] = "";  // idle connections last that long
  Cable("ring", 4);
  Flow flow(Start(1), Start(2));
  flow.Start({kEndless, 0, 64 * kKiB}).AwaitProgress();
  at(1).AwaitLanes(2);
  Census before = at(1).Count();
  std::string ports = " " + settings_["ARX_PORT"] + at(1).Ask(Verb::kPorts);
  Rank &stranger = Spawn(0);
  const std::string box1_on_cable = options.link == Link::kRoce ? "198.18.0.2" : "10.0.0.2",
                    box1_on_lan = "10.200.0.2";
  EXPECT_GT(Unpack<long>(stranger.Ask(Verb::kSendGarbage, options.seed, box1_on_cable + ports)), 0);
  // It listens on the interface of NCCL's bootstrap, and here that is the LAN only under RDMA.
  EXPECT_EQ(Unpack<long>(stranger.Ask(Verb::kSendGarbage, options.seed, box1_on_lan + ports)) > 0,
            options.link != Link::kTcp);
  Flow(Start(0), at(2)).Run(Mixed(20));  // a genuine neighbour still gets in
  at(0).Kill();
  ExpectNoGrowth(at(1), before);
  flow.Finish();
  EXPECT_LT(at(1).Lines("").size(), 20U);
}

}  // namespace
}  // namespace rig
