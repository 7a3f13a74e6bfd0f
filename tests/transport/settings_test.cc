// Settings as people type them, and the messages when one is wrong.
#include <set>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Configuration : public Boxes {
 protected:
  // Starts a rank on box 0, and checks that exactly these devices get a lane and carry its data to box 1.
  void ExpectDevices(const Settings &settings, const std::set<std::string> &devices) {
    SCOPED_TRACE(testing::PrintToString(settings));
    Rank &rank = Start(0, settings);
    rank.AwaitLanes(devices.size());
    Flow flow(rank, at(1));
    flow.Run(Mixed(20));
    flow.Close();
    std::set<std::string> found;
    for (const arx_lane_report &lane : rank.Lanes()) found.insert(lane.device);
    EXPECT_EQ(found, devices);
    rank.Kill();
  }

  void ExpectRefusal(const Settings &settings, const std::vector<std::string> &words) {
    SCOPED_TRACE(testing::PrintToString(settings));
    for (int table : {8, 11}) {
      Rank &rank = Spawn(0, settings, table);
      EXPECT_EQ(rank.Init(), NCCL_INVALID_USAGE);
      EXPECT_TRUE(Mentions(rank.Lines("warning"), words));
      EXPECT_TRUE(rank.Lines("active").empty());
    }
  }

  // One lane whose ends each have three addresses.
  void CableWithThreeSubnets() {
    Cable(
        "lane 0,enp1s0f0np0,10.1.0.1/24,10.2.0.1/24,fd00::1/64 "
        "1,enp1s0f0np0,10.1.0.2/24,10.2.0.2/24,fd00::2/64",
        2);
  }

  // Runs a job on both boxes, and returns box 0's log.
  std::vector<std::string> LogOfAJob(Settings settings) {
    settings["ARX_LOG"] = "info";
    for (int box : {0, 1}) Start(box, settings);
    at(0).AwaitLanes(1);
    Flow(at(0), at(1)).Run(Small());
    sockets_ = cluster_->Shell(0, "ss -Htn state established");
    std::vector<std::string> log = at(0).Lines("");
    for (int box : {0, 1}) at(box).Kill();
    return log;
  }

  static Traffic Small() { return {4, 0, kKiB}; }
  std::string sockets_;  // of box 0, during that job
};

TEST_F(Configuration, NcclIbHcaHasNcclsSyntax) {
  NeedRdma();
  Cable("ring", 4);
  Pull(0, "0");
  Start(1);
  const std::string a1 = Hca(1, 0), b1 = Hca(1, 1);
  for (const char *both : {"roce", "=rocep1s0f1,roceP2p1s0f1", "rocep1s0f1:1,roceP2p1s0f1:1", "",
                           "\" rocep1s0f1, roceP2p1s0f1, \""})
    ExpectDevices({{"NCCL_IB_HCA", both}}, {a1, b1});
  ExpectDevices({{"NCCL_IB_HCA", "rocep"}}, {a1});
  ExpectDevices({{"NCCL_IB_HCA", "^roceP2p"}}, {a1});
  ExpectDevices({{"NCCL_IB_HCA", "^=rocep1s0f1"}}, {b1});
  for (const char *none : {"=roce", "mlx5_0"})
    ExpectRefusal({{"NCCL_IB_HCA", none}}, {"NCCL_IB_HCA", none, Hca(0, 0), Hca(0, 1), a1, b1});
}

TEST_F(Configuration, NcclsAddressSettingsChooseALanesAddress) {
  NeedWire();
  CableWithThreeSubnets();
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_IB_ADDR_RANGE", "10.2.0.0/16"}}), {"lane up", "(10.2.0.1/24"}));
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_IB_ADDR_RANGE", "10.2.0.1/31"}}), {"lane up", "(10.2.0.1/24"}));
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_IB_ADDR_FAMILY", "AF_INET6"}, {"NCCL_IB_ADDR_RANGE", "fd00::/8"}}),
                       {"lane up", "(fd00::1/64"}));
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_IB_ADDR_RANGE", "10.2.0.0/16"}, {"NCCL_IB_GID_INDEX", "3"}}),
                       {"lane up", "(10.1.0.1/24"}));
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_IB_ADDR_RANGE", "192.168.0.0/16"}}),
                       {"no address that fits NCCL_IB_ADDR_RANGE", "10.1.0.1"}));
}

