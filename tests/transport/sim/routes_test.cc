// Which lanes and relays carry the data, on every shape of cabling.
#include <array>

#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Shape : Scenario {
  // Rings, chains and switches of 16, 8, 3 and 2 boxes in turn.
  explicit Shape(uint64_t seed)
      : Scenario(seed),
        shape(std::array{"ring", "chain", "switch"}[seed % 3]),
        boxes(std::array{16, 8, 3, 2}[seed / 3 % 4]) {}
  const std::string shape;
  const int boxes;
};

SCENARIO_OF(Shape, Routes, AllPairsTalkByTheShortestRoute, 12) {
  StartAll(shape, boxes);
  for (int box = 1; box < boxes; box++)
    EXPECT_EQ(at(0).HopsTo(at(box)), shape == "switch" ? 1
                                     : shape == "ring" ? std::min(box, boxes - box)
                                                       : box);
  ExchangeAll(boxes > 4 ? Small(4) : Mixed(40));
  Flow(at(0), at(shape == "ring" ? boxes / 2 : boxes - 1)).Run(Mixed(40));
  for (Process &process : processes) {
    EXPECT_LE(process.Count().pinned_bytes, 32U * kMiB);
    EXPECT_TRUE(shape != "switch" || !process.Count().relayed_bytes);
  }
}

// One message at a time, with a frame for each of four paths. Under load the split follows the paths' speed.
const Traffic kLone = {32, 256 * kKiB, 256 * kKiB, 1};

SCENARIO(Routes, NeighboursUseTheirOwnCableAndBothRootsEqually) {
  StartAll("ring", 4);
  const long bytes = Flow(at(0), at(1)).Run(kLone);
  for (int root : {0, 1}) {
    const uint64_t sent = at(0).Lane(nic(0, 1, root)).sent_bytes;
    EXPECT_NEAR(static_cast<double>(sent) / bytes, 0.5, 0.05);
    EXPECT_EQ(at(1).Lane(nic(1, 0, root)).received_bytes, sent);
    EXPECT_EQ(at(0).Lane(nic(0, 0, root)).sent_bytes, 0U);
  }
  EXPECT_EQ(at(1).Count().copied_bytes, config.ports.rdma_disabled ? bytes : 0);
}

// NCCL's Simple protocol follows each small message with an empty one.
SCENARIO(Routes, LanesShareSmallMessagesThatAlternateWithEmptyOnes) {
  UseRdma();
  StartAll("ring", 3);
  Stream &stream = Flow(at(0), at(1));
  for (long message = 0; message < 40; message++) stream.Run({1, message % 2 * 1000});
  for (int root : {0, 1}) EXPECT_EQ(at(0).Lane(nic(0, 1, root)).sent_bytes, 10000U);
}

// As in a round of a small collective, where a box sends one message to each neighbour.
SCENARIO(Routes, SmallMessagesToSeveralPeersLeaveByBothRoots) {
  UseRdma();
  const bool ring = Below(2);
  StartAll(ring ? "ring" : "switch", ring ? 3 : 5);
  for (Process &peer : processes)
    if (peer.box) streams.push_back(&Flow(at(0), peer));
  for (int round = 0; round < 6; round++) {
    size_t writes[2] = {};
    on_write = [&](const Nic &from, const Nic &) { writes[from.port.root]++; };
    for (Stream *stream : streams) stream->Start({1, 8 * kKiB});
    Finish();
    on_write = nullptr;
    for (int root : {0, 1}) EXPECT_EQ(writes[root], streams.size() / 2) << "in round " << round;
  }
}

SCENARIO(Routes, TheLanesTakeTurnsAtAMessagesFirstStripe) {
  UseRdma();
  StartAll("chain", 2);
  Stream &stream = Flow(at(0), at(1));
  stream.Run({1, 8});
  std::vector<int> roots;
  on_write = [&](const Nic &from, const Nic &) { roots.push_back(from.port.root); };
  stream.Run({4, 64 * kKiB});
  on_write = nullptr;
  ASSERT_EQ(roots.size(), 8U);
  EXPECT_EQ(roots[0] + roots[2] + roots[4] + roots[6], 2);
}

