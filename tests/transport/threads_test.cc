// Where the fabric's threads run, and that reading the ports holds up no traffic.
#include <sched.h>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Cores : public Boxes {
 protected:
  void SetUp() override {
    if (options.link != Link::kTcp) Skip("the link makes no difference");
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) || !CPU_ISSET(0, &own) || !CPU_ISSET(1, &own))
      Skip("this needs cores 0 and 1");
    Cable("chain", 2);
  }

  // Box 0 is told that all cores but 0 and 1 are isolated, which keeps arx off them.
  void Describe(const std::string &file, int first, int second) {
    cluster_->Shell(0,
                    "cpu=/sys/devices/system/cpu && mount -t tmpfs none $cpu && cd $cpu && "
                    "mkdir -p cpu0/cpufreq cpu1/cpufreq && echo 2-1023 >isolated && echo " +
                        std::to_string(first) + " >cpu0/" + file + " && echo " + std::to_string(second) +
                        " >cpu1/" + file);
  }

  // Starts a rank whose own thread has the cores in this mask, and returns those of its progress thread.
  std::string Place(long mask, const Settings &settings = {}) {
    Rank &rank = Spawn(0, settings);
    EXPECT_TRUE(Unpack<bool>(rank.Ask(Verb::kConfine, mask)));
    const std::string own = CoresOf("transport_agent");
    EXPECT_EQ(rank.Init(), NCCL_SUCCESS);
    EXPECT_EQ(CoresOf("transport_agent"), own);
    return CoresOf("arx-fabric");
  }

  std::string CoresOf(const std::string &thread) { return at(0).Ask(Verb::kCores, 0, thread); }

  static constexpr long kFirst = 1, kSecond = 2, kBoth = 3;
};

TEST_F(Cores, AmongEqualsOnlyAConfinedRankChangesAnything) {
  Describe("cpu_capacity", 997, 1024);
  EXPECT_EQ(Place(kBoth), "0-1");
  EXPECT_TRUE(at(0).Lines("progress thread").empty());
  EXPECT_EQ(Place(kFirst), "1");
  EXPECT_EQ(Place(kSecond), "0");
  EXPECT_EQ(CoresOf("arx-ports"), "0-1");
  EXPECT_TRUE(Mentions(at(0).Lines("progress thread"), {"cores 0 "}));
}

TEST_F(Cores, AFastCoreIsTakenUnlessTheRankHasNoOther) {
  Describe("cpu_capacity", 718, 997);
  EXPECT_EQ(Place(kBoth), "1");
  EXPECT_EQ(Place(kFirst), "1");
  EXPECT_EQ(Place(kSecond), "0");
  Describe("cpufreq/cpuinfo_max_freq", 3900000, 2808000);
  EXPECT_EQ(Place(kBoth), "0");
}

TEST_F(Cores, TheSettingOverridesTheChoice) {
  Describe("cpu_capacity", 718, 997);
  EXPECT_EQ(Place(kBoth, {{"ARX_PROGRESS_CORES", "0, 1023"}}), "0");
  EXPECT_EQ(Place(kFirst, {{"ARX_PROGRESS_CORES", "0-1"}}), "0-1");
  EXPECT_EQ(Place(kFirst, {{"ARX_PROGRESS_CORES", "Inherit"}}), "0");
  EXPECT_EQ(Place(kFirst, {{"ARX_PROGRESS_CORES", "1023"}}), "1");
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"ARX_PROGRESS_CORES", "choose among 0-"}));
  EXPECT_EQ(Spawn(0, {{"ARX_PROGRESS_CORES", "0,fast"}}).Init(), NCCL_INVALID_USAGE);
  EXPECT_TRUE(Mentions(at(0).Lines("warning"), {"ARX_PROGRESS_CORES", "\"0,fast\"", "5-9,15-19"}));
  EXPECT_EQ(CoresOf("arx-fabric") + CoresOf("arx-ports"), "");
}

class Scans : public Boxes {
 protected:
  void SetUp() override {
    if (options.link == Link::kRoce) Skip("this changes the boxes' interfaces");
  }

  void StartAndEndContainers() {
    cluster_->Shell(0, R"(set -e
        for bridge in docker0 br-0123456789ab; do
          ip link add $bridge type bridge && ip link set $bridge up && ip address add 172.17.0.1/16 dev $bridge
          ip link add veth12ab type veth peer name veth34cd && ip link set veth12ab master $bridge up
          ip link set veth34cd up && sleep 0.1 && ip link delete veth12ab && ip link delete $bridge
        done)");
  }
};

// Box 0 relays, so its progress thread alone moves the flow.
TEST_F(Scans, TrafficAndForksGoOnWhileThePortsAreRead) {
  Cable("ring", 4);
  Flow flow(Start(3), Start(1));
  Start(0).AwaitLanes(4);
  flow.Start({kEndless, 0, 4 * kKiB}).AwaitProgress();
  at(0).Ask(Verb::kHoldScans, true);
  cluster_->Shell(0, "ip address add 10.99.0.1/24 dev lan0");
  Await("a reading", [&] { return at(0).Count().held_scans; });
  at(0).Ask(Verb::kFork);
  flow.AwaitProgress(100);
  flow.Finish();
  at(0).Ask(Verb::kHoldScans, false);
}

// The first seconds bring a few readings for other reasons.
TEST_F(Scans, ContainersCauseNone) {
  Cable("chain", 2);
  Start(0);
  for (int in_a_row = 0, tries = 0; in_a_row < 2; tries++) {
    ASSERT_LT(tries, 40);
    const long before = at(0).Count().scans;
    StartAndEndContainers();
    in_a_row = at(0).Count().scans == before ? in_a_row + 1 : 0;
  }
}

TEST_F(Scans, AGuestsInterfaceCountsWhereTheSettingAsksForIt) {
  Cable("chain", 2);
  Start(0, {{"NCCL_SOCKET_IFNAME", "en,veth"}});
  for (int pair = 0; pair < 8; pair++) {
    const long before = at(0).Count().scans;
    cluster_->Shell(0, "ip link add type veth");
    Await("a reading", [&] { return at(0).Count().scans > before; });
  }
}

}  // namespace
}  // namespace rig
