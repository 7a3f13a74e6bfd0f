// Time limits: who is waited for, who is given up and when, and what is said. And the limits on memory.
#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Limits : Scenario {
  using Scenario::Scenario;

  // The end fails as ARX_TIMEOUT_S runs out, counted from its last sign of life, which came shortly before
  // `since`.
  std::string ExpectTimeout(End &end, uint64_t since) {
    std::string why = end.AwaitFailure();
    EXPECT_GT(end.failed_at, since + config.timeout - 300_ms);
    EXPECT_LT(end.failed_at, since + config.timeout + 300_ms);
    EXPECT_TRUE(end.lost);
    return why;
  }

  // A new sender then holds its SYNC back for a quarter of ARX_TIMEOUT_S.
  void StartWithALaneThatNeverComesUp() {
    UseRdma();
    config.lane_timeout = 600_s;
    Cable("chain", 2);
    for (int box : {0, 1}) nic(box, 1 - box, 0).hung = true, Start(box);
    for (int box : {0, 1}) AwaitLanes(box, 1);
  }
};
#define LIMITS(name) SCENARIO_OF(Limits, Limits, name, 4)

LIMITS(WithNoRouteLeftBothEndsFailAndNameTheBoxAndTheCable) {
  StartAll("ring", 4);
  StartTraffic({2});
  Plug(0, 1, false);
  Plug(0, 0, false);
  const uint64_t since = now;
  for (Stream *stream : streams)
    for (End *end : {&stream->sender, &stream->receiver})
      EXPECT_TRUE(Mentions({ExpectTimeout(*end, since)}, {end->process.box ? "to box0" : "to box2",
                                                          "ARX_TIMEOUT_S", "last lane lost", "p1s0f"}));
}

LIMITS(AKilledPeerIsAnErrorThatNamesIt) {
  StartAll("ring", 4);
  StartTraffic({2});
  at(2).Kill();
  const uint64_t since = now;
  for (End *end : {&streams[0]->sender, &streams[1]->receiver})
    EXPECT_TRUE(Mentions({ExpectTimeout(*end, since)}, {"box2"}));
  Flow(at(0), at(1)).Run(Mixed(20));
}

// NCCL connects at first use, so this can happen in the middle of a job.
LIMITS(AConnectionToADeadRankFailsAsLost) {
  StartAll("chain", 2);
  Stream &stream = Stream::Listen(at(0), at(1));
  at(1).Kill();
  arx_error error;
  bool lost = false;
  auto poll = [&] { return arx_connect_poll(stream.handle, this, &stream.sender.flow, &lost, &error); };
  Await(
      "an error", [&] { return at(0).Do(poll) != ARX_AGAIN; }, config.timeout + 1_s);
  EXPECT_TRUE(lost && Mentions({error.text}, {"box1"}));
}

LIMITS(AHandleThatHasFailedFailsAgainAtOnce) {
  StartAll("chain", 2);
  Stream &stream = Stream::Listen(at(0), at(1));
  Plug(0, 1, false);
  arx_error error;
  bool lost = false;
  auto poll = [&] { return arx_connect_poll(stream.handle, this, &stream.sender.flow, &lost, &error); };
  Await("an error", [&] { return at(0).Do(poll) != ARX_AGAIN; });
  for (bool in : {false, true}) {
    Plug(0, 1, in);
    RunFor(4_s);
    EXPECT_EQ(at(0).Do(poll), ARX_ERROR_REMOTE);
    EXPECT_TRUE(lost && Mentions({error.text}, {"earlier attempt", "box1"}));
  }
}

// ---- Past a limit ----

LIMITS(BothEndsOfTooLongAChainNameTheLimit) {
  StartAll("chain", Below(2) ? ARX_MAX_HOPS + 2 : 40);
  Flow(at(0), at(ARX_MAX_HOPS)).Run(Mixed(4));
  Stream &stream = Flow(at(0), processes.back());
  for (End *end : {&stream.sender, &stream.receiver})
    EXPECT_TRUE(Mentions({end->AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s)}, {"at most 15 hops"}));
}

SCENARIO_OF(Limits, Limits, BothEndsPastTheLastProcessNameTheLimit, 1) {
  config.timeout = 5_s;
  Cable("ring", 60);
  for (int box = 0; box < 60; box++) Plug(nic(box, 1, 1), false);  // for less gossip
  for (int i = 0; i < ARX_MAX_NODES - 1; i++) Start(i % 60);
  RunFor(1_s);
  Process &last = Start(0), &one_more = Start(2);
  RunFor(1_s);
  Stream &stream = Flow(last, one_more);
  for (End *end : {&stream.sender, &stream.receiver})
    EXPECT_TRUE(
        Mentions({end->AwaitFailure(ARX_ERROR_REMOTE, 2 * config.timeout)}, {"more than 96 processes"}));
}

