// That real lanes and relays carry the data. sim/ has the choice among them.
#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Routes = Boxes;

TEST_F(Routes, AllPairsOfARingOfFourExchangeDataOverBothRoots) {
  StartAll("ring", 4);
  // What the kernel says that a Soft-RoCE device has sent.
  auto packets = [&](int root) {
    return std::stol(
        cluster_->Shell(0, "cat /sys/class/infiniband/" + Hca(1, root) + "/ports/1/hw_counters/sent_pkts"));
  };
  const bool roce = options.link == Link::kRoce;
  const long before[] = {roce ? packets(0) : 0, roce ? packets(1) : 0};
  Flow(at(0), at(1)).Run({4, kMiB});
  for (int root : {0, 1}) EXPECT_TRUE(!roce || packets(root) - before[root] >= 2 * kMiB / 4096);
  EXPECT_EQ(at(1).Count().fabric.copied_bytes, options.link == Link::kTcp ? 4 * kMiB : 0);
  ExchangeAll(Mixed(60));
  for (int box = 0; box < 4; box++) EXPECT_EQ(at(box).Count().fabric.rdma, options.link != Link::kTcp);
  WarmRelay(0, 2);
  for (int relay : {1, 3}) EXPECT_GT(at(relay).Count().fabric.relayed_bytes, 0U);
}

// Different ports stand in for a network that passes no broadcasts.
TEST_F(Routes, ATcpLaneIsMadeFromTheHandleWhereBroadcastsDoNotReach) {
  if (options.link != Link::kTcp) Skip("only a TCP lane is made from a handle");
  Cable("switch", 2);
  Flow(Start(0, {{"ARX_PORT", "27001"}}), Start(1, {{"ARX_PORT", "27002"}})).Run(Mixed(20));
  EXPECT_EQ(at(0).Lanes().size(), 1U);
}

TEST_F(Routes, TcpOverTheLanIsASwitch) {
  if (options.link != Link::kTcp) Skip("it uses TCP in any case");
  settings_ = {{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "lan0"}};
  Cable("ring", 4);
  for (int box = 0; box < 4; box++) Start(box);
  for (int box = 0; box < 4; box++) at(box).AwaitLanes(3);
  ExchangeAll(Mixed(30));
  for (int box = 0; box < 4; box++) EXPECT_STREQ(at(box).Lanes()[0].device, "lan0");
}

}  // namespace
}  // namespace rig
