// What becomes of a failed call, for programs that ask for errors and for those that never do.
#include "fused_kernels/api/framework.h"
#include "tests/interposer/fixture.h"

namespace {

using Holding = Interposer;

TEST_F(Holding, AProgramThatHasBeenToldGetsTimeToAbort) {
  nccl_comm comm = create();
  keep(create());  // never used, so it need not be asked
  EXPECT_OK(sum(1, comm, one));
  EXPECT_OK(state(comm));
  world().arx_state = ARX_ERROR_REMOTE;
  EXPECT_EQ(sum(1, comm, one), NCCL_REMOTE_ERROR);
  EXPECT_EQ(world().patience, ARX_UNASKED);
  EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR);
  EXPECT_EQ(world().patience, ARX_ASKED);
  EXPECT_OK(ncclCommAbort(comm));
}

TEST_F(Holding, OneThatAlsoUsesACommunicatorBlindlyDoesNot) {
  nccl_comm watched = keep(create()), blind = keep(create());
  for (nccl_comm comm : {watched, blind}) EXPECT_OK(sum(1, comm, one));
  world().arx_state = ARX_ERROR_REMOTE;
  EXPECT_EQ(state(watched), NCCL_REMOTE_ERROR);
  EXPECT_EQ(world().patience, ARX_UNASKED);
}

TEST_F(Holding, DestroyLetsGoOnlyOfAFailureThatTheProgramKnows) {
  nccl_comm told = create(), untold = create();
  world().arx_state = ARX_ERROR_REMOTE;
  EXPECT_EQ(sum(1, told, one), NCCL_REMOTE_ERROR);
  events();
  EXPECT_OK(ncclCommDestroy(untold));
  EXPECT_EQ(events(), (Lines{"nccl destroy", "arx destroy"}));
  EXPECT_OK(ncclCommDestroy(told));
  EXPECT_EQ(events(), (Lines{"arx abort", "nccl destroy", "arx destroy"}));
}

TEST_F(Holding, AKernelOfNcclsThatWillNeverEndBecomesAFailedCall) {
  nccl_comm comm = keep(create());
  EXPECT_OK(send(1, comm, one));
  launches();
  const auto after_a_look = [] {
    const int before = world().nccl_polls;
    EXPECT_TRUE(eventually([&] { return world().nccl_polls > before + 1; }));
    return launches();
  };
  world().gpu_stalls = true;
  EXPECT_EQ(after_a_look(), Lines{}) << "a late peer";
  world().gpu_stalls = false;
  world().nccl_state = NCCL_REMOTE_ERROR;
  EXPECT_EQ(after_a_look(), Lines{}) << "nothing is waiting";
  world().gpu_stalls = true;
  Lines launched;
  ASSERT_TRUE(eventually([&] { return !launched.empty() || !(launched = launches()).empty(); }));
  EXPECT_SAYS(launched[0], "arx hold a call of NCCL's own cannot finish");
  EXPECT_FALSE(follows("arx hold", "nccl Send 1"));
  world().gpu_stalls = false;
}

TEST_F(Holding, NcclsCallsOnABrokenCommunicatorAreRefusedOrGivenUp) {
  nccl_comm comm = keep(create());
  EXPECT_OK(send(1, comm, one));
  world().gpu_stalls = true;
  world().arx_state = ARX_ERROR_REMOTE;
  EXPECT_EQ(send(2, comm, one), NCCL_REMOTE_ERROR);
  EXPECT_SAYS(ncclGetLastError(comm), "box3 is gone");
  Lines launched;
  EXPECT_TRUE(eventually([&] {
    for (const std::string &line : launches()) launched.push_back(line.substr(0, 9));
    return launched.size() > 1;
  }));
  EXPECT_EQ(launched, (Lines{"nccl Send", "arx hold "}));
  world().gpu_stalls = false;
}

TEST_F(Holding, ACommunicatorOfOneRankNeedNotBeAsked) {
  nccl_comm comm = keep(create());
  EXPECT_OK(sum(1, keep(create(1)), one));
  world().arx_state = ARX_ERROR_REMOTE;
  EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR);
  EXPECT_EQ(world().patience, ARX_ASKED);
}

}  // namespace
