// Lanes, cables and relays that are lost in mid-transfer, and processes that leave.
#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Failover : Scenario {
  using Scenario::Scenario;

  void StartRing(const std::vector<int> &peers_of_box0) {
    StartAll("ring", 4);
    StartTraffic(peers_of_box0);
  }

  // Until box 0's lane to box 1 on this root has carried more data.
  void AwaitUse(int root) {
    auto sent = [=] { return at(0).Lane(nic(0, 1, root)).sent_bytes; };
    AwaitAllLanes();
    Await("data on the lane", [&, before = sent()] { return sent() > before + 200 * kKiB; });
  }

  void FinishWithNoStallOver(uint64_t limit) {
    Finish();
    for (const Stream *stream : streams) EXPECT_LT(stream->receiver.longest_gap, limit);
  }
};
#define FAILOVER(name) SCENARIO_OF(Failover, Failover, name, 4)

FAILOVER(APulledCableCostsNoDataAndIsUsedAgain) {
  StartRing({1, 2});
  Plug(0, 1, false);
  AwaitProgress();
  EXPECT_EQ(at(0).HopsTo(at(1)), 3);
  EXPECT_TRUE(at(0).EventTexts(ARX_EVENT_LANE_BACK).empty());
  Plug(0, 1, true);
  for (int root : {0, 1}) AwaitUse(root);
  EXPECT_EQ(at(0).EventTexts(ARX_EVENT_LANE_BACK).size(), 1U);
  EXPECT_TRUE(Mentions(at(0).EventTexts(ARX_EVENT_LANE_BACK), {"is back", "box1", "p1s0f1"}));
  EXPECT_EQ(at(0).Warnings().size(), 1U);
  EXPECT_TRUE(Mentions(at(0).Warnings(), {"lost the lane", "box1", "p1s0f1"}));
  FinishWithNoStallOver(500_ms);
}

// As in a decode step, every box keeps sending small messages to every other.
SCENARIO_OF(Failover, Failover, APulledCablePausesNoFlowForLong, 8) {
  latency = 20_us;
  StartAll("ring", 4);
  for (Process &from : processes)
    for (Process &to : processes)
      if (&from != &to) streams.emplace_back(&Flow(from, to))->Start(Small(kEndless)).sender.pause = 5_ms;
  AwaitProgress();
  RunFor(Below(100_ms));
  for (Stream *stream : streams) stream->receiver.longest_gap = 0;
  for (int root : {0, 1}) Plug(nic(0, 1, root), false), RunFor(Below(2_ms));
  AwaitProgress(2L * ARX_FLOW_DEPTH);
  FinishWithNoStallOver(10_ms);
}

FAILOVER(ACablePulledBetweenTwoOtherBoxesCostsNoData) {
  StartRing({2});
  Plug(1, 1, false);
  AwaitProgress();
  FinishWithNoStallOver(500_ms);
}

FAILOVER(ALostLaneLeavesTheOtherAndIsUsedAgain) {
  StartRing({1});
  for (int root : {0, 1}) {
    Plug(nic(0, 1, root), false);
    AwaitProgress();
    EXPECT_EQ(at(0).HopsTo(at(1)), 1);
    Plug(nic(0, 1, root), true);
    AwaitUse(root);
  }
  EXPECT_EQ(at(0).Warnings().size(), 1U);
  FinishWithNoStallOver(500_ms);
}

FAILOVER(AMessageThatLandedBehindAGapIsWrittenAgain) {
  UseRdma();
  StartAll("ring", 4);
  AwaitAllLanes();
  Stream &near = Flow(at(0), at(1)).Start({kEndless, 64, 8 * kKiB, 16, 9 * kKiB});
  Stream &far = Flow(at(0), at(2)).Start({200, 64, 8 * kKiB, 16, 9 * kKiB});
  for (int outage = 0; outage < 40 && !near.receiver.rewritten; outage++) {
    near.AwaitProgress();
    nic(1, 0, outage % 2).deaf = true;
    AwaitLanes(0, 3);
    near.AwaitProgress();
    nic(1, 0, outage % 2).deaf = false;
    near.Finish();
    AwaitAllLanes();
    for (End *end : {&near.sender, &near.receiver}) end->Limit(kEndless);
  }
  near.Finish();
  far.Finish();
  EXPECT_GT(near.receiver.rewritten, 0);
}

FAILOVER(ALaneThatFallsSilentWithItsCarrierUpIsLeft) {
  UseRdma();
  StartRing({1, 2});
  for (bool Nic::*fault : {&Nic::mute, &Nic::deaf}) {
    nic(1, 0, 0).*fault = true;
    AwaitLanes(0, 3);
    AwaitProgress();
    nic(1, 0, 0).*fault = false;
    AwaitUse(0);
  }
  FinishWithNoStallOver(config.lane_timeout + 500_ms);
}

