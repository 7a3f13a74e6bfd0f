// A test of the interposer in front of the mocks. It ends with every communicator freed and no rule broken.
#ifndef ARX_TESTS_INTERPOSER_FIXTURE_H
#define ARX_TESTS_INTERPOSER_FIXTURE_H

#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "tests/fakes/world.h"

using mock::follows;
using mock::world;
using Lines = std::vector<std::string>;

#define EXPECT_OK(call) EXPECT_EQ(call, NCCL_SUCCESS) << ncclGetLastError(nullptr)
#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

template <typename Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 30000 && !condition(); tries++)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return condition();
}

class Interposer : public testing::Test {
 protected:
  void SetUp() override {
    mock::reset();
    for (arx_stream *stream : {&one, &two, &three}) *stream = mock::new_stream();
  }

  void TearDown() override {
    for (nccl_comm comm : kept) EXPECT_OK(ncclCommDestroy(comm));
    EXPECT_TRUE(eventually([] { return world().live_objects == 0; })) << world().live_objects;
    EXPECT_EQ(world().faults, Lines{});
    for (const char *name :
         {"ARX_STRICT", "ARX_SPIN_TIMEOUT_S", "NCCL_GRAPH_MIXING_SUPPORT", "NCCL_MAX_CTAS"})
      unsetenv(name);
  }

  // Rank 1 of a communicator, for the test to free.
  static nccl_comm create(int ranks = 4) {
    nccl_comm comm = nullptr;
    EXPECT_OK(ncclCommInitRank(&comm, ranks, {}, ranks > 1));
    return comm;
  }

  nccl_comm create_non_blocking() {
    nccl_comm comm = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 4, {}, 1, &non_blocking), NCCL_IN_PROGRESS);
    return comm;
  }

  nccl_comm keep(nccl_comm comm) { return kept.emplace_back(comm); }

  static nccl_result state(nccl_comm comm) {
    nccl_result result = NCCL_INTERNAL_ERROR;
    EXPECT_OK(ncclCommGetAsyncError(comm, &result));
    return result;
  }

  static nccl_result settled(nccl_comm comm) {
    eventually([comm] { return state(comm) != NCCL_IN_PROGRESS; });
    return state(comm);
  }

  // The count names a call: "arx all_reduce 5", "nccl Send 5".
  nccl_result sum(size_t count, nccl_comm comm, arx_stream stream, int type = NCCL_TYPE_BF16) {
    return ncclAllReduce(data, data, count, type, NCCL_OP_SUM, comm, stream);
  }

  nccl_result send(size_t count, nccl_comm comm, arx_stream stream) {
    return ncclSend(data, count, NCCL_TYPE_I8, 2, comm, stream);
  }

  static Lines take(Lines &lines) {
    const mock::Guard guard(world().lock);
    Lines taken;
    taken.swap(lines);
    return taken;
  }

  static Lines launches() { return take(world().launches); }
  static Lines events() { return take(world().events); }

  arx_stream one = nullptr, two = nullptr, three = nullptr;
  char data[16] = {};
  mock::Config non_blocking{};
  std::vector<nccl_comm> kept;
};

#endif
