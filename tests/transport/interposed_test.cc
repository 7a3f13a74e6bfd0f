// Ranks that differ in whether they run under the interposer.
#include "nccl/net_abi.h"
#include "tests/transport/fixture.h"

namespace rig {
namespace {

using Interposed = Boxes;

Settings WithInterposer() { return {{"AGENT_INTERPOSER", BuildTree() + "/tests/fakes/stub/libarx-nccl.so"}}; }

TEST_F(Interposed, RanksThatAgreeAreConnected) {
  Cable("chain", 2);
  Flow(Start(0, WithInterposer()), Start(1, WithInterposer())).Run(Mixed(4));
}

// Table v8 has no communicator ids, so only the handle can tell.
TEST_F(Interposed, RanksThatDifferAreNotConnectedInEitherDirection) {
  Cable("chain", 2);
  const Rank &with = Start(0, WithInterposer(), 8), &without = Start(1, {}, 8);
  EXPECT_EQ(Flow(without, with).sender.AwaitFailure(), NCCL_INVALID_USAGE);
  EXPECT_TRUE(Mentions(without.Lines("warning"), {"runs without arx's interposer", "arx run"}));
  EXPECT_EQ(Flow(with, without).sender.AwaitFailure(), NCCL_INVALID_USAGE);
  EXPECT_TRUE(Mentions(with.Lines("warning"), {"runs with arx's interposer"}));
}

TEST_F(Interposed, EachFindsOutBeforeNcclWaitsForAHandle) {
  Cable("chain", 2);
  const Rank &with = Start(0, WithInterposer(), 11), &without = Start(1, {}, 11);
  for (const Rank *rank : {&with, &without}) {
    const Rank &other = rank == &with ? without : with;
    Await("a listen that fails",
          [&] { return Flow(other, *rank, false).receiver.State().result != NCCL_SUCCESS; });
    EXPECT_TRUE(Mentions(rank->Lines("warning"), {"interposer, but a rank on " + other.name()}));
  }
}

}  // namespace
}  // namespace rig