// Three times as many as a map holds, and so fast that none is forgotten for its age.
SCENARIO_OF(Limits, Limits, ProcessesThatHaveEndedLeaveRoomOnTheMap, 1) {
  StartAll("chain", 3);
  for (int i = 0; i < 3 * ARX_MAX_NODES; i++) {
    Process &brief = Start(i % 2 * 2);
    Await(
        "a route", [&] { return at(1).HopsTo(brief); }, 1_s);
    brief.Kill();
  }
  Flow(Start(0), Start(2)).Run(Mixed(4));
  for (const Process &process : processes) EXPECT_TRUE(process.EventTexts(ARX_EVENT_TOO_MANY_NODES).empty());
}

LIMITS(ARelayWithTheUsualMemlockLimitWorksSteadilyAndSaysWhatItCosts) {
  UseRdma();
  StartAll("chain", 3);
  at(1).memlock = 8 * kMiB;
  StartTraffic({2});
  Await("the warning", [&] { return !at(1).EventTexts(ARX_EVENT_BULK_BY_SOCKET).empty(); });
  AwaitProgress(200);
  AwaitAllLanes();
  EXPECT_LE(at(1).Count().lanes_lost, 4U);
  EXPECT_EQ(at(1).Warnings().size(), 1U);
  for (int box : {0, 2}) EXPECT_TRUE(at(box).Warnings().empty());
  Finish();
}

LIMITS(AGroupWithNobodyToRelayFailsAndSaysSo) {
  Cable("ring", 4);
  Process &from = Start(0), &to = Start(2);
  const uint64_t since = now;
  EXPECT_TRUE(Mentions({ExpectTimeout(Flow(from, to).sender, since)}, {"box2", "arx relay"}));
  const arx_node_address cards[] = {from.Do(arx_fabric_address), to.Do(arx_fabric_address)};
  arx_error error;
  EXPECT_EQ(from.Do([&] { return arx_fabric_wait_for_peers(cards, 2, &error); }), ARX_ERROR_REMOTE);
  EXPECT_TRUE(Mentions({error.text}, {"rank 1", "arx relay"}));
}

LIMITS(TheAcceptingEndOfAFlowWithNoRouteNamesTheSilentCable) {
  UseRdma();
  Cable("ring", 4);
  for (int box : {0, 1}) Start(box);
  Stream::Listen(at(0), at(1));
  RunFor(config.timeout - 1_s);
  EXPECT_TRUE(at(1).Warnings().empty());
  RunFor(5_s);
  EXPECT_EQ(at(1).EventTexts(ARX_EVENT_PORT_SILENT).size(), 1U);
  EXPECT_TRUE(Mentions(at(1).Warnings(), {"rocep1s0f1", "arx relay"}));
}

LIMITS(ALateRankIsNotADeadOne) {
  StartAll("ring", 4);
  Stream &connects_late = Stream::Listen(at(0), at(2)), &idles = Flow(at(0), at(2));
  Stream &receives_late = Flow(at(0), at(2)), &sends_late = Flow(at(0), at(1));
  receives_late.sender.Start(Mixed(20));
  sends_late.receiver.Start(Mixed(20));
  RunFor(3 * config.timeout);
  receives_late.receiver.Start(Mixed(20));
  sends_late.sender.Start(Mixed(20));
  idles.sender.Start(Mixed(20));
  RunFor(1_s);
  idles.receiver.Start(Mixed(20));
  connects_late.Connect().Run(Mixed(20));
  for (Stream *stream : {&idles, &receives_late, &sends_late}) stream->Finish();
}

LIMITS(ARankThatNeverConnectsIsAnErrorInTheEnd) {
  config.accept_timeout = 300_s;
  StartAll("chain", 2);
  End &end = Stream::Listen(at(0), at(1)).receiver;
  RunFor(config.accept_timeout - 1_s);
  EXPECT_FALSE(end.error.status);
  EXPECT_TRUE(Mentions({end.AwaitFailure(ARX_ERROR_TIMEOUT, 2_s)}, {"ARX_ACCEPT_TIMEOUT_S"}));
}

LIMITS(EndsWithDifferentLaneTimeoutsKeepTheirLanes) {
  Cable("chain", 2);
  Start(0);
  config.lane_timeout = 600_s;
  Start(1);
  RunFor(30_s);
  EXPECT_EQ(at(0).Lanes().size(), 2U);
  EXPECT_EQ(at(0).Count().lanes_lost, 0U);
}

LIMITS(ThoseThatLeaveNoTimeToHealGetAWarning) {
  Cable("chain", 2);
  config.timeout = 8_s;
  EXPECT_TRUE(Mentions(Start(0).Warnings(), {"ARX_TIMEOUT_S is 8", "ARX_LANE_TIMEOUT_MS is 2000"}));
  config.timeout = 9_s;
  EXPECT_TRUE(Start(1).Warnings().empty());
}

// ---- Lanes that are slow to come ----

