// The costs that NCCL is left with when it has only the net plugin. sim/ has the faults during a vote.
#include <future>

#include "nccl/tuner_abi.h"
#include "tests/transport/fixture.h"

namespace rig {
namespace {

// Much as NCCL estimates 8 KiB on four boxes, with LL128 ruled out.
constexpr Costs kNccls = {
    {{31, -1, 66}, {38, -1, 130}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, -1}, {-1, -1, -1}}};

struct Relays : Boxes {
  void StartRanks(const std::string &shape, int boxes) {
    Cable(shape, boxes);
    for (int box = 0; box < boxes; box++) Start(box, {}, 11);
    int lanes = shape == "switch" ? boxes * (boxes - 1) : 2 * (boxes - (shape == "chain"));
    for (int box = 0; box < boxes; box++) at(box).AwaitMap(lanes);
  }

  // Makes communicator `id` on those boxes, all at once. It has `absent` more ranks.
  void Create(int id, const std::vector<int> &boxes, int absent = 0) {
    std::vector<std::future<std::string>> results;
    results.reserve(boxes.size());
    long ranks = static_cast<long>(boxes.size()) + absent;
    for (int box : boxes)
      results.push_back(std::async(std::launch::async, &Rank::Ask, &at(box), Verb::kTune, ranks, "", id));
    for (auto &result : results) ASSERT_EQ(Unpack<int>(result.get()), NCCL_SUCCESS);
  }

  Costs Price(int id, int box, const Costs &costs = kNccls) {
    std::string reply = at(box).Ask(Verb::kPrice, 0, Pack(costs), id);
    EXPECT_EQ(Unpack<int>(reply), NCCL_SUCCESS);
    return Unpack<Costs>(reply.substr(sizeof(int)));
  }

  void ExpectRing(int id, const std::vector<int> &boxes) {
    for (int box : boxes) {
      Costs costs = Price(id, box);
      for (int protocol : {0, 2}) {
        EXPECT_GT(costs[NCCL_TREE][protocol], costs[NCCL_RING][protocol]) << "box" << box;
        costs[NCCL_TREE][protocol] = kNccls[NCCL_TREE][protocol];
      }
      EXPECT_EQ(costs, kNccls) << "box" << box;
    }
  }

  void ExpectUnchanged(int id, const std::vector<int> &boxes) {
    for (int box : boxes) EXPECT_EQ(Price(id, box), kNccls) << "box" << box;
  }

  const std::vector<int> four = {0, 1, 2, 3};
};

TEST_F(Relays, MakeATreeDearerThanARingForEveryCommunicatorInTurn) {
  StartRanks("ring", 4);
  for (int id = 1; id <= 70; id++) {  // more than can vote at a time
    Create(id, four);
    ExpectRing(id, four);
    for (int box : four) ASSERT_EQ(Unpack<int>(at(box).Ask(Verb::kUntune, 0, "", id)), NCCL_SUCCESS);
  }
  EXPECT_EQ(at(0).Lines("form a ring").size(), 70U);
}

TEST_F(Relays, LeaveWhatTheUserHasRuledOut) {
  StartRanks("ring", 4);
  Create(1, four);
  for (int algorithm : {NCCL_TREE, NCCL_RING}) {
    Costs costs = kNccls;
    costs[algorithm] = {-1, -1, -1};
    EXPECT_EQ(Price(1, 0, costs), costs);
  }
  ExpectRing(1, four);
}

TEST_F(Relays, DoNotCountOnASwitch) {
  StartRanks("switch", 4);
  Create(1, four);
  ExpectUnchanged(1, four);
}

TEST_F(Relays, CountOnlyForACommunicatorThatClosesTheRing) {
  StartRanks("ring", 5);
  Create(1, {0, 1, 2, 3, 4});
  Create(2, four);
  Create(3, {0, 2});
  ExpectRing(1, {0, 1, 2, 3, 4});
  ExpectUnchanged(2, four);
  ExpectUnchanged(3, {0, 2});
}

TEST_F(Relays, StayCountedWhenACableIsPulled) {
  StartRanks("ring", 4);
  Create(1, four);
  ExpectRing(1, {0});
  Pull(1, "1");
  for (int box : {1, 2}) at(box).AwaitLanes(2);
  ExpectRing(1, four);
  Create(2, four);
  ExpectUnchanged(2, four);
}

TEST_F(Relays, DoNotCountIfOneRankHasAnotherTuner) {
  settings_ = {{"ARX_LANE_TIMEOUT_MS", "3000"}};
  StartRanks("ring", 4);
  Create(1, {0, 1, 2}, 1);
  ExpectUnchanged(1, {0, 1, 2});
}

TEST_F(Relays, DoNotCountOnAnotherTransport) {
  Cable("ring", 4);
  long threads = Spawn(0, {}, 11).Count().threads;
  Create(1, {0}, 3);
  ExpectUnchanged(1, {0});
  EXPECT_EQ(at(0).Count().threads, threads);
}

}  // namespace
}  // namespace rig
