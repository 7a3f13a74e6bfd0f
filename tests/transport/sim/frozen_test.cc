// Processes that are stopped, and go on: slow is not dead.
#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Frozen : Scenario {
  using Scenario::Scenario;

  void FreezeFor(int box, uint64_t time) {
    at(box).Freeze(true);
    RunFor(time);
    at(box).Freeze(false);
  }

  // Each other box warns of the frozen process once, and that process warns of nobody.
  void ExpectOneWarningOf(int box) {
    for (const Process &process : processes) {
      EXPECT_EQ(process.Warnings().size(), process.box != box) << process.name;
      EXPECT_TRUE(process.box == box || Mentions(process.Warnings(), {at(box).name, "frozen"}));
    }
  }
};
#define FROZEN(name) SCENARIO_OF(Frozen, Frozen, name, 4)

FROZEN(ARankIsWaitedForInMidStream) {
  StartAll("ring", 4);
  StartTraffic({1, 2});
  FreezeFor(0, 600_s);
  AwaitProgress();
  Finish();
  ExpectOneWarningOf(0);
  for (Process &process : processes) EXPECT_EQ(process.Count().lanes_lost, 0U);
}

FROZEN(ARankIsWaitedForWithOnlyReceivesPostedOrBeforeItsFirstConnection) {
  StartAll("ring", 4);
  Stream &to = Flow(at(0), at(2)), &from = Flow(at(2), at(0)), &later = Stream::Listen(at(0), at(2));
  for (Stream *stream : {&to, &from}) stream->receiver.Start(Mixed(20));
  RunFor(1_s);
  at(2).Freeze(true);
  later.Connect();
  FreezeFor(2, 3 * config.timeout);
  for (Stream *stream : {&to, &from}) stream->sender.Start(Mixed(20)), stream->Finish();
  later.Run(Mixed(20));
  ExpectOneWarningOf(2);
}

// Its NIC runs out of receives for the writes, which then neither complete nor fail.
FROZEN(ARankThatIsSentMoreThanItsNicCanTakeKeepsItsLanes) {
  UseRdma();
  StartAll("chain", 2);
  for (int i = 0; i < 20; i++) streams.push_back(&Flow(at(0), at(1)));
  const Traffic traffic = {ARX_FLOW_DEPTH, 0, 512, ARX_FLOW_DEPTH};
  for (Stream *stream : streams) stream->receiver.Start(traffic);
  RunFor(1_s);
  at(1).Freeze(true);
  for (Stream *stream : streams) stream->sender.Start(traffic);
  FreezeFor(1, 2 * config.timeout);
  Finish();
  EXPECT_EQ(at(0).Count().lanes_lost, 0U);
}

// When it goes on, it still holds pieces of messages that have since arrived another way.
FROZEN(ARelayIsBypassedAndItsStaleDataIgnored) {
  StartAll("ring", 4);
  StartTraffic({2});
  at(1).Freeze(true);
  AwaitProgress(100);
  at(1).Freeze(false);
  Await("it to relay again", [&, before = at(1).Count().relayed_bytes] {
    return at(1).Count().relayed_bytes > before + 4 * kMiB;
  });
  Finish();
  for (const Stream *stream : streams) EXPECT_LT(stream->receiver.longest_gap, config.lane_timeout + 500_ms);
  ExpectOneWarningOf(1);
}

FROZEN(TheOnlyRelayIsWaitedFor) {
  StartAll("chain", 4);
  StartTraffic({3});
  FreezeFor(1, 3 * config.timeout);
  AwaitProgress();
  Finish();
  ExpectOneWarningOf(1);
}

FROZEN(OneThatThenDiesOrLosesItsWireIsAnErrorInTime) {
  StartAll("chain", 2);
  StartTraffic({1});
  at(1).Freeze(true);
  RunFor(3 * config.timeout);
  if (Below(2))
    at(1).Kill();
  else
    for (int root : {0, 1}) nic(1, 0, root).deaf = true;
  for (End *end : {&streams[0]->sender, &streams[1]->receiver})
    EXPECT_TRUE(Mentions({end->AwaitFailure(ARX_ERROR_REMOTE, config.timeout + config.lane_timeout + 500_ms)},
                         {"box1"}));
}

// Their last link-state records still agree that a lane joins the two.
FROZEN(OneDoesNotHideTheDeathOfItsNeighbour) {
  lan_is_up = Below(2);
  StartAll("ring", 4);
  StartTraffic({1});
  Process &own = at(0), &dies = at(1), &frozen = Below(2) ? at(2) : Start(0);
  RunFor(1_s);
  frozen.Freeze(true);
  RunFor(5_s);
  dies.Kill();
  for (End *end : own.ends)
    EXPECT_TRUE(Mentions({end->AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s)}, {"box1"}));
}

FROZEN(ALiveRankThatACutLeavesBehindOneIsWaitedFor) {
  UseRdma();
  lan_is_up = true;
  StartAll("ring", 3);
  StartTraffic({1});
  at(2).Freeze(true);
  RunFor(5_s);
  Plug(0, 1, false);
  FreezeFor(2, 3 * config.timeout);
  AwaitProgress();
  Finish();
}

FROZEN(ASenderThatHasDroppedOffTheMapIsStillWaitedFor) {
  lan_is_up = true;
  StartAll("chain", 2);
  Stream &stream = Flow(at(1), at(0));
  stream.Run(Mixed(4));
  at(1).Freeze(true);
  for (bool in : {false, true}) RunFor(15_s), Plug(0, 1, in);
  stream.Start(Mixed(4));
  FreezeFor(1, 3 * config.timeout);
  stream.Finish();
}

FROZEN(OneThatHasLostItsLanesMeanwhileIsStillWaitedFor) {
  lan_is_up = true;
  Cable("chain", 2);
  for (int box : {0, 1}) Start(box);
  StartTraffic({1});
  at(1).Freeze(true);
  Plug(0, 1, false);
  RunFor(1_s);
  Plug(0, 1, true);
  FreezeFor(1, 3 * config.timeout);
  AwaitProgress();
  Finish();
}

FROZEN(OneThatNeverGoesOnFailsAFirstConnectionInTheEnd) {
  config.accept_timeout = 60_s;
  StartAll("chain", 2);
  Stream &stream = Stream::Listen(at(0), at(1));
  at(1).Freeze(true);
  EXPECT_TRUE(Mentions({stream.Connect().sender.AwaitFailure(ARX_ERROR_REMOTE, 60_s + config.timeout + 1_s)},
                       {"box1", "frozen"}));
}

FROZEN(RanksThatWereAllFrozenDoNotBlameEachOther) {
  config.accept_timeout = 300_s;
  StartAll("ring", 4);
  StartTraffic({1, 2});
  Stream &waits = Stream::Listen(at(0), at(1));
  RunFor(1_s);
  for (Process &process : processes) process.Freeze(true);
  RunFor(600_s);
  for (Process &process : processes) process.Freeze(false);
  AwaitProgress();
  Finish();
  waits.Connect().Run(Mixed(4));
  for (const Process &process : processes) EXPECT_TRUE(process.Warnings().empty());
}

}  // namespace
}  // namespace sim
