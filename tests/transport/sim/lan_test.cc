// A job that has lost its last RDMA route, by a cable or with a whole adapter.
#include "tests/transport/sim/scenario.h"
#include "transport/common/protocol.h"

namespace sim {
namespace {

struct WithLan : Scenario {
  explicit WithLan(uint64_t seed) : Scenario(seed) {
    UseRdma();
    lan_is_up = true;
  }

  void PlugAll(bool in) {
    for (Nic &end : nics) Plug(end, in);
  }

  static long LanLanes(Process &process) {
    const std::vector<arx_lane_report> lanes = process.Lanes();
    return std::count_if(lanes.begin(), lanes.end(), [](auto &lane) { return lane.kind == ARX_LANE_LAN; });
  }

  void AwaitRdmaAlone(uint64_t limit) {
    Await(
        "the LAN's lanes to close",
        [&] {
          return std::all_of(processes.begin(), processes.end(),
                             [](Process &p) { return p.gone() || !LanLanes(p); });
        },
        limit);
    AwaitAllLanes();
    AwaitProgress(ARX_FLOW_DEPTH + 1);
  }

  // For processes with no carrier. They are left with a lane and no flow, so they can still change to RDMA.
  void MeetOnTheLan(Process &from, Process &to) {
    Stream &stream = Flow(from, to);
    stream.Run(Small(1));
    stream.sender.Close();
    stream.receiver.Close();
    RunFor(1_s);
  }

  // As the doctor starts on a box with no carrier. A stranger can do the same.
  Process &StartOnOpenLan(int box) {
    config.link = ARX_LINK_LAN;
    Process &started = Start(box);
    config.link = ARX_LINK_BEST;
    return started;
  }

  static bool Knows(Process &process, Process &other) {
    auto map = std::make_unique<arx_map>();
    process.Do([&] { arx_fabric_map(map.get()); });
    return arx_map_node(map.get(), other.node());
  }

