// Whether the members of a group form a ring: they never get different answers.
#include "net_plugin/vote.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

struct Vote : Scenario {
  using Scenario::Scenario;

  struct Member {
    Process *process;
    uint64_t group, comes_at;
    size_t size;
    arx_vote vote = {};
    bool opened = false, cast = false, paused = false, ring = false;
    arx_status status = ARX_AGAIN;
    arx_error error = {};

    bool done() const { return status != ARX_AGAIN || process->gone(); }
    void Step() {
      if (!std::exchange(opened, true)) arx_vote_open(&vote, group, size);
      cast = arx_vote_cast(&vote);
      if (cast) status = arx_vote_count(&vote, &ring, &error);
    }
  };

  // One on each box, within `spread` from now.
  void Gather(int boxes, uint64_t spread = 1) {
    members.clear();
    for (int box = 0; box < boxes; box++)
      members.push_back({&at(box), 7, now + Below(spread), static_cast<size_t>(boxes)});
  }

  void Run(const std::function<bool()> &until, uint64_t limit = 60_s) {
    for (uint64_t end = now + limit; !until(); RunFor(1_ms)) {
      if (now > end) throw std::runtime_error("the vote does not end");
      for (Member &member : members)
        if (!member.done() && !member.paused && now >= member.comes_at)
          member.process->Do([&] { member.Step(); });
    }
  }

  // The results of the members that got one.
  std::set<bool> Answers() {
    Run([&] {
      return std::all_of(members.begin(), members.end(), [](Member &m) { return m.done() || m.paused; });
    });
    std::set<bool> answers;
    for (const Member &member : members)
      if (member.status == ARX_OK) answers.insert(member.ring);
    return answers;
  }

  void ExpectAll(bool ring) {
    EXPECT_EQ(Answers(), std::set<bool>{ring});
    for (const Member &member : members) EXPECT_EQ(member.status, ARX_OK) << member.error.text;
  }

  // Box 3 publishes its ballot and does not cast it, and the others vote yes.
  void LeaveOneUndecided() {
    StartAll("ring", 4);
    RunFor(1_s);
    Gather(4);
    at(3).Do([&] { members[3].Step(); });
    members[3].paused = true;
    Run([&] { return members[0].cast && members[1].cast && members[2].cast; });
  }

  std::vector<Member> members;
};
#define VOTE(name, seeds) SCENARIO_OF(Vote, Vote, name, seeds)

VOTE(ARingIsFoundWhileItsLanesAreStillComing, 20) {
  int boxes = 4 + static_cast<int>(Below(5));
  Cable("ring", boxes);
  for (int box = 0; box < boxes; box++) Start(box);
  Gather(boxes, 20_ms);
  ExpectAll(true);
}

VOTE(ASwitchIsNoRingWhileItsLanesAreStillComingAndWaitsForNoTimeLimit, 20) {
  Cable("switch", 4);
  for (int box = 0; box < 4; box++) Start(box);
  uint64_t began = now;
  Gather(4, 20_ms);
  ExpectAll(false);
  EXPECT_LT(now - began, config.lane_timeout / 2);
}

VOTE(AMemberThatComesTooLateMakesItANoForAll, 4) {
  StartAll("ring", 4);
  Gather(4);
  members[2].comes_at += 2 * config.lane_timeout;
  ExpectAll(false);
}

VOTE(OneMemberThatMissesACableOverrulesThoseThatSawTheRing, 4) {
  LeaveOneUndecided();
  Plug(3, 1, false);
  RunFor(5_s);
  members[3].paused = false;
  ExpectAll(false);
}

VOTE(AFrozenMemberIsWaitedFor, 4) {
  LeaveOneUndecided();
  at(3).Freeze(true);
  uint64_t until = now + 2 * config.timeout;
  Run([&] { return now > until; });
  at(3).Freeze(false);
  members[3].paused = false;
  EXPECT_EQ(Answers().size(), 1U);
  for (const Member &member : members) EXPECT_EQ(member.status, ARX_OK) << member.error.text;
}

VOTE(AMemberThatDiesUndecidedIsAnErrorAndNoGuess, 4) {
  LeaveOneUndecided();
  at(3).Kill();
  EXPECT_TRUE(Answers().empty());
  for (int box : {0, 1, 2}) {
    EXPECT_EQ(members[box].status, ARX_ERROR_REMOTE);
    EXPECT_TRUE(Mentions({members[box].error.text}, {"ARX_TIMEOUT_S", "box3"}));
  }
}

VOTE(AMemberThatEndsTheGroupIsNotWaitedFor, 4) {
  LeaveOneUndecided();
  at(3).Do([&] { arx_vote_close(&members[3].vote); });
  EXPECT_EQ(Answers(), std::set<bool>{false});
  for (int box : {0, 1, 2}) EXPECT_EQ(members[box].status, ARX_OK);
}

// NCCL_COMM_ID gives every communicator the same name.
VOTE(AnEarlierYesUnderTheSameNameDoesNotCount, 8) {
  StartAll("ring", 4);
  Gather(4);
  ExpectAll(true);
  std::vector<Member> earlier = members;
  Gather(4);
  at(0).Do([&] { arx_vote_close(&earlier[0].vote); });
  RunFor(1_s);
  for (int box : {1, 2, 3}) members[box].comes_at = now + 1_s;
  ExpectAll(false);
}

VOTE(MembersAgreeWhateverBefallsThem, 200) {
  const int boxes = 4 + static_cast<int>(Below(3));
  const uint64_t spreads[] = {5_ms, 100_ms, config.lane_timeout + 500_ms}, spread = spreads[Below(3)];
  Cable("ring", boxes);
  for (int box = 0; box < boxes; box++) Start(box);
  RunFor(Below(200_ms));
  Gather(boxes, spread);
  for (uint64_t faults = 1 + Below(3); faults--;) {
    int box = static_cast<int>(Below(boxes));
    uint64_t from = now + Below(2 * spread), to = from + Below(Below(2) ? 100_ms : 30_s);
    auto set = [this, box, freezes = Below(3) == 0](bool faulty) {
      if (!freezes) return Plug(box, 1, !faulty);
      at(box).Freeze(faulty);
      members[box].paused = faulty;
    };
    At(from, [set] { set(true); });
    At(to, [set] { set(false); });
  }
  Run([&] { return std::all_of(members.begin(), members.end(), std::mem_fn(&Member::done)); }, 120_s);
  EXPECT_LE(Answers().size(), 1U);
}

}  // namespace
}  // namespace sim
