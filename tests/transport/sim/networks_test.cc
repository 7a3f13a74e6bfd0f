// Networks as people have them: firewalls, routers, no broadcasts, small frames and slow lanes.
#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Networks : Scenario {
  using Scenario::Scenario;

  void StartEach() {
    for (const Nic &lan : lans) Start(lan.box);
  }

  void BlockBroadcasts() {
    for (Nic &nic : nics) nic.drops_udp = true;
  }

  void BlockAll() {
    for (Nic &nic : nics) nic.drops_udp = nic.drops_tcp = true;
  }

  void ExpectNoWarnings() {
    for (const Process &process : processes)
      EXPECT_EQ(process.Warnings(), std::vector<std::string>()) << process.name;
  }

  // The virtual time that 1 MiB messages take from box 0 to box 1, once the lanes' pace is known.
  uint64_t TimeOfAStream() {
    Stream &stream = Flow(at(0), at(1)).Start({kEndless, kMiB, kMiB, 2}).AwaitProgress(200);
    const uint64_t since = stream.receiver.done_at, before = stream.receiver.done;
    stream.AwaitProgress(50).Finish();
    return (stream.receiver.done_at - since) / (stream.receiver.done - before);
  }
};
#define NETWORKS(name) SCENARIO_OF(Networks, Networks, name, 4)

// The connections follow the ranks' numbers, and the cables do not.
NETWORKS(FirewallsThatTrustOnlyTheLanCostNoLane) {
  UseRdma();
  lan_is_up = true;
  Cable("ring", 6);
  BlockAll();
  StartEach();
  const int ranks[] = {0, 2, 4, 1, 5, 3};
  for (int i = 0; i < 6; i++) streams.push_back(&Flow(at(ranks[i]), at(ranks[(i + 1) % 6])).Start(Mixed(20)));
  Finish();
  AwaitAllLanes();
  RunFor(60_s);
  for (Process &process : processes) EXPECT_EQ(inside_look(process.fabric).lanes, 4U);
  ExpectNoWarnings();
}

NETWORKS(SocketsThatWentOverTheLanReturnToTheCable) {
  UseRdma();
  lan_is_up = true;
  Cable("chain", 2);
  BlockAll();
  StartEach();
  StartTraffic({1});
  for (int box : {0, 1})
    EXPECT_TRUE(Mentions(at(box).EventTexts(ARX_EVENT_SOCKET_OUT_OF_BAND), {"27913 to 28012"}));
  for (Nic &nic : nics) nic.drops_tcp = false;
  RunFor(30_s);
  const uint64_t replaced = at(0).Count().lanes_lost;
  for (Nic &lan : lans) lan.deaf = true;
  RunFor(10_s);
  EXPECT_EQ(at(0).Count().lanes_lost, replaced);
  Finish();
}

NETWORKS(ACommunicatorOfArxsOwnGetsPastThemToo) {
  UseRdma();
  lan_is_up = true;
  Cable("chain", 2);
  BlockAll();
  StartEach();
  const arx_node_address cards[] = {at(0).Do(arx_fabric_address), at(1).Do(arx_fabric_address)};
  arx_error error;
  EXPECT_EQ(at(0).Do([&] { return arx_fabric_wait_for_peers(cards, 2, &error); }), ARX_OK);
  EXPECT_EQ(at(0).Lanes().size(), 2U);
}

NETWORKS(WithNoLanTheErrorNamesTheFirewallAndThePorts) {
  Cable("chain", 2);
  const bool hears = Below(2);
  for (Nic &nic : nics) nic.drops_tcp = true, nic.drops_udp = !hears;
  StartEach();
  EXPECT_TRUE(Mentions({Flow(at(0), at(1)).sender.AwaitFailure()}, {"firewall", "27913 to 28012"}));
}

// With no LAN, a node's hint names its first root, and the second's socket can go by that.
NETWORKS(AFirewallOnOneRootIsGotRoundOrNamed) {
  UseRdma();
  Cable("chain", 2);
  const int root = static_cast<int>(Below(2));
  for (int box : {0, 1}) nic(box, 1 - box, root).drops_tcp = nic(box, 1 - box, root).drops_udp = true;
  StartEach();
  RunFor(10_s);
  for (int box : {0, 1}) {
    EXPECT_EQ(at(box).Lanes().size(), 1U + root);
    EXPECT_EQ(bool{Mentions(at(box).Warnings(), {nic(box, 1 - box, root).port.device, "firewall"})}, !root);
  }
}

SCENARIO_OF(Networks, Networks, AFirewallOnOneSideCostsNoLaneWhicheverNodeIsLower, 12) {
  Cable("chain", 2);
  for (int root : {0, 1}) nic(1, 0, root).drops_tcp = true;
  StartEach();
  AwaitLanes(0, 2, 1_s);
  ExchangeAll(Mixed(20));
  ExpectNoWarnings();
}

// Two of them could get by with the third as their relay.
NETWORKS(ASwitchThatPassesNoBroadcastsGivesAllTheirLanes) {
  UseRdma();
  Cable("switch", 4);
  BlockBroadcasts();
  StartEach();
  for (int box : {1, 2, 3}) Flow(at(box - 1), at(box)).Run(Mixed(4));
  AwaitAllLanes();
  ExpectNoWarnings();
}