FAILOVER(ADeviceThatCompletesNothingIsLeft) {
  UseRdma();
  StartRing({1});
  nic(0, 1, 0).hung = true;
  AwaitProgress();
  EXPECT_TRUE(Mentions(at(0).Warnings(), {"rocep1s0f1 completed no request"}));
  nic(0, 1, 0).hung = false;
  AwaitUse(0);
  FinishWithNoStallOver(2 * config.lane_timeout + 1_s);
}

// A write waits in the sender's NIC while the receiver aborts, and registers the same address again. That
// brings the same key back, so the lane must go.
FAILOVER(ALateWriteOfAnAbortedFlowMissesTheBuffersNextUse) {
  UseRdma();
  StartAll("chain", 2);
  Stream &aborted = Flow(at(0), at(1)), &next = Flow(at(0), at(1));
  std::vector<char> buffer(kMiB);
  arx_region *region = nullptr;
  arx_request *request = nullptr;
  arx_error error;
  RunFor(1_s);
  at(1).Do([&] {
    arx_register(aborted.receiver.flow, buffer.data(), kMiB, &region, &error);
    ASSERT_EQ(arx_recv(aborted.receiver.flow, buffer.data(), kMiB, region, &request), ARX_OK);
  });
  for (int root : {0, 1}) nic(0, 1, root).hung = true;
  aborted.sender.Start({1, kMiB});
  RunFor(500_ms);
  ASSERT_GT(at(0).Lane(nic(0, 1, 0)).sent_bytes, 0U);
  aborted.receiver.Close();
  ASSERT_EQ(at(1).Do([&] { return arx_register(next.receiver.flow, buffer.data(), kMiB, &region, &error); }),
            ARX_OK);
  for (int root : {0, 1}) nic(0, 1, root).hung = false;
  next.Run(Mixed(20));
  RunFor(1_s);
  EXPECT_EQ(std::count(buffer.begin(), buffer.end(), 0), kMiB);
}

// NCCL's abort: it deregisters with requests pending, frees the buffer, and only then closes.
FAILOVER(AnAbortedFlowLeavesItsBufferAloneAndOthersRunning) {
  StartRing({1, 2});
  for (int i = 0; i < 8; i++) {
    Stream &stream = Flow(at(0), at(1 + i % 2)).Start(Mixed(kEndless)).AwaitProgress(4);
    End &aborts = i & 2 ? stream.sender : stream.receiver, &other = i & 2 ? stream.receiver : stream.sender;
    aborts.Close();
    other.AwaitFailure();
    AwaitProgress(8);
    EXPECT_TRUE(aborts.Clean());
  }
  Finish();
  for (const Process &process : processes) EXPECT_FALSE(Mentions(process.Warnings(), {"lane"}));
}

FAILOVER(AKilledRelayCostsNoDataAndItsSuccessorIsUsed) {
  StartRing({2});
  at(1).Kill();
  AwaitProgress();
  EXPECT_EQ(at(0).Warnings().size(), 1U);
  EXPECT_TRUE(Mentions(at(0).Warnings(), {"box1"}));
  Start(1);
  Await("the new relay to be used", [&] { return at(1).Count().relayed_bytes > 200 * kKiB; });
  FinishWithNoStallOver(500_ms);
}

FAILOVER(ABriefLossOfEveryRouteIsRiddenOut) {
  StartAll("chain", 3);
  StartTraffic({1, 2});
  Plug(0, 1, false);
  RunFor(config.timeout - 3_s);
  Plug(0, 1, true);
  AwaitProgress();
  Finish();
}

// The first hop's lanes outlive them all, so a credit that a dropped frame kept would be missed in the end.
FAILOVER(ARelayThatKeepsLosingItsNextHopKeepsNoCredit) {
  StartAll("chain", 3);
  for (int round = 0; round < 30; round++) {
    Stream &stream = Flow(at(0), at(2)).Start({kEndless, 0, 512, ARX_FLOW_DEPTH}).AwaitProgress(40);
    at(2).Kill();
    RunFor(100_ms);
    stream.sender.Close();
    Start(2);
  }
  EXPECT_EQ(at(0).Count().lanes_lost, 0U);
}

FAILOVER(AnMtuThatShrinksUnderTrafficCostsNoData) {
  UseRdma();
  StartRing({1});
  nic(1, 0, 0).port.mtu = nic(1, 0, 0).path_mtu = 1024;
  PortChanged(nic(1, 0, 0));
  Await("a lane with the new MTU", [&] { return at(0).Lane(nic(0, 1, 0)).mtu == 1024; });
  AwaitUse(0);
  Finish();
}

// ---- Processes that leave ----

FAILOVER(AnExitingRelayStaysWhileOthersNeedIt) {
  StartAll("chain", 3);
  StartTraffic({2});
  at(1).Exit();
  RunFor(config.linger + 5_s);
  AwaitProgress();
  Finish();
  ASSERT_FALSE(at(1).gone());
  EXPECT_EQ(at(1).EventTexts(ARX_EVENT_STAYING_AS_RELAY).size(), 1U);
  for (int box : {0, 2}) at(box).Exit();
  Await(
      "the relay's exit", [&] { return at(1).gone(); }, 1_s);
}

