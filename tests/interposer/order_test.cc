// Order across streams, groups and graphs.
#include <algorithm>
#include <cstring>
#include <random>

#include "tests/interposer/fixture.h"

namespace {

std::string own(size_t count) { return "arx all_reduce " + std::to_string(count); }
std::string sent(size_t count) { return "nccl Send " + std::to_string(count); }

class Order : public Interposer {
 protected:
  void SetUp() override {
    Interposer::SetUp();
    comm = keep(create());
  }

  static long count_nodes(cuda_graph graph, const std::string &name) {
    return std::count_if(graph->nodes.begin(), graph->nodes.end(),
                         [&](cuda_node node) { return node->name == name; });
  }

  cuda_graph capture_sums(arx_stream stream, std::initializer_list<size_t> counts) {
    cuda_graph graph = mock::begin_capture(stream);
    for (const size_t count : counts) EXPECT_OK(sum(count, comm, stream));
    mock::end_capture(graph);
    return graph;
  }

  nccl_comm comm = nullptr;
};

TEST_F(Order, OneStreamWaitsForNothing) {
  for (size_t i = 1; i < 5; i++) EXPECT_OK(i % 2 ? sum(i, comm, one) : send(i, comm, one));
  EXPECT_EQ(world().stream_waits, 0);
}

TEST_F(Order, LaterWorkOnTheLastStreamAndOtherCommunicatorsAreNotWaitedFor) {
  EXPECT_OK(sum(1, comm, one));
  mock::launch(one, "gemm");
  EXPECT_OK(sum(2, keep(create()), three));
  EXPECT_OK(sum(3, comm, two));
  EXPECT_TRUE(follows(own(3), own(1)));
  EXPECT_FALSE(follows(own(3), "gemm"));
  EXPECT_FALSE(follows(own(3), own(2)));
}

TEST_F(Order, TheLastStreamMayBeGoneOrItsHandleUsedAgain) {
  EXPECT_OK(sum(1, comm, one));
  one->destroyed = true;
  EXPECT_OK(sum(2, comm, two));
  mock::recycle(two);
  EXPECT_OK(sum(3, comm, two));
  EXPECT_TRUE(follows(own(2), own(1)));
  EXPECT_TRUE(follows(own(3), own(2)));
}

TEST_F(Order, AGraphGainsTwoNodesHoweverManyCallsItHas) {
  cuda_graph graph = capture_sums(one, {1, 2, 3, 4});
  EXPECT_EQ(graph->nodes.size(), 6U);
  EXPECT_EQ(count_nodes(graph, "wait"), 1);
  for (cuda_node node : graph->nodes) EXPECT_LE(node->after.size(), 1U) << node->name;
  EXPECT_TRUE(follows("record", own(4)));
}

TEST_F(Order, WithoutMixingSupportAGraphGainsNone) {
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
  comm = keep(create());
  EXPECT_EQ(capture_sums(one, {1, 2})->nodes.size(), 2U);
}

TEST_F(Order, CapturesMayInterleave) {
  cuda_graph first = mock::begin_capture(one), second = mock::begin_capture(two);
  mock::fork_capture(one, three);
  EXPECT_OK(sum(1, comm, one));
  EXPECT_OK(sum(2, comm, two));
  EXPECT_OK(sum(3, comm, three));
  EXPECT_TRUE(follows(own(3), own(1)));
  EXPECT_EQ(count_nodes(first, "record") + count_nodes(second, "record"), 2);
}

TEST_F(Order, AnyMixOfCallsGroupsAndGraphsRunsInTheOrderOfIssue) {
  std::mt19937 random(1);
  const arx_stream streams[] = {one, two, three};
  size_t count = 0;
  const auto issue = [&](Lines &order) {
    const bool group = random() % 3 == 0;
    arx_stream forwarded_on = streams[random() % 3];
    if (group) ncclGroupStart();
    const unsigned sums = random() % 3, sends = sums ? random() % 2 : 1;
    for (unsigned i = 0; i < sums + sends; i++) {
      count++;
      EXPECT_OK(i < sums ? sum(count, comm, streams[random() % 3]) : send(count, comm, forwarded_on));
      order.push_back(i < sums ? own(count) : sent(count));
    }
    EXPECT_OK(group ? ncclGroupEnd() : NCCL_SUCCESS);
  };
  std::vector<std::pair<cuda_graph, Lines>> graphs;
  std::string last;
  for (int step = 0; step < 150; step++) {
    Lines order;
    if (step % 10 == 5) {
      cuda_graph graph = mock::begin_capture(one);
      for (arx_stream stream : {two, three}) mock::fork_capture(one, stream);
      for (int i = 0; i < 3; i++) issue(order);
      mock::end_capture(graph);
      graphs.emplace_back(graph, order);
      continue;
    }
    const size_t pick = random() % (2 * graphs.size() + 1);
    if (pick >= graphs.size()) {
      issue(order);
    } else if (graphs[pick].second.back() != last) {  // or one name would stand for two launches
      mock::launch_graph(graphs[pick].first, streams[random() % 3]);
      order = graphs[pick].second;
    }
    for (const std::string &name : order) {
      ASSERT_TRUE(last.empty() || follows(name, last)) << name << " after " << last << " at step " << step;
      last = name;
    }
  }
}

TEST_F(Order, ACallThatNcclLaunchesLaterIsWaitedFor) {
  comm = keep(create_non_blocking());
  EXPECT_OK(settled(comm));
  EXPECT_EQ(send(1, comm, one), NCCL_IN_PROGRESS);
  EXPECT_OK(settled(comm));
  one->destroyed = true;
  EXPECT_OK(sum(2, comm, two));
  EXPECT_TRUE(follows(own(2), sent(1)));

  ncclGroupStart();
  EXPECT_OK(send(3, comm, two));
  EXPECT_EQ(ncclGroupEnd(), NCCL_IN_PROGRESS);
  EXPECT_OK(sum(4, comm, three));  // with no poll between
  EXPECT_TRUE(follows(own(4), sent(3)));
}

using Group = Order;

TEST_F(Group, NothingStartsBeforeTheOutermostEndAndArxGoesFirst) {
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(send(1, comm, one));
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(sum(2, comm, one));
  EXPECT_OK(ncclGroupEnd());
  EXPECT_OK(ncclAllGather(data, data, 3, NCCL_TYPE_I8, comm, one));
  EXPECT_EQ(launches(), Lines{});
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), (Lines{"arx all_reduce 2 bf16 sum", "arx all_gather 3", "nccl Send 1 0 2 1"}));
  EXPECT_EQ(ncclGroupEnd(), NCCL_INVALID_USAGE);
}