NETWORKS(BoxesOnEitherSideOfARouterGetTheirLanes) {
  static const uint8_t router[16] = {0xfd};
  UseRdma();
  Cable("switch", 3);
  for (int box = 0; box < 3; box++) {
    for (int root : {0, 1}) {
      Nic &own = nic(box, 0, root);
      own.wire = own.port.addresses[0].bytes[14] = static_cast<uint8_t>(2 * box + root);
      own.gateway = router;
    }
  }
  StartEach();
  for (int box : {1, 2}) Flow(at(0), at(box)).Run(Mixed(4));
  for (int box = 0; box < 3; box++) AwaitLanes(box, 4);
  EXPECT_EQ(at(1).HopsTo(at(2)), 1);
  ExpectNoWarnings();
}

NETWORKS(ARingThatForwardsIpIsStillARing) {
  UseRdma();
  Cable("ring", 4);
  for (Nic &own : nics) own.gateway = nic((own.box + 1) % 4, 0, 0).port.addresses[0].bytes;
  StartEach();
  RunFor(60_s);
  EXPECT_EQ(at(0).Lanes().size(), 4U);
  EXPECT_EQ(at(0).HopsTo(at(2)), 2);
}

NETWORKS(ALanIsNoWayForDataAndTellsTheListenerWhyNobodyComes) {
  UseRdma();
  lan_is_up = true;
  Cable("ring", 4);
  Stream &stream = Flow(Start(0), Start(2));
  for (End *end : {&stream.sender, &stream.receiver})
    EXPECT_TRUE(Mentions({end->AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s)},
                         {"no route from box0 to box2", "arx relay"}));
}

NETWORKS(AnErrorNamesTheSettingThatLeavesOutACable) {
  UseRdma();
  strcpy(config.ports.devices, "rocep1s0f1,roceP2p1s0f1");
  Cable("ring", 3);
  StartEach();
  EXPECT_TRUE(
      Mentions({Flow(at(0), at(1)).sender.AwaitFailure()}, {"NCCL_IB_HCA", "rocep1s0f0, roceP2p1s0f0"}));
}

// ---- Listeners ----

NETWORKS(ALateSenderIsWaitedForWhereBroadcastsDoNotReach) {
  Cable("switch", 3);
  BlockBroadcasts();
  StartEach();
  Process &listens = at(1), &unrelated = Start(1);
  RunFor(1_s);
  unrelated.Kill();
  RunFor(1_s);
  for (int from : {0, 2}) {  // the second time, an earlier peer has exited
    Stream &stream = Stream::Listen(at(from), listens);
    RunFor(2 * config.timeout);
    EXPECT_TRUE(Mentions(listens.Warnings(), {"not connected yet", "see its log"}));
    stream.Connect().Run(Mixed(4));
    stream.Close();
    at(from).Exit();
    Await("its lanes to go", [&] { return listens.Lanes().empty(); });
  }
}

NETWORKS(ButNotOnceTheListenerHasLostItsLanes) {
  Cable("switch", 2);
  BlockBroadcasts();
  StartEach();
  Flow(at(0), at(1)).Run(Mixed(4));
  Stream &stream = Stream::Listen(at(0), at(1));
  at(0).Kill();
  EXPECT_TRUE(Mentions({stream.receiver.AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s)},
                       {"no peer could connect", "ARX_TIMEOUT_S"}));
}

NETWORKS(NorWhereTheSenderWasHeardAndCouldNotDial) {
  Cable("chain", 2);
  for (Nic &nic : nics) nic.drops_tcp = true;
  StartEach();
  Stream &stream = Flow(at(0), at(1));
  EXPECT_TRUE(Mentions({stream.receiver.AwaitFailure(ARX_ERROR_REMOTE, 2 * config.timeout)},
                       {"no peer could connect", "firewall"}));
}

// ---- MTUs and rates ----

NETWORKS(AWayThatDropsJumboFramesGetsASmallerMtuUntilItIsMended) {
  UseRdma();
  Cable("chain", 2);
  nic(0, 1, 0).path_mtu = 1024;
  StartEach();
  AwaitAllLanes();
  StartTraffic({1});
  RunFor(10_s);
  EXPECT_EQ(at(0).Lane(nic(0, 1, 0)).mtu, 1024);
  for (int box : {0, 1}) {
    EXPECT_EQ(at(box).EventTexts(ARX_EVENT_PATH_LIMITS_MTU).size(), 1U);
    EXPECT_EQ(at(box).Count().lanes_lost, 0U);
  }
  nic(0, 1, 0).path_mtu = 4096;
  Await("the full MTU", [&] { return at(0).Lane(nic(0, 1, 0)).mtu == 4096; });
  AwaitProgress();
  AwaitAllLanes();
  Finish();
}

SCENARIO_OF(Networks, Networks, AnOutageWhileALaneIsTestedLeavesItsMtuAlone, 16) {
  UseRdma();
  Cable("chain", 2);
  nic(0, 1, 0).mute = true;
  StartEach();
  RunFor(25_ms << Below(8));
  nic(0, 1, 0).mute = false;
  RunFor(5_s);
  EXPECT_EQ(at(0).Lane(nic(0, 1, 0)).mtu, 4096);
  for (int box : {0, 1}) EXPECT_TRUE(at(box).EventTexts(ARX_EVENT_PATH_LIMITS_MTU).empty());
}

// The ports report the same rate. Even halves would take 2.5 times as long as the two lanes need together.
SCENARIO_OF(Networks, Networks, LanesOfUnequalSpeedEachCarryWhatTheyCan, 2) {
  UseRdma();
  latency = 5_us;
  StartAll("chain", 2);
  for (auto [first, second] : {std::pair{1000, 4000}, {4000, 1000}, {1000, 1000}}) {
    nic(0, 1, 0).ns_per_kib = first;
    nic(0, 1, 1).ns_per_kib = second;
    EXPECT_LT(TimeOfAStream(), 1.15 * 1024 * first * second / (first + second));
  }
}

}  // namespace
}  // namespace sim
