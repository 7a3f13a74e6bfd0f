// Clusters as they are found: odd GID tables, mixed MTUs, and lanes that are dead or crossed.
#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Devices : public Boxes {
 protected:
  void SetUp() override { NeedWire(); }

  // Three tables in which the address that works is at 3, 4 and 5.
  void StartWithOddGids() {
    Cable(R"(lane 0,enp1s0f1np1,10.77.1.1/24    1,enp1s0f0np0,169.254.7.7/16,10.77.1.2/24
             lane 0,enP2p1s0f1np1,10.77.11.1/24 1,enP2p1s0f0np0,10.77.11.2/24)",
          2);
    Start(0, {{"WIRE_FAULTS", "roceP2p1s0f1:gids=link/v1,link/v2,10.77.11.1/v1,-,10.77.11.1/v2"}});
    Start(1);
    for (int box : {0, 1}) at(box).AwaitLanes(2);
  }
};

TEST_F(Devices, EachLaneFindsItsOwnGidWhateverIsPinned) {
  for (const char *pin : {"unset", "", "auto", "0", "3"}) {
    SCOPED_TRACE(pin);
    if (pin[0] != 'u') settings_["NCCL_IB_GID_INDEX"] = pin;
    StartWithOddGids();
    ExchangeAll(Mixed(20));
    EXPECT_EQ(at(0).Lane(Hca(1, 0)).gid_index, 3);
    EXPECT_EQ(at(0).Lane(Hca(1, 1)).gid_index, 4);
    EXPECT_EQ(at(1).Lane(Hca(0, 0)).gid_index, 5);
    for (int box : {0, 1})
      EXPECT_EQ(bool{Mentions(at(box).Lines("warning"), {"NCCL_IB_GID_INDEX"})}, isdigit(pin[0]) != 0);
  }
}

TEST_F(Devices, AGidThatMovedInALinkEventIsFoundAgain) {
  StartWithOddGids();
  Flow flow(at(0), at(1));
  flow.Start(Mixed(kEndless)).AwaitProgress();
  Pull(0, Interface(1, 0));
  at(0).AwaitLanes(1);
  at(0).Faults("rocep1s0f1:gids=link/v1,link/v2,-,-,-,10.77.1.1/v1,10.77.1.1/v2");
  Plug(0, Interface(1, 0));
  ASSERT_EQ(at(0).Init(), NCCL_SUCCESS);
  at(0).AwaitLanes(2);
  EXPECT_EQ(at(0).Lane(Hca(1, 0)).gid_index, 6);
  flow.Finish();
}

TEST_F(Devices, ALaneUsesTheSmallerMtuOfItsEndsAndWarns) {
  Cable("ring", 4);
  cluster_->Shell(2, "ip link set " + Interface(0, 1) + " mtu 1500");
  for (int box = 0; box < 4; box++) Start(box);
  for (int box = 0; box < 4; box++) at(box).AwaitLanes(4);
  for (int from : {1, 0})
    for (long bytes : {16L, kMiB}) Flow(at(from), at(2)).Run({8, bytes});
  for (int box = 0; box < 4; box++) {
    for (const arx_lane_report &lane : at(box).Lanes()) {
      bool small = (box == 2 && lane.device == Hca(0, 1)) || (box == 1 && lane.device == Hca(1, 1));
      EXPECT_EQ(lane.mtu, small ? 1024 : 4096) << "box " << box << " " << lane.device;
    }
  }
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"box2", Interface(0, 1)}) ||
              Mentions(at(2).Lines("warning"), {Interface(0, 1)}));
  EXPECT_GT(at(2).Lane(Hca(0, 1)).received_bytes, kMiB);
}

TEST_F(Devices, ArePairedByTheWireAndNotBySubnetOrPosition) {
  Cable(R"(lane 0,enp1s0f0np0,10.88.0.2/24
           lane 0,enP2p1s0f0np0,169.254.3.9/16
           lane 1,enp1s0f1np1,10.88.0.9/24
           lane 0,enP2p1s0f1np1,10.77.5.1/24 1,enP2p1s0f1np1,10.77.5.2/24)",
        2);
  for (int box : {0, 1}) Start(box);
  ExchangeAll(Mixed(40));
  for (int box : {0, 1}) {
    ASSERT_EQ(at(box).Lanes().size(), 1U);
    EXPECT_EQ(at(box).Lane(Hca(1, 1)).peer_device, Hca(1, 1));
  }
}

// The usual cause of half the bandwidth. Its link-local address is all that the second root has.
TEST_F(Devices, ARootThatWasNeverConfiguredIsUsedAllTheSame) {
  Cable(R"(lane 0,enp1s0f1np1,10.77.1.1/24 1,enp1s0f0np0,10.77.1.2/24
           lane 0,enP2p1s0f1np1            1,enP2p1s0f0np0)",
        2);
  for (int box : {0, 1}) Start(box);
  for (int box : {0, 1}) at(box).AwaitLanes(2);
  Flow flow(at(0), at(1));
  flow.Start({kEndless, kMiB});
  Await("data on the second root", [&] { return at(0).Lane(Hca(1, 1)).sent_bytes > 8 * kMiB; });
  flow.Finish();
}

// As on a Spark, where the two functions of a port share one wire.
TEST_F(Devices, FunctionsThatHearEachOtherPairUpBySubnet) {
  Cable(
      "switch 0,enp1s0f1np1,10.77.1.1/24 0,enP2p1s0f1np1,10.77.11.1/24 1,enp1s0f0np0,10.77.11.2/24 "
      "1,enP2p1s0f0np0,10.77.1.2/24",
      2);
  for (int box : {0, 1}) Start(box);
  for (int box : {0, 1}) at(box).AwaitLanes(2);
  ExchangeAll(Mixed(40));
  EXPECT_EQ(at(0).Lanes().size(), 2U);
  for (int root : {0, 1}) EXPECT_EQ(at(0).Lane(Hca(1, root)).peer_device, Hca(0, 1 - root));
}

}  // namespace
}  // namespace rig