TEST_F(Group, ALargeOneKeepsItsOrder) {
  Lines expected;
  ncclGroupStart();
  for (size_t count = 1; count < 3000; count++) {
    EXPECT_OK(sum(count, comm, one));
    expected.push_back(own(count) + " bf16 sum");
  }
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), expected);
}

TEST_F(Group, CommunicatorsLaunchInAnOrderThatRankZeroSets) {
  const auto create_with = [this](uint64_t precedence) {
    world().from_peers = [precedence](char *gathered, size_t bytes) {
      if (bytes == 512) std::memcpy(gathered + 24, &precedence, sizeof precedence);
    };
    return keep(create());
  };
  const nccl_comm comms[] = {create_with(9), create_with(5)};
  for (const size_t first : {0, 1}) {
    ncclGroupStart();
    for (const size_t i : {first, 1 - first}) EXPECT_OK(sum(i + 1, comms[i], one));
    EXPECT_OK(ncclGroupEnd());
    EXPECT_EQ(launches(), (Lines{own(2) + " bf16 sum", own(1) + " bf16 sum"}));
  }
}

TEST_F(Group, ActsOnAllItsStreams) {
  mock::launch(three, "before");
  ncclGroupStart();
  EXPECT_OK(sum(1, comm, one));
  EXPECT_OK(sum(2, comm, two));
  EXPECT_OK(send(3, comm, three));
  EXPECT_OK(ncclGroupEnd());
  mock::launch(one, "after");
  EXPECT_TRUE(follows(own(1), "before"));
  EXPECT_TRUE(follows("after", sent(3)));
}

TEST_F(Group, FailsAsAWholeAndLeavesNothingBehind) {
  ncclGroupStart();
  EXPECT_OK(sum(1, comm, one));
  world().next_call = NCCL_INVALID_ARGUMENT;
  EXPECT_EQ(send(2, comm, one), NCCL_INVALID_ARGUMENT);
  EXPECT_EQ(ncclGroupEnd(), NCCL_INVALID_ARGUMENT);
  ncclGroupStart();
  EXPECT_OK(sum(3, comm, one));
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), Lines{own(3) + " bf16 sum"});
}

TEST_F(Group, BelongsToItsThread) {
  nccl_comm other = keep(create());
  ncclGroupStart();
  EXPECT_OK(sum(1, comm, one));
  std::thread([&] { EXPECT_OK(sum(2, other, two)); }).join();
  EXPECT_EQ(launches(), Lines{own(2) + " bf16 sum"});
  EXPECT_OK(ncclGroupEnd());
}

TEST_F(Group, ASimulatedOneLaunchesNothing) {
  size_t calls = 0;
  ncclGroupStart();
  EXPECT_OK(sum(1, comm, one));
  EXPECT_OK(send(2, comm, one));
  EXPECT_OK(ncclGroupSimulateEnd(&calls));
  EXPECT_EQ(calls, 2U);
  ncclGroupStart();
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), Lines{});
}

}  // namespace
