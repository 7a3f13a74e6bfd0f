// Making, polling, stopping and freeing communicators.
#include <algorithm>

#include "tests/interposer/fixture.h"

namespace {

class Lifecycle : public Interposer {
 protected:
  void expect_on_arx(nccl_comm comm) {
    EXPECT_OK(sum(1, comm, one));
    EXPECT_EQ(launches(), Lines{"arx all_reduce 1 bf16 sum"});
  }

  // Each of arx's set-ups waits for the others, as those of one communicator's ranks do.
  void meet_in_set_up(int ranks) {
    world().during_arx_creation = [this, ranks] {
      arrived++;
      EXPECT_TRUE(eventually([&] { return arrived == ranks; }));
    };
  }

  static Lines sorted_events() {
    Lines lines = events();
    std::sort(lines.begin(), lines.end());
    return lines;
  }

  std::atomic<int> arrived{0};
};

TEST_F(Lifecycle, EveryWayOfCreatingSetsArxUpAtOnce) {
  nccl_comm comms[3] = {create()};
  nccl_id id{};
  EXPECT_OK(ncclCommInitRankConfig(&comms[1], 16, id, 15, nullptr));
  EXPECT_OK(ncclCommInitRankScalable(&comms[2], 3, 2, 1, &id, nullptr));
  EXPECT_EQ(events(), (Lines{"arx create 1/4 on 0", "arx create 15/16 on 0", "arx create 2/3 on 0"}));
  for (nccl_comm comm : comms) expect_on_arx(keep(comm));
}

TEST_F(Lifecycle, InitAllSetsItsGpusUpTogether) {
  const int devices[] = {3, 1, 2};
  nccl_comm comms[3];
  meet_in_set_up(3);
  EXPECT_OK(ncclCommInitAll(comms, 3, devices));
  EXPECT_EQ(sorted_events(), (Lines{"arx create 0/3 on 3", "arx create 1/3 on 1", "arx create 2/3 on 2"}));
  for (nccl_comm comm : comms) expect_on_arx(keep(comm));
}

TEST_F(Lifecycle, AGroupSetsUpAtItsEnd) {
  nccl_comm comms[2];
  meet_in_set_up(2);
  ncclGroupStart();
  for (int rank = 0; rank < 2; rank++) {
    mock::current_device() = rank;
    EXPECT_OK(ncclCommInitRank(&comms[rank], 2, {}, rank));
  }
  EXPECT_EQ(arrived, 0);
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(sorted_events(), (Lines{"arx create 0/2 on 0", "arx create 1/2 on 1"}));

  ncclGroupStart();
  for (nccl_comm comm : comms) EXPECT_OK(ncclCommDestroy(comm));
  EXPECT_EQ(events(), (Lines{"nccl destroy", "nccl destroy"}));
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(events(), (Lines{"arx destroy", "arx destroy"}));
}

TEST_F(Lifecycle, SetUpsOnOneGpuRunInTheSameOrderHoweverTheyWereListed) {
  Lines orders[2];
  for (const int first : {0, 1}) {
    ncclGroupStart();
    for (const int which : {first, 1 - first}) {
      nccl_comm comm = nullptr;
      EXPECT_OK(ncclCommInitRank(&comm, 2 + which, {{static_cast<unsigned char>(which)}}, 0));
      keep(comm);
    }
    EXPECT_OK(ncclGroupEnd());
    orders[first] = events();
  }
  EXPECT_EQ(orders[0].size(), 2U);
  EXPECT_EQ(orders[0], orders[1]);
}

TEST_F(Lifecycle, ANonBlockingOneIsInProgressUntilArxIsReadyToo) {
  meet_in_set_up(2);
  nccl_comm comm = keep(create_non_blocking());
  EXPECT_TRUE(eventually([&] { return arrived == 1; }));
  EXPECT_EQ(state(comm), NCCL_IN_PROGRESS);
  EXPECT_EQ(sum(1, comm, one), NCCL_INVALID_ARGUMENT);
  EXPECT_EQ(ncclCommDestroy(comm), NCCL_INVALID_ARGUMENT);
  arrived++;
  EXPECT_OK(settled(comm));
  expect_on_arx(comm);
}

TEST_F(Lifecycle, AbortEndsANonBlockingCreationAtAnyStage) {
  world().nccl_stalls = true;
  EXPECT_OK(ncclCommAbort(create_non_blocking()));
  world().nccl_stalls = false;
  world().gpu_stalls = true;
  world().from_peers = [this](char *, size_t) { arrived++; };
  nccl_comm comm = create_non_blocking();
  EXPECT_TRUE(eventually([&] { return arrived == 1; }));
  EXPECT_OK(ncclCommAbort(comm));
  EXPECT_TRUE(eventually([] { return world().live_objects == 0; }));
  EXPECT_EQ(events(), (Lines{"nccl abort", "nccl abort"}));
}

TEST_F(Lifecycle, NcclsOwnFailureToCreateIsPassedOn) {
  nccl_comm comm = nullptr;
  world().next_creation = NCCL_SYSTEM_ERROR;
  EXPECT_EQ(ncclCommInitRank(&comm, 4, {}, 0), NCCL_SYSTEM_ERROR);
  EXPECT_STREQ(ncclGetLastError(nullptr), "no network");
  world().nccl_state = NCCL_REMOTE_ERROR;
  comm = create_non_blocking();
  EXPECT_EQ(settled(comm), NCCL_REMOTE_ERROR);
  EXPECT_OK(ncclCommAbort(comm));
  EXPECT_EQ(events(), Lines{"nccl abort"});
}

TEST_F(Lifecycle, ABadSettingStopsCreation) {
  nccl_comm comm = nullptr;
  setenv("ARX_STRICT", "very", 1);
  EXPECT_EQ(ncclCommInitRank(&comm, 4, {}, 0), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(nullptr), "ARX_STRICT is \"very\"");
}

TEST_F(Lifecycle, ARankWithoutTheInterposerIsAnErrorAndNoHang) {
  nccl_comm comm = nullptr;
  world().from_peers = [](char *gathered, size_t bytes) { gathered[2 * bytes] = 0; };
  EXPECT_EQ(ncclCommInitRank(&comm, 4, {}, 0), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(nullptr), "rank 2 is not running the interposer");
  EXPECT_EQ(comm, nullptr);

  comm = create_non_blocking();
  EXPECT_EQ(settled(comm), NCCL_INVALID_USAGE);
  EXPECT_EQ(sum(1, comm, one), NCCL_INVALID_USAGE);
  EXPECT_OK(ncclCommAbort(comm));

  setenv("ARX_SPIN_TIMEOUT_S", "1", 1);
  world().gpu_stalls = true;
  EXPECT_EQ(ncclCommInitRank(&comm, 4, {}, 0), NCCL_REMOTE_ERROR);
  EXPECT_SAYS(ncclGetLastError(nullptr), "start every rank with `arx run`");
  EXPECT_EQ(events(), Lines(3, "nccl abort"));
}

TEST_F(Lifecycle, ASplitChildHasItsOwnRanksAndOutlivesItsParent) {
  nccl_comm parent = create(6), child = parent;
  EXPECT_OK(ncclCommSplit(parent, NCCL_NO_COLOR, 0, &child, nullptr));
  EXPECT_EQ(child, nullptr);
  EXPECT_OK(ncclCommSplit(parent, 1, 2, &child, nullptr));
  EXPECT_EQ(events(), (Lines{"arx create 1/6 on 0", "arx create 2/3 on 0"}));
  EXPECT_OK(ncclCommDestroy(parent));
  expect_on_arx(keep(child));
}

TEST_F(Lifecycle, ANonBlockingSplitShowsInItsParent) {
  nccl_comm parent = keep(create_non_blocking()), child = nullptr;
  EXPECT_OK(settled(parent));
  meet_in_set_up(2);
  world().nccl_stalls = true;
  EXPECT_OK(ncclCommSplit(parent, 0, 1, &child, nullptr));
  world().nccl_stalls = false;
  EXPECT_TRUE(eventually([&] { return arrived == 1; }));
  EXPECT_EQ(state(parent), NCCL_IN_PROGRESS);
  EXPECT_EQ(__atomic_load_n(&child, __ATOMIC_ACQUIRE), nullptr);
  arrived++;
  EXPECT_OK(settled(parent));
  expect_on_arx(keep(child));
}

TEST_F(Lifecycle, ShrinkLeavesALostPeerBehind) {
  for (const int flags : {0, int{NCCL_SHRINK_ABORTS}}) {
    nccl_comm parent = keep(create()), child = nullptr;
    int excluded = 3;
    events();
    world().arx.state = ARX_ERROR_REMOTE;
    EXPECT_OK(ncclCommShrink(parent, &excluded, 1, &child, nullptr, flags));
    Lines expected{"nccl shrink", "arx create 1/3 on 0"};
    if (flags) expected.insert(expected.begin(), "arx abort");
    EXPECT_EQ(events(), expected);
    EXPECT_OK(state(parent));
    EXPECT_NE(sum(1, parent, one), NCCL_SUCCESS);
    EXPECT_NE(state(parent), NCCL_SUCCESS);
    world().arx.state = ARX_OK;
    expect_on_arx(keep(child));
  }
}

TEST_F(Lifecycle, AFaultOfArxsIsAnAsynchronousError) {
  nccl_comm comm = keep(create());
  world().arx.state = ARX_ERROR_REMOTE;
  std::thread([&] { EXPECT_EQ(state(comm), NCCL_REMOTE_ERROR); }).join();
  EXPECT_STREQ(ncclGetLastError(nullptr), "arx: box3 is gone");
  EXPECT_EQ(sum(1, comm, one), NCCL_REMOTE_ERROR);
  world().nccl_state = NCCL_SYSTEM_ERROR;
  EXPECT_EQ(state(comm), NCCL_SYSTEM_ERROR);
  EXPECT_EQ(send(1, comm, one), NCCL_SYSTEM_ERROR);
  EXPECT_STREQ(ncclGetLastError(nullptr), "the communicator is not ready");
}

TEST_F(Lifecycle, AbortReleasesArxsKernelsBeforeNcclWaitsForItsOwn) {
  nccl_comm comm = create();
  events();
  ncclGroupStart();
  EXPECT_OK(sum(1, comm, one));
  std::thread([&] { EXPECT_OK(ncclCommAbort(comm)); }).join();
  EXPECT_EQ(events(), (Lines{"arx abort", "nccl abort"}));
  EXPECT_EQ(ncclGroupEnd(), NCCL_SYSTEM_ERROR);
  EXPECT_EQ(events(), Lines{"arx destroy"});
  EXPECT_OK(ncclCommAbort(nullptr));
}

TEST_F(Lifecycle, RevokeStopsArxAndLeavesAParent) {
  nccl_comm comm = keep(create()), child = nullptr;
  events();
  EXPECT_OK(ncclCommRevoke(comm, 0));
  EXPECT_EQ(events(), (Lines{"arx abort", "nccl revoke"}));
  EXPECT_EQ(sum(1, comm, one), NCCL_INVALID_USAGE);
  EXPECT_OK(state(comm));
  EXPECT_OK(ncclCommSplit(comm, 0, 0, &child, nullptr));
  expect_on_arx(keep(child));
}

TEST_F(Lifecycle, FinalizeWaitsForArxsCalls) {
  nccl_comm blocking = keep(create()), other = keep(create_non_blocking());
  EXPECT_OK(settled(other));
  world().gpu_stalls = true;
  std::thread finalizer([&] {
    EXPECT_OK(ncclCommFinalize(blocking));
    EXPECT_FALSE(world().gpu_stalls);
  });
  EXPECT_EQ(ncclCommFinalize(other), NCCL_IN_PROGRESS);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_EQ(state(other), NCCL_IN_PROGRESS);
  world().gpu_stalls = false;
  finalizer.join();
  EXPECT_OK(state(other));
}

TEST_F(Lifecycle, ThreadsComeAndGoWhileAWatchdogPolls) {
  nccl_comm watched = keep(create());
  std::vector<std::thread> threads;
  for (arx_stream stream : {one, two, three})
    threads.emplace_back([this, stream, watched] {
      mock::current_device() = 0;
      for (int i = 0; i < 200; i++) {
        nccl_comm comm = create();
        EXPECT_OK(sum(1, comm, stream));
        EXPECT_OK(state(watched));
        EXPECT_OK(i % 2 ? ncclCommAbort(comm) : ncclCommDestroy(comm));
      }
    });
  for (std::thread &thread : threads) thread.join();
  EXPECT_EQ(launches(), Lines(600, "arx all_reduce 1 bf16 sum"));
}

}  // namespace