SCENARIO(Routes, RoundsInStepEnterByBothRootsWhateverElseIsSent) {
  UseRdma();
  StartAll("switch", 5);
  for (int box = 0; box < 5; box++) {
    for (int step = 1; step < 5; step++) {
      streams.emplace_back(&Flow(at(box), at((box + step) % 5)))->Run({1, 8});
      at(box).Do([&] { arx_flow_set_lane_offset(streams.back()->sender.flow, step); });
    }
  }
  for (int round = 0; round < 6; round++) {
    const int stray = static_cast<int>(Below(5));
    Flow(at(stray), at((stray + 1) % 5)).Run({1, 8});
    int out[5] = {}, in[5] = {};
    on_write = [&](const Nic &from, const Nic &to) {
      out[from.box] += from.port.root, in[to.box] += to.port.root;
    };
    for (Stream *stream : streams) stream->Run({1, 32 * kKiB});
    on_write = nullptr;
    for (int box = 0; box < 5; box++)
      EXPECT_EQ(std::pair(out[box], in[box]), std::pair(2, 2)) << "box " << box;
  }
}

SCENARIO(Routes, ATieIsSplitBothWaysRound) {
  StartAll("ring", 4);
  const long bytes = Flow(at(0), at(2)).Run(kLone);
  for (int relay : {1, 3})
    EXPECT_NEAR(static_cast<double>(at(relay).Count().relayed_bytes) / bytes, 0.5, 0.05);
  EXPECT_EQ(at(2).Count().copied_bytes, bytes);
}

SCENARIO(Routes, OtherwiseTheShorterWayIsTaken) {
  StartAll("ring", 5);
  const long bytes = Flow(at(0), at(3)).Run(Mixed(100));
  for (int box = 0; box < 5; box++) EXPECT_EQ(at(box).Count().relayed_bytes, box == 4 ? bytes : 0);
}

// Each flow starts the moment that its ranks do, as in NCCL, and not after the lanes are known to be up.
SCENARIO(Routes, ConnectionsMadeBeforeTheLanesWaitForThem) {
  Cable("ring", 4);
  for (int box : {0, 2}) Start(box);
  Stream &stream = Flow(at(0), at(2)).Start(Mixed(60));
  for (int box : {3, 1}) RunFor(Below(2_s)), Start(box);
  stream.Finish();
}

SCENARIO(Routes, SeveralProcessesShareEachBox) {
  Cable("ring", 4);
  for (int box : {0, 0, 0, 1, 1, 2, 2}) Start(box);
  ExchangeAll(Mixed(12));
}

// Everybody sends nearly half way round in one direction, with far more in flight than the relays hold.
SCENARIO_OF(Scenario, Relay, ACycleOfFullRelaysDrains, 6) {
  const int boxes = 6 + 2 * static_cast<int>(Below(6));
  StartAll("ring", boxes);
  for (int from = 0; from < boxes; from++)
    for (int flow = 0; flow < 16; flow++)
      streams.push_back(&Flow(at(from), at((from + boxes / 2 - 1) % boxes)).Start(Small(16)));
  Finish();
  for (Process &process : processes) EXPECT_EQ(process.Count().lanes_lost, 0U);
}

// All post more than any pool holds before anyone receives.
SCENARIO(Relay, AStalledFlowBlocksNoOther) {
  StartAll("chain", 5);
  const Traffic traffic = {ARX_FLOW_DEPTH, 64 * kKiB, 64 * kKiB, ARX_FLOW_DEPTH};
  for (auto [from, to] : {std::pair{0, 4}, {0, 4}, {4, 0}, {0, 1}, {0, 0}})
    streams.emplace_back(&Flow(at(from), at(to)))->sender.Start(traffic);
  for (int to : {4, 1, 0}) Flow(at(0), at(to)).Run(Mixed(50));
  for (Stream *stream : streams) {
    EXPECT_EQ(stream->sender.posted - stream->sender.done, ARX_FLOW_DEPTH);
    stream->receiver.Start(traffic);
  }
  Finish();
}

}  // namespace
}  // namespace sim
