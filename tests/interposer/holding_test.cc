// What becomes of a failed call, for programs that ask for errors and for those that never do.
#include "interposer/phase.h"
#include "tests/interposer/fixture.h"

namespace {

using mock::kLongHold;
using mock::kShortHold;

class Holding : public Interposer {
 protected:
  // For how long a failed call would hold its stream, on the test's communicator of that number.
  static uint64_t limit(int index) {
    return __atomic_load_n(&world().arx.hold_limits[index], __ATOMIC_RELAXED);
  }

  // What has been launched once the watcher has looked often enough to act.
  static Lines after_some_looks() {
    const int before = world().event_queries;
    EXPECT_TRUE(eventually([&] { return world().event_queries > before + 2; }));
    return launches();
  }

  static std::string next_launch() {
    Lines launched;
    EXPECT_TRUE(eventually([&] { return !launched.empty() || !(launched = launches()).empty(); }));
    return launched.empty() ? "" : launched[0];
  }

  // A communicator that has given NCCL a call.
  nccl_comm with_a_send(bool blocking) {
    nccl_comm comm = blocking ? create() : create_non_blocking();
    EXPECT_OK(settled(comm));
    EXPECT_EQ(send(1, comm, one), blocking ? NCCL_SUCCESS : NCCL_IN_PROGRESS);
    EXPECT_OK(settled(comm));
    launches();
    return comm;
  }
};

TEST_F(Holding, AProgramThatHasBeenToldGetsTimeToAbort) {
  nccl_comm comm = create();
  keep(create());  // never used, so it need not be asked
  EXPECT_OK(sum(1, comm, one));
  EXPECT_OK(state(comm));
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(limit(0), kShortHold);
  EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR);
  EXPECT_EQ(limit(0), kLongHold);
  EXPECT_OK(ncclCommAbort(comm));
  EXPECT_EQ(limit(0), 0U);
  EXPECT_EQ(limit(1), kShortHold);
}

TEST_F(Holding, OneThatAlsoUsesACommunicatorWithoutAskingDoesNot) {
  nccl_comm watched = keep(create()), unwatched = keep(create());
  EXPECT_OK(sum(1, watched, one));
  EXPECT_OK(send(1, unwatched, one));
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(state(watched), NCCL_REMOTE_ERROR);
  EXPECT_EQ(limit(0), kShortHold);
}

TEST_F(Holding, DestroyReleasesOnlyAFailureThatTheProgramKnows) {
  nccl_comm told = create(), untold = create();
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(sum(1, told, one), NCCL_REMOTE_ERROR);
  EXPECT_OK(ncclCommDestroy(untold));
  EXPECT_EQ(limit(1), kShortHold);
  EXPECT_OK(ncclCommDestroy(told));
  EXPECT_EQ(limit(0), 0U);
}

TEST_F(Holding, AKernelOfNcclsThatWillNeverEndBecomesAFailedCall) {
  for (const bool blocking : {true, false}) {
    nccl_comm comm = with_a_send(blocking);
    world().calls_stall = true;
    EXPECT_EQ(after_some_looks(), Lines{}) << "a late peer";
    world().calls_stall = false;
    world().nccl_state = NCCL_REMOTE_ERROR;
    EXPECT_EQ(after_some_looks(), Lines{}) << "nothing is waiting";
    world().calls_stall = true;
    EXPECT_SAYS(next_launch(), "arx hold a call of NCCL's own cannot finish");
    EXPECT_FALSE(follows("arx hold", "nccl Send 1"));
    EXPECT_OK(ncclCommAbort(comm));
    world().calls_stall = false;
    world().nccl_state = NCCL_SUCCESS;
  }
}

TEST_F(Holding, TheWatcherStaysOutOfAGroupOnANonBlockingCommunicator) {
  nccl_comm comm = keep(with_a_send(false));
  world().calls_stall = true;
  ncclGroupStart();
  EXPECT_OK(send(2, comm, one));
  after_some_looks();  // the mock NCCL records a poll as a fault
  EXPECT_EQ(ncclGroupEnd(), NCCL_IN_PROGRESS);
  EXPECT_OK(settled(comm));
  world().calls_stall = false;
}