  // Dials the process at its LAN address and sends a JOIN for a LAN lane. Returns whether it was answered.
  bool JoinIsAnswered(Process &stranger, uint64_t as_node, Process &target, uint64_t target_node) {
    arx_host sockets = {};
    AddSockets(&sockets);
    arx_dial dial = {{}, ARX_LANE_LAN};
    dial.to = target.Do(arx_fabric_address).hints[0];
    const int fd = stranger.Do([&] { return sockets.dial(&dial); });
    arx_envelope envelope = {sizeof(arx_join), ARX_MESSAGE_JOIN};
    arx_join join = {{ARX_MAGIC, ARX_WIRE_VERSION, target.config.job, as_node}, target_node};
    join.to_address = lan(target.box).port.addresses[0];
    join.kind = ARX_LANE_LAN;
    iovec parts[] = {{&envelope, sizeof envelope}, {&join, sizeof join}};
    RunFor(50_ms);
    stranger.Do([&] { return sockets.send(fd, parts, 2); });
    RunFor(200_ms);
    char first;
    const bool answered = stranger.Do([&] { return sockets.receive(fd, &first, 1); }) == 1;
    stranger.Do([&] { sockets.close(fd); });
    return answered;
  }
};

SCENARIO_OF(WithLan, Lan, AJobGoesOnWithEveryCablePulledAndMovesBack, 6) {
  const uint64_t shape = Below(3);
  StartAll(shape == 0 ? "chain" : shape == 1 ? "ring" : "switch", shape ? 4 : 2);
  StartTraffic(shape ? std::vector{1, 2, 3} : std::vector{1});
  for (size_t outages = 1; outages <= 2; outages++) {
    PlugAll(false);
    RunFor(outages == 1 ? config.timeout + 1_s : 1_s);
    AwaitProgress();
    PlugAll(true);
    AwaitRdmaAlone(5_s);
    RunFor(1_s);
    for (Process &process : processes) {
      EXPECT_EQ(process.EventTexts(ARX_EVENT_ON_LAN).size(), outages) << process.name;
      EXPECT_EQ(process.EventTexts(ARX_EVENT_OFF_LAN).size(), outages) << process.name;
    }
  }
  EXPECT_TRUE(Mentions(at(0).Warnings(), {"over the LAN (lan0)", "ARX_LAN_FAILOVER=0"}));
  Finish();
  for (const Stream *stream : streams) EXPECT_LT(stream->receiver.longest_gap, 1_s);
}

SCENARIO_OF(WithLan, Lan, ACableThatFallsSilentPausesAJobForUnderThreeSeconds, 4) {
  StartAll("chain", 2);
  StartTraffic({1});
  for (Nic &end : nics) end.deaf = true;
  RunFor(5_s);
  AwaitProgress();
  Finish();
  for (const Stream *stream : streams) EXPECT_LT(stream->receiver.longest_gap, 3_s);
}

SCENARIO_OF(WithLan, Lan, IsNotUsedWhileARouteIsLeftOrLanesAreOnlyReplaced, 4) {
  StartAll("ring", 4);
  StartTraffic({1, 2});
  Plug(0, 1, false);
  RunFor(5_s);
  for (int root : {0, 1}) nic(0, 0, root).port.mtu = 2048;  // replaces the lanes of the last cable
  PortChanged(nic(0, 0, 0));
  RunFor(5_s);
  Finish();
  EXPECT_EQ(at(0).Lane(nic(0, 0, 0)).mtu, 2048);
  for (const Process &process : processes) EXPECT_TRUE(process.EventTexts(ARX_EVENT_ON_LAN).empty());
}

SCENARIO_OF(WithLan, Lan, NoBoxRelaysForTheOthersOverIt, 4) {
  StartAll("switch", 5);
  StartTraffic({1, 2, 3, 4});
  PlugAll(false);
  AwaitProgress();
  Stream &late = Flow(at(1), at(2));  // its first route is through box 0
  late.Run(Small(1));
  RunFor(1_s);
  const uint64_t relayed = at(0).Count().relayed_bytes;
  late.Run(Mixed(20));
  EXPECT_EQ(at(0).Count().relayed_bytes, relayed);
  Finish();
}

SCENARIO_OF(WithLan, Lan, ServesAFirstConnectionLongAfterTheCableWent, 4) {
  StartAll("chain", 2);
  PlugAll(false);
  RunFor(600_s);
  Flow(at(0), at(1)).Run(Mixed(20));
  EXPECT_GT(LanLanes(at(1)), 0);
}

SCENARIO_OF(WithLan, Lan, WithItDownOrTurnedOffAtOneEndTheJobFailsAndSaysWhy, 12) {
  const int box = static_cast<int>(Below(2));
  const bool turned_off = Below(2);
  Cable("chain", 2);
  for (int each : {0, 1}) {
    config.lan_failover = !(turned_off && each == box);
    Start(each);
  }
  StartTraffic({1});
  if (!turned_off) PlugLan(box, false);
  PlugAll(false);
  const std::string why = streams[0]->sender.AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s);
  EXPECT_TRUE(Mentions({why}, {"The LAN cannot take over", turned_off ? "ARX_LAN_FAILOVER=0"
                                                           : box      ? "does not answer there"
                                                                      : "it is down"}))
      << why;
  for (const Stream *stream : streams) EXPECT_EQ(stream->receiver.wrong, 0);
}

SCENARIO_OF(WithLan, Lan, ItsOwnOutageCostsNoData, 4) {
  StartAll("chain", 2);
  StartTraffic({1});
  PlugAll(false);
  AwaitProgress(ARX_FLOW_DEPTH + 1);
  PlugLan(1, false);
  RunFor(config.timeout / 2);
  PlugLan(1, true);
  AwaitProgress(ARX_FLOW_DEPTH + 1);
  Finish();
  EXPECT_TRUE(at(0).EventTexts(ARX_EVENT_OFF_LAN).empty());
}

SCENARIO_OF(WithLan, Lan, JoinsNoProcessesThatTheCablesNeverJoined, 4) {
  Cable("ring", 4);
  Stream &stream = Flow(Start(0), Start(2));
  EXPECT_TRUE(Mentions({stream.sender.AwaitFailure()}, {"no route"}));
  EXPECT_EQ(LanLanes(at(0)) + LanLanes(at(2)), 0);
}

SCENARIO_OF(WithLan, Lan, NorThoseThatMetOnlyOnIt, 4) {
  Cable("ring", 4);
  PlugAll(false);
  MeetOnTheLan(Start(0), Start(2));
  PlugAll(true);
  RunFor(5_s);
  EXPECT_TRUE(Mentions({Flow(at(0), at(2)).sender.AwaitFailure()}, {"no route"}));
}

SCENARIO_OF(WithLan, Lan, KeepsAListenerWaitingForALateSender, 4) {
  StartAll("chain", 2);
  PlugAll(false);
  RunFor(Below(20_s));
  Stream &stream = Stream::Listen(at(0), at(1));
  RunFor(2 * config.timeout);
  stream.Connect().Run(Mixed(5));
}

SCENARIO_OF(WithLan, Lan, IsDialledAtThePeersLastAddressOnIt, 4) {
  lan_is_up = false;  // so the handles have no address on it
  StartAll("chain", 2);
  StartTraffic({1});
  for (bool in : {true, false}) {
    for (int box : {0, 1}) PlugLan(box, in);
    RunFor(3_s);
  }
  PlugAll(false);
  const uint64_t outage = Below(2) ? 2_s : 14_s;  // the map forgets a node after ten seconds
  RunFor(outage);
  for (int box : {0, 1}) PlugLan(box, true);
  AwaitProgress(ARX_FLOW_DEPTH + 1);
  Finish();
  for (const Stream *stream : streams) EXPECT_LT(stream->receiver.longest_gap, outage + 3_s);
}

SCENARIO_OF(WithLan, Lan, AfterARelaysExitItIsUsedOnlyByAFlowThatSends, 4) {
  StartAll("chain", 3);
  Stream &stream = Flow(at(0), at(2));
  stream.Run(Small(3));
  at(1).Exit();
  RunFor(config.linger + 10_s);
  ASSERT_TRUE(at(1).gone());
  EXPECT_TRUE(at(0).EventTexts(ARX_EVENT_ON_LAN).empty());
  stream.Run(Small(3));
  EXPECT_EQ(LanLanes(at(0)), 1);
}

SCENARIO_OF(WithLan, Lan, LetsInOnlyAProcessThatKnowsTheNodesIdAndIsKnownToIt, 4) {
  Cable("ring", 5);
  Process &target = Start(0), &partner = Start(1), &stranger = Start(3);
  StartTraffic({1});
  for (int port : {0, 1}) Plug(0, port, false);
  AwaitProgress(ARX_FLOW_DEPTH + 1);
  EXPECT_FALSE(JoinIsAnswered(stranger, stranger.node(), target, target.node()));
  EXPECT_FALSE(JoinIsAnswered(stranger, partner.node(), target, target.node() + 2));
  EXPECT_TRUE(JoinIsAnswered(stranger, partner.node(), target, target.node()));
  Finish();
}

SCENARIO_OF(WithLan, Lan, AProcessThatStartsDuringAnOutageJoinsTheJobAndLetsNoStrangerIn, 4) {
  Cable("ring", 5);
  Process &far = Start(0), &near = Start(1);
  StartTraffic({1});
  PlugAll(false);
  AwaitProgress(ARX_FLOW_DEPTH + 1);
  Process &stranger = StartOnOpenLan(3), &uncabled = Start(4), &late = Start(1);
  for (Process *old : {&near, &far}) {
    Flow(late, *old).Run(Mixed(5));
    Flow(*old, late).Run(Mixed(5));
  }
  RunFor(5_s);
  for (Process *member : {&far, &near, &late}) {
    EXPECT_FALSE(Knows(stranger, *member));
    EXPECT_FALSE(Knows(uncabled, *member));
  }
  Finish();
}

SCENARIO_OF(WithLan, Lan, AProcessThatIsOpenToItStaysOutOfTheJobWhenItsCableIsBack, 4) {
  Cable("ring", 5);
  Process &far = Start(0), &near = Start(1);
  StartTraffic({1});
  PlugAll(false);
  Process &doctor = StartOnOpenLan(1), &stranger = StartOnOpenLan(3);
  Await("the two to meet", [&] { return Knows(stranger, doctor); });
  Plug(0, 1, true);
  RunFor(10_s);
  EXPECT_TRUE(Knows(stranger, doctor));
  for (Process *member : {&far, &near}) EXPECT_FALSE(Knows(doctor, *member) || Knows(stranger, *member));
  Finish();
}

SCENARIO_OF(WithLan, Lan, AJobThatStartsWithNoCarrierRunsOnItWithNoRelay, 4) {
  Cable("ring", 4);
  PlugAll(false);
  for (int box = 0; box < 4; box++) Start(box);
  for (int box = 0; box < 3; box++) Flow(at(box), at(box + 1)).Run(Small(1));
  Stream &last = Flow(at(3), at(0));  // its first route is through the other two
  last.Run(Small(1));
  RunFor(1_s);
  const uint64_t relayed = at(1).Count().relayed_bytes;
  last.Run(Mixed(20));
  EXPECT_EQ(at(1).Count().relayed_bytes, relayed);
  ExchangeAll(Mixed(5));
}

SCENARIO_OF(WithLan, Lan, ARankWithNoCarrierDialsThePeersThatItKnowsOnlyThroughAnother, 4) {
  Cable("ring", 4);
  PlugAll(false);
  std::vector<arx_node_address> cards(4);
  for (int box = 0; box < 4; box++) cards[box] = Start(box).Do(arx_fabric_address);
  for (int box = 0; box < 4; box++) {
    arx_error error;
    EXPECT_EQ(at(box).Do([&] { return arx_fabric_wait_for_peers(cards.data(), 4, &error); }), ARX_OK);
    for (int peer = 0; peer < 4; peer++) EXPECT_EQ(at(box).HopsTo(at(peer)), peer != box);
  }
}

// ---- An adapter that leaves the bus ----

SCENARIO_OF(WithLan, Lan, AnAdapterThatComesBackAsNewDevicesIsUsedAgain, 8) {
  StartAll("chain", 2);
  StartTraffic({1});
  const bool both = Below(2);
  for (int round = 0; round < 3; round++) {
    if (Below(2)) PlugAll(false), RunFor(Below(1_s));
    for (int box = 0; box <= both; box++) HotPlug(box, false);
    RunFor(10_s);
    AwaitProgress();
    EXPECT_EQ(at(0).verbs_objects, 0);
    for (int box = 0; box <= both; box++) HotPlug(box, true);
    AwaitRdmaAlone(5_s);
  }
  const uint64_t copied = at(0).Count().copied_bytes;
  AwaitProgress();
  EXPECT_EQ(at(0).Count().copied_bytes, copied) << "the messages do not come by RDMA writes";
  Finish();
}

SCENARIO_OF(WithLan, Lan, MemoryCanBeRegisteredAsTheAdapterGoes, 4) {
  StartAll("chain", 2);
  Stream &there = Flow(at(0), at(1)), &back = Flow(at(1), at(0));
  RunFor(1_s);
  HotPlug(0, false);
  for (Stream *stream : {&there, &back}) stream->Start(Mixed(20));
  for (Stream *stream : {&there, &back}) stream->Finish();
}

SCENARIO_OF(WithLan, Lan, ADeviceThatComesBackWithNoNotificationIsFound, 4) {
  StartAll("chain", 2);
  StartTraffic({1});
  HotPlug(0, false);
  RunFor(30_s);
  for (Nic &end : nics) end.removed = false, end.port.up = end.wire >= 0;
  PortChanged(nic(1, 0, 0));
  AwaitRdmaAlone(5_s);
  Finish();
}

// ---- Before the cables ----

// As after a power cut: two boxes that share no cable are up first, have no carrier, and meet over the LAN.
SCENARIO_OF(WithLan, Lan, ProcessesThatMetOnItBeforeTheirCablesMoveToThem, 8) {
  Cable("ring", 4);
  PlugAll(false);
  MeetOnTheLan(Start(0), Start(2));
  RunFor(Below(3_s));
  for (int box : {1, 3}) {
    for (int port : {0, 1}) Plug(box, port, true), RunFor(Below(2_s));
    Start(box);
  }
  AwaitAllLanes();
  RunFor(30_s);
  ExchangeAll(Mixed(5));
  for (Process &process : processes) {
    EXPECT_EQ(inside_look(process.fabric).lanes, 4U);
    EXPECT_FALSE(Mentions(process.Warnings(), {"refused a lane"}));
  }
}

}  // namespace
}  // namespace sim