FAILOVER(AnExitingRelayGivesUpOnIdleUsersAfterItsLimit) {
  StartAll("chain", 3);
  Flow(at(0), at(2)).Run(Mixed(10));
  at(1).Exit();
  RunFor(config.linger - 1_s);
  EXPECT_FALSE(at(1).gone());
  RunFor(2_s);
  EXPECT_TRUE(at(1).gone());
}

FAILOVER(AnExitingRelayHandsOverWhereThereIsAnotherWay) {
  StartRing({2});
  at(1).Exit();
  Await(
      "the relay's exit", [&] { return at(1).gone(); }, 500_ms);
  AwaitProgress();
  FinishWithNoStallOver(500_ms);
  EXPECT_TRUE(at(0).Warnings().empty());
}

FAILOVER(RanksThatExitTogetherDoNotWaitForEachOther) {
  StartAll("ring", 4);
  ExchangeAll(Mixed(4));
  for (Process &process : processes) process.Exit();
  RunFor(1500_ms);
  for (Process &process : processes) EXPECT_TRUE(process.gone()) << process.name;
}

// The message waits in a lane that the relay gives up, so the sender can learn of it only over a new one.
FAILOVER(AFrozenReceiverThatExitsConfirmsItsLastMessage) {
  StartAll("chain", 3);
  Stream &stream = Flow(at(0), at(2));
  stream.Run(Mixed(40));
  stream.receiver.Start({1, 1000});
  RunFor(300_ms);
  at(2).Freeze(true);
  stream.sender.Start({1, 1000});
  RunFor(300_ms);
  Plug(1, 1, false);
  AwaitLanes(1, 2);
  Plug(1, 1, true);
  RunFor(100_ms);
  at(1).Freeze(true);
  at(2).Freeze(false);
  Await("the message", [&] { return stream.receiver.done == 1; });
  at(2).Exit();
  RunFor(100_ms);
  at(1).Freeze(false);
  Await("its confirmation", [&] { return stream.Check(), stream.sender.done == 1; });
}

FAILOVER(SentMessagesArriveThoughTheSenderClosesAtOnce) {
  StartAll("chain", 3);
  Process &second = at(0), &first = Start(0);
  for (int round = 0; round < 20; round++) {
    Process *receivers[] = {&first, &second, &at(1), &at(2)};
    Stream &stream = Flow(first, *receivers[round % 4]).Start(Mixed(8));
    Await("the sends", [&] { return stream.sender.done == 8; });
    stream.sender.Close();
    Await("the receives", [&] { return stream.Check(), stream.receiver.done == 8; });
  }
}

SCENARIO(Failover, APrepostedFlowOutlastsAnOutageUntilItIsAwaited) {
  StartAll("chain", 3);
  Stream &stream = Stream::Listen(at(0), at(1 + static_cast<int>(Below(2))), ARX_FLOW_PREPOSTED).Connect();
  stream.Start(Small(kEndless)).sender.Limit(0);
  RunFor(1_s);
  Plug(0, 1, false);
  RunFor(600_s);
  stream.receiver.Await();
  RunFor(config.timeout / 2);
  Plug(0, 1, true);
  stream.sender.Limit(10);
  Await("the messages", [&] { return stream.Check(), stream.receiver.done == 10; });

  at(0).Kill();
  RunFor(3 * config.timeout);
  EXPECT_EQ(stream.receiver.error.status, ARX_OK);
  stream.receiver.Await();
  const std::string why = stream.receiver.AwaitFailure(ARX_ERROR_REMOTE, config.timeout + 1_s);
  EXPECT_TRUE(Mentions({why}, {stream.receiver.process.box == 1 ? "may have ended" : "no route"}));
}

SCENARIO_OF(Scenario, Failover, AProcessThatHasEndedIsNotTakenForAFirewall, 8) {
  lan_is_up = Below(2);
  StartAll(Below(2) ? "ring" : "switch", 4);
  RunFor(Below(3_s));
  Below(2) ? at(2).Kill() : at(2).Exit();
  RunFor(60_s);
  for (const Process &process : processes) EXPECT_FALSE(Mentions(process.Warnings(), {"no lane came up"}));
}

// An exiting process stops listening first, and its lanes close one after the other.
SCENARIO(Failover, NorIsAProcessWhoseLastLaneHasYetToClose) {
  StartAll("chain", 2);
  RunFor(Below(3_s));
  nic(1, 0, 0).ns_per_kib = 200_ms;
  at(1).Exit();
  RunFor(10_s);
  EXPECT_EQ(at(0).EventTexts(ARX_EVENT_DIAL_FAILED), std::vector<std::string>());
}

}  // namespace
}  // namespace sim