// A launch blocks once the stream's queue is full, as it will be behind a hung kernel.
TEST_F(Holding, ALaunchThatBlocksDoesNotBlindTheWatcher) {
  for (const bool grouped : {false, true}) {
    nccl_comm comm = with_a_send(false);
    world().arx.blocks = 1;
    std::thread program([&] {
      if (grouped) ncclGroupStart();
      sum(2, comm, one);
      sum(3, comm, one);
      if (grouped) ncclGroupEnd();
    });
    EXPECT_TRUE(eventually([] { return world().arx.blocks == 2; }));
    world().calls_stall = true;
    world().nccl_state = NCCL_REMOTE_ERROR;
    EXPECT_SAYS(next_launch(), "arx hold");
    world().calls_stall = false;
    world().nccl_state = NCCL_SUCCESS;
    EXPECT_EQ(ncclCommRevoke(comm, 0), NCCL_IN_PROGRESS);  // which ends the launch
    program.join();
    EXPECT_OK(ncclCommAbort(comm));
  }
}

TEST_F(Holding, ADestroyDoesNotWaitForEverBehindAHungKernelOfNccls) {
  nccl_comm comm = with_a_send(false);
  world().calls_stall = true;
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR);
  std::thread destroyer([&] { EXPECT_OK(ncclCommDestroy(comm)); });
  EXPECT_TRUE(eventually([] { return limit(0) == 0; })) << "it may be a call of arx's that is held";
  EXPECT_TRUE(eventually([] { return limit(0) == kLongHold; })) << "it was not, so the CUDA context must end";
  world().calls_stall = false;
  destroyer.join();
}

TEST_F(Holding, NcclsCallsOnABrokenCommunicatorAreRefusedOrFailed) {
  nccl_comm comm = keep(with_a_send(true));
  world().calls_stall = true;
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(send(2, comm, one), NCCL_REMOTE_ERROR);
  EXPECT_SAYS(ncclGetLastError(comm), "box3 is gone");
  EXPECT_SAYS(next_launch(), "arx hold");
  world().calls_stall = false;
}

TEST_F(Holding, ACommunicatorOfOneRankNeedNotBeAsked) {
  nccl_comm comm = keep(create());
  EXPECT_OK(sum(1, keep(create(1)), one));
  world().arx.state = ARX_ERROR_REMOTE;
  EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR);
  EXPECT_EQ(limit(0), kLongHold);
}

TEST(Phases, EachEventChangesOnlyWhatItSays) {
  for (int number = 0; number < ARX_PHASE_CLOSED; number++) {
    const auto phase = static_cast<arx_phase>(number);
    const bool gave_up = arx_has_given_up_peers(phase), ended = arx_has_ended_calls(phase);
    const auto after = [&](arx_phase_event event) {
      const arx_phase next = arx_next_phase(phase, event);
      EXPECT_NE(next, ARX_PHASE_CLOSED);
      return std::pair(arx_has_given_up_peers(next), arx_has_ended_calls(next));
    };
    EXPECT_EQ(after(ARX_NEEDS_PEERS), std::pair(gave_up && ended, ended)) << "a refused call changes nothing";
    EXPECT_EQ(after(ARX_GIVES_UP_PEERS), std::pair(true, ended));
    EXPECT_EQ(after(ARX_ENDS_CALLS), std::pair(gave_up, true));
    EXPECT_EQ(arx_next_phase(phase, ARX_CLOSES), ARX_PHASE_CLOSED);
  }
  for (int event = 0; event < ARX_PHASE_EVENTS; event++)
    EXPECT_EQ(arx_next_phase(ARX_PHASE_CLOSED, static_cast<arx_phase_event>(event)), ARX_PHASE_CLOSED);
}

}  // namespace
