// The bound on the bytes in flight to one receiver on a switch.
#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Crowd : Scenario {
  explicit Crowd(uint64_t seed) : Scenario(seed) {
    UseRdma();
    config.incast_bytes = kBound;
    on_write = [this](const Nic &, const Nic &to) {
      writes++;
      if (!to.box) peak = std::max(peak, static_cast<long>(BytesBeingWrittenTo(0)));
    };
  }

  // Each of these boxes sends to box 0 on two flows.
  void Converge(const std::vector<int> &boxes, const Traffic &traffic) {
    for (int box : boxes)
      for (int flow = 0; flow < 2; flow++) streams.push_back(&Flow(at(box), at(0)).Start(traffic));
    peak = writes = 0;
  }

  static constexpr long kBound = 3 * kMiB / 2;
  long peak = 0, writes = 0;
};

// Of many sizes, up to more than the whole bound.
const Traffic kLong = {6, 64 * kKiB, 2 * kMiB + 77, 3};

SCENARIO_OF(Crowd, Incast, AllSendersTogetherKeepToTheBound, 4) {
  std::vector<int> senders = {1, 2};
  while (senders.size() < 6 && Below(3)) senders.push_back(senders.back() + 1);
  StartAll("switch", senders.back() + 1);
  Converge(senders, kLong);
  Finish();
  EXPECT_LE(peak, kBound);
  EXPECT_GT(peak, kBound / 2);
}

SCENARIO_OF(Crowd, Incast, ZeroSetsNoBound, 1) {
  config.incast_bytes = 0;
  StartAll("switch", 4);
  Converge({1, 2, 3}, {3, kMiB, kMiB, 3});
  Finish();
  EXPECT_GT(peak, 4 * kBound);
}

// However many processes share its boxes.
SCENARIO_OF(Crowd, Incast, ACableHasNoBound, 1) {
  StartAll("ring", 3);
  Start(1).passing = true;
  RunFor(1_s);
  Converge({1}, {2, 2 * kMiB, 2 * kMiB, 2});
  Finish();
  EXPECT_GT(peak, 2 * kBound);
  EXPECT_EQ(writes, 2 * 2 * 2);  // one on each lane for each message
}

SCENARIO_OF(Crowd, Incast, AShortMessageDoesNotWait, 1) {
  StartAll("switch", 4);
  Converge({1}, {kEndless, kMiB, kMiB, 2});
  Stream &stream = Flow(at(1), at(0));
  const Traffic traffic = {4, 64 * kKiB - 1, 64 * kKiB - 1, 4};
  stream.receiver.Start(traffic);
  AwaitProgress(2);
  for (int root : {0, 1}) nic(1, 0, root).hung = true;
  RunFor(20_ms);
  const size_t before = BytesBeingWrittenTo(0);
  stream.sender.Start(traffic);
  RunFor(20_ms);
  EXPECT_EQ(BytesBeingWrittenTo(0) - before, 4U * traffic.most);
  for (int root : {0, 1}) nic(1, 0, root).hung = false;
  stream.Finish();
  Finish();
}

SCENARIO_OF(Crowd, Incast, NobodyWaitsForAnIdleSenderAnIdleReceiverOrAFrozenBox, 2) {
  StartAll("switch", 4);
  for (int box : {1, 2}) {
    Flow(at(box), at(0)).receiver.Start(kLong);
    Flow(at(box), at(0)).sender.Start(kLong);
  }
  for (auto [from, to] : {std::pair{3, 0}, {1, 3}})
    streams.push_back(&Flow(at(from), at(to)).Start({kEndless, kMiB, kMiB, 2}));
  AwaitProgress(2);
  at(3).Freeze(true);
  for (int box : {1, 2}) Flow(at(box), at(0)).Run(kLong);
  at(3).Freeze(false);
  Finish();
}

SCENARIO_OF(Crowd, Incast, NoFlowStarvesAnother, 2) {
  config.incast_bytes = 4 * kMiB;
  StartAll("switch", 4);
  Converge({1}, {kEndless, 64 * kKiB, 64 * kKiB, ARX_FLOW_DEPTH});
  AwaitProgress();
  const long before = streams[0]->receiver.done;
  Flow(at(1), at(0)).Run({1, 4 * kMiB});
  EXPECT_LT(streams[0]->receiver.done - before, 1000);
  Finish();
}

// The lanes differ in speed, so a message's last slice can overtake an earlier one.
SCENARIO_OF(Crowd, Incast, AMessageSurvivesFaultsBetweenItsSlices, 6) {
  config.incast_bytes = static_cast<uint32_t>(kKiB << Below(12));
  StartAll("switch", 3);
  nic(1, 0, static_cast<int>(Below(2))).ns_per_kib <<= Below(6);
  Converge({1}, {kEndless, 128 * kKiB, kMiB + 77, 2});
  for (int fault = 0; fault < 3; fault++) {
    AwaitProgress(2);
    RunFor(Below(10 * latency));
    for (Stream *stream : streams) stream->sender.pause = 50_ms;
    Nic &one = nic(static_cast<int>(Below(3)), 0, static_cast<int>(Below(2)));
    Plug(one, false);
    RunFor(Below(100_ms));
    Plug(one, true);
    AwaitAllLanes();
  }
  Finish();
}

SCENARIO(Incast, AFlowEndsBetweenSlices) {
  UseRdma();
  config.incast_bytes = static_cast<uint32_t>(kKiB << Below(12));
  StartAll("switch", 3);
  nic(1, 0, static_cast<int>(Below(2))).ns_per_kib <<= Below(6);
  Stream &other = Flow(at(1), at(0)).Start({kEndless, 0, kMiB + 77, 2});
  Stream &stream = Flow(at(1), at(0)).Start({kEndless, 512 * kKiB, 2 * kMiB + 77, 2}).AwaitProgress(2);
  RunFor(Below(10 * latency));
  const bool sender = Below(2);
  End &end = sender ? stream.sender : stream.receiver;
  if (Below(2)) end.Deregister();
  end.Close();
  (sender ? stream.receiver : stream.sender).AwaitFailure();
  other.AwaitProgress(4).Finish();
  EXPECT_TRUE(end.Clean());
  EXPECT_EQ(stream.receiver.wrong, 0);
}

}  // namespace
}  // namespace sim
