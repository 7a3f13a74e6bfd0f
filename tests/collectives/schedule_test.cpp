#include "fused_kernels/schedule/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <set>

namespace {

using Cost = std::function<int(int, int)>;

arx_distances distances_of(int world, const Cost &cost) {
  arx_distances distances{world, {}};
  for (int a = 0; a < world; a++) {
    for (int b = 0; b < world; b++) distances.cost[a][b] = a == b ? 0 : cost(a, b);
  }
  return distances;
}

// Rank r is at boxes[r] on a ring of `size`.
arx_distances on_ring(const std::vector<int> &boxes, int size) {
  return distances_of(static_cast<int>(boxes.size()), [&](int a, int b) {
    const int apart = std::abs(boxes[a] - boxes[b]);
    return std::min(apart, size - apart);
  });
}

std::vector<int> in_order(int world) {
  std::vector<int> boxes(world);
  std::iota(boxes.begin(), boxes.end(), 0);
  return boxes;
}

// Follows one of a rank's own sends to wherever it ends up.
void follow(const std::vector<arx_schedule> &all, int rank, const arx_transfer &send,
            std::multiset<int> &reached) {
  const arx_schedule &theirs = all[send.peer];
  int position = arx_matching_receive(&theirs, &send);
  ASSERT_GE(position, 0);
  int index = 0;
  while (theirs.transfer[index].sends || position-- > 0) index++;
  const arx_transfer &receive = theirs.transfer[index];
  EXPECT_EQ(receive.peer, rank);
  if (receive.delivers) reached.insert(send.peer);
  for (index++; index < theirs.transfers && theirs.transfer[index].sends; index++) {
    EXPECT_EQ(&theirs.transfer[theirs.transfer[index].after], &receive);
    EXPECT_EQ(theirs.transfer[index].fifo, receive.fifo);
    follow(all, send.peer, theirs.transfer[index], reached);
  }
}

void check_rank(const std::vector<arx_schedule> &all, arx_exchange exchange, int rank) {
  const auto world = static_cast<int>(all.size());
  std::multiset<int> reached{rank};
  std::set<int> outgoing;
  std::set<int> incoming;
  ASSERT_LE(all[rank].transfers, ARX_MAX_TRANSFERS);
  for (const arx_transfer *transfer = all[rank].transfer; transfer < all[rank].transfer + all[rank].transfers;
       transfer++) {
    EXPECT_LT(transfer->fifo, all[rank].fifos);
    if (transfer->sends && transfer->after == ARX_DOORBELL) {
      EXPECT_EQ(transfer->fifo,
                exchange == ARX_GATHER ? rank : arx_outgoing_fifo(rank, transfer->destination));
      outgoing.insert(transfer->fifo);
      follow(all, rank, *transfer, reached);
    } else if (!transfer->sends) {
      EXPECT_TRUE(incoming.insert(transfer->fifo).second && !outgoing.count(transfer->fifo))
          << "a shared FIFO";
      EXPECT_EQ(transfer->delivers, transfer->destination == ARX_EVERYONE || transfer->destination == rank);
      EXPECT_TRUE(!transfer->delivers ||
                  transfer->fifo == arx_incoming_fifo(exchange, world, rank, transfer->origin));
    }
  }
  const std::vector<int> everyone = in_order(world);
  EXPECT_EQ(reached, std::multiset<int>(everyone.begin(), everyone.end()));
}

struct Load {
  int sends = 0, costliest_flow = 0;  // the most of any rank
};

// Checks that every block reaches everyone that it is for, once.
Load check(const arx_distances &distances, arx_exchange exchange) {
  arx_trees trees;
  arx_grow_trees(&distances, &trees);
  std::vector<arx_schedule> all(distances.world);
  for (int rank = 0; rank < distances.world; rank++) arx_make_schedule(&trees, exchange, rank, &all[rank]);
  Load load;
  int unmatched = 0;
  for (int rank = 0; rank < distances.world; rank++) {
    check_rank(all, exchange, rank);
    unmatched += all[rank].transfers - 2 * all[rank].sends;
    load.sends = std::max(load.sends, all[rank].sends);
    for (int i = 0; i < all[rank].transfers; i++) {
      load.costliest_flow =
          std::max<int>(load.costliest_flow, distances.cost[rank][all[rank].transfer[i].peer]);
    }
  }
  EXPECT_EQ(unmatched, 0);
  return load;
}

TEST(Schedule, OnASwitchNobodyForwards) {
  for (int world = 1; world <= ARX_MAX_RANKS; world++) {
    for (const arx_exchange exchange : {ARX_GATHER, ARX_SCATTER}) {
      EXPECT_EQ(check(distances_of(world, [](int, int) { return 1; }), exchange).sends, world - 1);
    }
  }
}

// In shards: 3, 5 and 7 gathered on rings of 4, 6 and 8, and 4, 9 and 16 scattered.
TEST(Schedule, RingsSendTheFewestBytesInAnyRankOrder) {
  std::mt19937 random(1);
  for (int world = 2; world <= ARX_MAX_RANKS; world++) {
    std::vector<int> boxes = in_order(world);
    for (int order = 0; order < 10; order++) {
      const Load gather = check(on_ring(boxes, world), ARX_GATHER);
      const Load scatter = check(on_ring(boxes, world), ARX_SCATTER);
      EXPECT_EQ(gather.sends, world - 1);
      EXPECT_EQ(scatter.sends, world * world / 4);
      EXPECT_EQ(std::max(gather.costliest_flow, scatter.costliest_flow), 1);
      std::shuffle(boxes.begin(), boxes.end(), random);
    }
  }
}

TEST(Schedule, TheChainGoesRoundTheCables) {
  std::mt19937 random(3);
  for (int world = 2; world <= ARX_MAX_RANKS; world++) {
    std::vector<int> boxes = in_order(world);
    std::shuffle(boxes.begin(), boxes.end(), random);
    for (const int size : {world, 100}) {  // a ring, and a chain of boxes
      const arx_distances distances = on_ring(boxes, size);
      arx_trees trees;
      arx_grow_trees(&distances, &trees);
      std::set<int> seen;
      int cables = 0;
      for (int rank = 0; seen.insert(rank).second; rank = trees.chain.next[rank]) {
        EXPECT_EQ(trees.chain.previous[trees.chain.next[rank]], rank);
        cables += distances.cost[rank][trees.chain.next[rank]];
      }
      EXPECT_EQ(seen.size(), boxes.size());
      EXPECT_EQ(cables, size == world ? world : 2 * (world - 1));
    }
  }
}

TEST(Schedule, RelayedFlowsOnlyJoinWhatCablesLeaveApart) {
  EXPECT_EQ(check(on_ring({0, 2}, 4), ARX_SCATTER).costliest_flow, 2);
  EXPECT_EQ(check(on_ring({0, 1, 2}, 4), ARX_SCATTER).costliest_flow, 1);
  const Load alternate = check(on_ring({0, 4, 2, 6}, 8), ARX_SCATTER);
  EXPECT_EQ(alternate.costliest_flow, 2);
  EXPECT_EQ(alternate.sends, 4);
}

TEST(Schedule, ChainsStarsAndRandomGraphs) {
  std::mt19937 random(2);
  for (int world = 2; world <= ARX_MAX_RANKS; world++) {
    std::vector<Cost> costs = {[](int a, int b) { return std::abs(a - b); },
                               [](int a, int b) { return a && b ? 2 : 1; }};
    costs.resize(20, [&](int, int) { return 1 + static_cast<int>(random() % 3); });
    for (const Cost &cost : costs) {
      for (const arx_exchange exchange : {ARX_GATHER, ARX_SCATTER})
        check(distances_of(world, cost), exchange);
    }
  }
}

}  // namespace