TEST_F(Configuration, NcclSocketFamilyChoosesATcpLanesAddress) {
  NeedWire();
  CableWithThreeSubnets();
  settings_ = {{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "enp"}};
  for (const std::string family : {"AF_INET6", "AF_INET"}) {
    LogOfAJob({{"NCCL_SOCKET_FAMILY", family}});
    EXPECT_EQ(sockets_.find("fd00::2") != std::string::npos, family == "AF_INET6") << sockets_;
    EXPECT_EQ(sockets_.find("10.1.0.2") != std::string::npos, family == "AF_INET") << sockets_;
  }
  settings_.clear();  // the LAN has no IPv6 address that other boxes could be given
  EXPECT_TRUE(Mentions(LogOfAJob({{"NCCL_SOCKET_FAMILY", "AF_INET6"}, {"NCCL_SOCKET_IFNAME", "lan0"}}),
                       {"lan0 has no address that fits NCCL_SOCKET_FAMILY"}));
}

TEST_F(Configuration, EachRefusedSettingOfNcclsGetsOneNoticeAndNoValueIsFatal) {
  Settings odd, harmless;
  std::set<std::string> refused;
#define HONOURED(name)
#define NEEDLESS(name) odd[name] = "x";
#define REFUSED(name, value, instead) odd[name] = "5", harmless[name] = #value, refused.insert(name);
#include "base/settings_nccl.def"
  for (const char *name : {"NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_SOCKET_FAMILY"})
    odd[name] = "10.0.0.0/33", refused.insert(name);
  odd["NCCL_IB_HCA"] = "^" + std::string(2000, 'x');
  odd["NCCL_SOCKET_IFNAME"] = "^lo,lan";
  for (int i = 0; i < 40; i++) odd["NCCL_SOCKET_IFNAME"] += ",x";
  Cable("chain", 2);
  Start(0, odd);
  Start(1, harmless);
  Flow(at(0), at(1)).Run(Small());
  for (const std::string &name : refused) EXPECT_EQ(at(0).Lines(name + "=" + odd[name]).size(), 1U) << name;
  EXPECT_EQ(at(0).Lines("has no effect").size(), refused.size());
  EXPECT_EQ(at(0).Lines("is too long").size(), 2U);
  EXPECT_TRUE(at(1).Lines("has no effect").empty());
}

TEST_F(Configuration, NcclsTimeLimitsLengthenArxsAndSaySo) {
  Cable("chain", 3);
  EXPECT_TRUE(Mentions(Start(0, {{"NCCL_IB_TIMEOUT", "22"}, {"ARX_TIMEOUT_S", ""}}).Lines("NCCL_IB_TIMEOUT"),
                       {"wait of 121 s", "peer 121 s", "ARX_TIMEOUT_S"}));
  EXPECT_TRUE(
      Mentions(Start(1, {{"NCCL_IB_TIMEOUT", "22"}, {"ARX_TIMEOUT_S", "45"}}).Lines("NCCL_IB_TIMEOUT"),
               {"wait of 121 s", "peer 45 s"}));
  EXPECT_TRUE(Mentions(Start(2, {{"NCCL_SOCKET_RETRY_CNT", "4"}, {"ARX_TIMEOUT_S", ""}}).Lines("RETRY_CNT"),
                       {"wait of 1 s", "peer 20 s"}));
}

TEST_F(Configuration, TheRingVariablesNarrowTheChoice) {
  NeedRdma();
  Cable("ring", 4);
  Start(1);
  Start(3);
  ExpectDevices({{"ARX_RING_PREV_HCAS", Hca(0, 0)}, {"ARX_RING_NEXT_HCAS", Hca(1, 1)}},
                {Hca(0, 0), Hca(1, 1)});
  ExpectRefusal({{"ARX_RING_NEXT_HCAS", "mlx5_7"}}, {"ARX_RING_NEXT_HCAS", "mlx5_7", Hca(1, 0)});
}