LIMITS(ALaneThatIsComingUpDelaysAConnectionAndDoesNotFailIt) {
  StartWithALaneThatNeverComesUp();
  Stream &stream = Flow(at(0), at(1));
  RunFor(config.timeout / 4 - 100_ms);
  EXPECT_FALSE(stream.receiver.met);
  stream.Run(Mixed(10));
}

LIMITS(ASenderThatEndsBeforeItsFirstSyncTellsTheListener) {
  StartWithALaneThatNeverComesUp();
  Stream &stream = Flow(at(0), at(1));
  RunFor(1_s);
  const arx_error reason = {ARX_ERROR_REMOTE, "it was enough"};
  stream.sender.Close(&reason);
  EXPECT_EQ(stream.receiver.AwaitFailure(ARX_ERROR_REMOTE, 1_s), reason.text);
  EXPECT_EQ(arx_flow_how_ended(stream.receiver.flow), ARX_ENDED_WITH_REASON);
}

// Its fourteen lanes take far longer to make than a neighbour waits for one.
LIMITS(ABoxThatMakesLanesSlowlyGetsThemAll) {
  UseRdma();
  config.lane_timeout = 1_s;
  Cable("switch", 8);
  for (int box = 0; box < 8; box++) Start(box);
  at(0).lane_cost = 300_ms;
  AwaitLanes(0, 14);
}

LIMITS(ALaneWhoseRegistrationFailedOnceComesUpLater) {
  UseRdma();
  Cable("chain", 2);
  Start(0).refused_registrations = 1;
  Start(1);
  AwaitAllLanes();
  EXPECT_EQ(at(0).refused_registrations, 0);
  ExchangeAll(Mixed(20));
}

LIMITS(ALaneThatCarriesIpButNoRdmaIsNamedAndNotUsed) {
  UseRdma();
  Cable("chain", 2);
  nic(0, 1, 0).mute = true;
  for (int box : {0, 1}) Start(box);
  ExchangeAll(Mixed(40));
  RunFor(10_s);
  EXPECT_EQ(at(0).Lanes().size(), 1U);
  EXPECT_TRUE(Mentions(at(0).Warnings(), {"rocep1s0f1"}) || Mentions(at(1).Warnings(), {"rocep1s0f1"}));
  nic(0, 1, 0).mute = false;
  AwaitAllLanes();
}

LIMITS(ASlowLaneKeepsOrderAndIsNotTakenForDead) {
  StartAll("ring", 4);
  nic(0, 1, 0).ns_per_kib = 80_us;  // 100 Mb/s
  ExchangeAll({8, 0, kMiB, 4});
  for (Process &process : processes) EXPECT_EQ(process.Count().lanes_lost, 0U);
}

// ---- What a process holds and does ----

LIMITS(ConnectionsCostNoPinnedMemoryAndLeaveNothingBehind) {
  StartAll("ring", 4);
  auto held = [&] {
    return std::tuple(at(0).Count().pinned_bytes, at(0).verbs_objects, at(0).sockets.size());
  };
  ExchangeAll({8, 256 * kKiB, 256 * kKiB, 1});  // lanes get their relay buffers at first use
  const auto before = held();
  for (int i = 0; i < 448; i++)
    for (Stream *stream : {&Flow(at(0), at(1 + i % 3)), &Flow(at(1 + i % 3), at(0))})
      streams.push_back(&stream->Start(Small(4)));
  Finish();
  EXPECT_EQ(held(), before);
  for (Stream *stream : streams) stream->Close();
  RunFor(1_s);
  EXPECT_EQ(held(), before);
  for (Process &process : processes) EXPECT_EQ(process.Count().flows, 0U);
}

LIMITS(MoreLanesThanTheRelaysPoolServesTakeTurns) {
  UseRdma();
  Cable("chain", 3);
  Start(1);
  for (int pair = 0; pair < 5; pair++) {
    Process &left = Start(0), &right = Start(2);
    for (Stream *stream : {&Flow(left, right), &Flow(right, left)}) streams.push_back(stream);
  }
  AwaitLanes(1, 20);
  for (Stream *stream : streams) stream->Start(Small(kEndless)).sender.pause = 100_ms;
  Await("the warning", [&] { return !at(1).EventTexts(ARX_EVENT_RELAY_POOL_FULL).empty(); });
  AwaitProgress();
  EXPECT_LE(at(1).Count().pinned_bytes, 32U * kMiB);
  Finish();
}

LIMITS(AnIdleProcessSeldomWakesAndIsWokenByTraffic) {
  StartAll("chain", 3);
  Stream &stream = Flow(at(0), at(2));
  stream.Run(Mixed(20));
  stream.receiver.Start(Small(1));
  RunFor(1_s);
  const long before = at(1).runs;
  RunFor(10_s);
  EXPECT_LT(at(1).runs - before, 10 * 60);
  stream.sender.Start(Small(1));
  Await(
      "the message, sooner than a tick", [&] { return stream.receiver.done; }, 60 * latency);
}

}  // namespace
}  // namespace sim