TEST_F(Configuration, TheRingVariablesMayNameTheSameDevices) {
  NeedRdma();
  const std::string both = Hca(0, 0) + "," + Hca(0, 1);
  settings_ = {{"ARX_RING_PREV_HCAS", both}, {"ARX_RING_NEXT_HCAS", both}};
  for (int boxes : {2, 3}) {
    StartAll("switch", boxes);
    ExchangeAll(Mixed(20));
    EXPECT_TRUE(at(0).Lines("warning").empty());
  }
}

TEST_F(Configuration, RingVariablesThatContradictTheCablesAreExplained) {
  NeedRdma();
  auto port = [](int number) { return Hca(number, 0) + "," + Hca(number, 1); };
  settings_ = {{"ARX_RING_PREV_HCAS", port(0)}, {"ARX_RING_NEXT_HCAS", port(1)}};
  Cable("ring", 4);
  Start(0);
  Start(1, {{"ARX_RING_PREV_HCAS", port(1)}, {"ARX_RING_NEXT_HCAS", port(0)}});
  Flow(at(0), at(1)).Run(Mixed(20));
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"ARX_RING_", "box1"}));
}

TEST_F(Configuration, ADeviceThatWasProbablyMeantGetsAWarning) {
  NeedWire();
  Cable("ring", 2);
  Start(0, {{"NCCL_IB_HCA", "rocep1s0f1,rocep2p1s0f1"}});
  Start(1, {{"ARX_RING_PREV_HCAS", "rocep1s0f0"}});
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"names rocep2p1s0f1", "roceP2p1s0f1"}));
  EXPECT_TRUE(Mentions(at(1).Lines("warning"), {"only ARX_RING_PREV_HCAS"}));
}

TEST_F(Configuration, ABadValueFailsInitAndSaysWhatIsAllowed) {
  Cable("ring", 4);
  ExpectRefusal({{"ARX_TIMEOUT_S", "soon"}}, {"ARX_TIMEOUT_S", "soon", "86400"});
  ExpectRefusal({{"ARX_PORT", "70000"}}, {"ARX_PORT", "70000", "65535"});
  ExpectRefusal({{"ARX_LOG", "loud"}}, {"ARX_LOG", "loud", "info"});
  ExpectRefusal({{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "wlan"}},
                {"NCCL_SOCKET_IFNAME", "wlan", "lan0"});
}

TEST_F(Configuration, QuotesSpacesAndCaseAreForgivenAndAMisspeltNameIsPointedOut) {
  settings_ = {{"ARX_TIMEOUT_S", " \"30\" "}, {"ARX_LOG", "Notice"}, {"ARX_PORT", ""}, {"ARX_TIMEOUT", "5"}};
  StartChain(2);
  Flow(at(0), at(1)).Run({});
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"ARX_TIMEOUT ", "ARX_TIMEOUT_S"}));
}

TEST_F(Configuration, OneBoxOnTcpOverTheLanJoinsTheOthers) {
  NeedWire();
  Cable("ring", 4);
  settings_ = {{"NCCL_SOCKET_IFNAME", "lan0"}};
  for (int box : {0, 2, 3}) Start(box);
  Start(1, {{"NCCL_IB_DISABLE", "1"}});
  ExchangeAll(Mixed(10));
}

TEST_F(Configuration, TcpIsChosenWithOneWarningThatSaysWhy) {
  NeedWire();
  Cable("ring", 4);
  for (int box : {0, 2}) Start(box, {{"NCCL_IB_DISABLE", "1"}});
  for (const char *port : {"0", "1"}) Pull(1, port);
  Start(1);
  Start(3, {{"WIRE_SHM", "/no/such/wire"}});
  const char *reasons[] = {"NCCL_IB_DISABLE", "cable", "NCCL_IB_DISABLE", "no RDMA device"};
  for (int box = 0; box < 4; box++) {
    ASSERT_EQ(at(box).Init(), NCCL_SUCCESS);
    EXPECT_EQ(at(box).Lines("warning").size(), 1U);
    EXPECT_TRUE(Mentions(at(box).Lines("warning"), {"TCP", reasons[box]}));
  }
  ExchangeAll(Mixed(10));
}

}  // namespace
}  // namespace rig
