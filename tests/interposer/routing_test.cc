// Which calls go to arx, which to NCCL, and what the user is told.
#include "tests/interposer/fixture.h"

extern "C" void arx_interposer_prefetch(const arx_range *ranges, size_t count);

namespace {

using Routing = Interposer;

TEST_F(Routing, FloatSumsAndAveragesGoToArx) {
  nccl_comm comm = keep(create());
  EXPECT_OK(sum(1, comm, one, NCCL_TYPE_BF16));
  EXPECT_OK(sum(1UL << 33, comm, one, NCCL_TYPE_F16));
  EXPECT_OK(ncclAllReduce(data + 1, data, 3, NCCL_TYPE_F32, NCCL_OP_AVG, comm, one));
  EXPECT_OK(ncclReduceScatter(data, data, 4, NCCL_TYPE_BF16, NCCL_OP_AVG, comm, one));
  EXPECT_OK(ncclReduceScatter(data, data, 5, NCCL_TYPE_F32, NCCL_OP_SUM, comm, one));
  EXPECT_EQ(launches(), (Lines{"arx all_reduce 1 bf16 sum", "arx all_reduce 8589934592 fp16 sum",
                               "arx all_reduce 3 fp32 avg", "arx reduce_scatter 4 bf16 avg",
                               "arx reduce_scatter 5 fp32 sum"}));
}

TEST_F(Routing, OnlyTheThreadThatAsksPrefetches) {
  nccl_comm comm = keep(create());
  const arx_range weights = {data, 16};
  arx_interposer_prefetch(&weights, 1);
  EXPECT_OK(sum(1, comm, one));
  std::thread([&] { EXPECT_OK(sum(2, comm, one)); }).join();
  arx_interposer_prefetch(nullptr, 0);
  EXPECT_OK(sum(3, comm, one));
  EXPECT_EQ(launches(), (Lines{"arx all_reduce 1 bf16 sum prefetch 16", "arx all_reduce 2 bf16 sum",
                               "arx all_reduce 3 bf16 sum"}));
}

TEST_F(Routing, CollectivesThatOnlyMoveGoToArxAsBytesOfEveryType) {
  nccl_comm comm = keep(create());
  int type = 0;
  for (const std::string bytes :
       {"3", "3", "12", "12", "24", "24", "6 fp16", "12 fp32", "24", "6 bf16", "3", "3"}) {
    EXPECT_OK(ncclAllGather(data, data, 3, type, comm, one));
    EXPECT_OK(ncclAlltoAll(data, data, 3, type, comm, one));
    EXPECT_OK(ncclBroadcast(data, data + 1, 3, type, 1, comm, one));
    EXPECT_OK(ncclBcast(data, 3, type++, 2, comm, one));
    EXPECT_EQ(launches(), (Lines{"arx all_gather " + bytes, "arx all_to_all " + bytes,
                                 "arx broadcast from 1 " + bytes, "arx broadcast from 2 " + bytes}));
  }
}

// As vLLM's all_gatherv does, with a rank that has nothing, and with no input but on the root.
TEST_F(Routing, AGroupsBroadcastsRunInTheirOrderAndItsSendsStayWithNccl) {
  nccl_comm comm = keep(create());
  ncclGroupStart();
  EXPECT_OK(send(9, comm, one));
  for (const int root : {3, 1, 0, 2})
    EXPECT_OK(ncclBroadcast(root == 1 ? data : nullptr, data, root, NCCL_TYPE_U8, root, comm,
                            root % 2 ? one : two));
  EXPECT_EQ(launches(), Lines{});
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), (Lines{"arx broadcast from 3 3", "arx broadcast from 1 1", "arx broadcast from 2 2",
                               "nccl Send 9 0 2 1", "nccl Broadcast 0 1 0 0"}));
  EXPECT_TRUE(follows("arx broadcast from 2 2", "arx broadcast from 1 1"));
}

TEST_F(Routing, WithoutKernelsTheyReachNcclEvenUnderStrict) {
  setenv("ARX_STRICT", "1", 1);
  nccl_comm comm = keep(create(17));
  EXPECT_OK(ncclBroadcast(data, data + 1, 5, NCCL_TYPE_F32, 2, comm, one));
  EXPECT_OK(ncclBcast(data, 6, NCCL_TYPE_F32, 3, comm, one));
  EXPECT_OK(ncclAlltoAll(data, data, 7, NCCL_TYPE_BF16, comm, one));
  EXPECT_EQ(launches(), (Lines{"nccl Broadcast 5 7 2 0", "nccl Broadcast 6 7 3 1", "nccl AlltoAll 7 9"}));
}

TEST_F(Routing, CallsThatGoToNcclAreCountedForStatus) {
  nccl_comm comm = keep(create());
  EXPECT_OK(sum(1, comm, one, NCCL_TYPE_I64));
  EXPECT_OK(sum(1, comm, one, NCCL_TYPE_BF16));
  EXPECT_OK(send(10, comm, one));
  EXPECT_EQ(mock::world().counted_nccl_calls, 2);
}

TEST_F(Routing, TheRestReachesNcclUnchangedEvenUnderStrict) {
  setenv("ARX_STRICT", "1", 1);
  nccl_comm comm = keep(create());
  EXPECT_OK(sum(1, comm, one, NCCL_TYPE_I64));
  EXPECT_OK(sum(0, comm, one));
  EXPECT_OK(sum(2, comm, one, NCCL_TYPE_COUNT));
  EXPECT_OK(ncclReduceScatter(data, data, 3, NCCL_TYPE_F32, NCCL_OP_MAX, comm, one));
  EXPECT_OK(ncclReduce(data, data, 4, NCCL_TYPE_F16, NCCL_OP_PRODUCT, 3, comm, one));
  EXPECT_OK(ncclGather(data, data, 8, NCCL_TYPE_U8, 2, comm, one));
  EXPECT_OK(ncclScatter(data, data, 9, NCCL_TYPE_U8, 3, comm, one));
  EXPECT_OK(send(10, comm, one));
  EXPECT_OK(ncclRecv(data, 11, NCCL_TYPE_F64, 3, comm, one));
  EXPECT_EQ(launches(), (Lines{"nccl AllReduce 1 4 0", "nccl AllReduce 0 9 0", "nccl AllReduce 2 12 0",
                               "nccl ReduceScatter 3 7 2", "nccl Reduce 4 6 1 3", "nccl Gather 8 1 2",
                               "nccl Scatter 9 1 3", "nccl Send 10 0 2 1", "nccl Recv 11 8 3 1"}));
}

TEST_F(Routing, OneRankNeedsNoKernelsAndNoWarning) {
  setenv("ARX_STRICT", "1", 1);
  EXPECT_OK(sum(1, keep(create(1)), one));
  EXPECT_EQ(launches(), Lines{"nccl AllReduce 1 9 0"});
  EXPECT_EQ(events(), Lines{});
}

class OffRule : public Interposer {
 protected:
  void try_each(nccl_result expected, const std::function<void(const char *)> &check) {
    nccl_comm comm = keep(create()), large = keep(create(17));
    const auto expect = [&](nccl_result result, const char *cause) {
      EXPECT_EQ(result, expected) << cause;
      check(cause);
    };
    expect(sum(1, comm, one, NCCL_TYPE_F64), "fp64");
    expect(sum(1, comm, one, NCCL_TYPE_E5M2), "fp8");
    expect(ncclReduceScatter(data, data, 1, NCCL_TYPE_F32, NCCL_OP_USER + 9, comm, one), "PreMulSum");
    expect(sum(1, large, one), "17 ranks");
  }
};

TEST_F(OffRule, IsAnErrorUnderStrict) {
  setenv("ARX_STRICT", "yes", 1);
  try_each(NCCL_INVALID_USAGE, [](const char *cause) { EXPECT_SAYS(ncclGetLastError(nullptr), cause); });
  EXPECT_EQ(launches(), Lines{});
}

// The only test that may draw these warnings, since a process gets each once.
TEST_F(OffRule, WarnsOnceForEachCause) {
  for (const bool first : {true, false}) {
    testing::internal::CaptureStderr();
    try_each(NCCL_SUCCESS, [first](const char *cause) {
      const std::string said = testing::internal::GetCapturedStderr();
      EXPECT_EQ(said.find("warning: a float sum") != std::string::npos, first) << said;
      EXPECT_EQ(said.find(cause) != std::string::npos, first) << said;
      testing::internal::CaptureStderr();
    });
    testing::internal::GetCapturedStderr();
    EXPECT_EQ(launches().size(), 4U);
  }
}

TEST_F(OffRule, AFailedSetUpOfArxIsTheCause) {
  setenv("ARX_STRICT", "1", 1);
  world().arx.creation = ARX_ERROR_REMOTE;
  nccl_comm comm = keep(create());
  EXPECT_EQ(sum(1, comm, one), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(comm), "no route to box2");
  EXPECT_OK(ncclAllGather(data, data, 2, NCCL_TYPE_F32, comm, one));
  EXPECT_EQ(launches(), Lines{"nccl AllGather 2 7"});
}

TEST_F(OffRule, StrictOnOneRankHoldsOnAll) {
  world().from_peers = [](char *gathered, size_t bytes) {
    if (bytes == 512) gathered[3 * bytes + 32] = 1;
  };
  EXPECT_EQ(sum(1, keep(create()), one, NCCL_TYPE_F64), NCCL_INVALID_USAGE);
}

TEST_F(OffRule, KernelsMissingOnOneRankAreUsedOnNone) {
  setenv("ARX_STRICT", "1", 1);
  world().from_peers = [](char *gathered, size_t bytes) {
    gathered[2 * bytes + 36] = 0;
    std::string_view("a\x1b[2J").copy(gathered + 2 * bytes + 40, 5);  // its reason stays text
  };
  EXPECT_EQ(sum(1, keep(create()), one), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(nullptr), "on rank 2, a?[2J");
  EXPECT_EQ(events(), Lines{});
}

TEST_F(Routing, BadArgumentsAreRefused) {
  nccl_comm comm = keep(create());
  EXPECT_EQ(sum(1, nullptr, one), NCCL_INVALID_ARGUMENT);
  EXPECT_EQ(ncclAllGather(data, data, SIZE_MAX / 2, NCCL_TYPE_F32, comm, one), NCCL_INVALID_ARGUMENT);
  EXPECT_EQ(ncclAllGather(nullptr, data, 1, NCCL_TYPE_F32, comm, one), NCCL_INVALID_ARGUMENT);
  EXPECT_STREQ(ncclGetLastError(comm), "arx: in is NULL");
  EXPECT_EQ(ncclCommGetAsyncError(comm, nullptr), NCCL_INVALID_ARGUMENT);
  EXPECT_OK(state(comm));
  EXPECT_EQ(launches(), Lines{});
}

TEST_F(Routing, ACallUsesItsCommunicatorsGpuAndLeavesTheCurrentOne) {
  mock::current_device() = 2;
  nccl_comm comm = keep(create());
  mock::current_device() = 1;
  EXPECT_OK(sum(1, comm, one));
  EXPECT_EQ(mock::current_device(), 1);
}

struct Team {
  int ranks, rank, stride;
};
extern "C" Team ncclTeamWorld(nccl_comm comm);
extern "C" nccl_result ncclPutSignal(long, long, long, long, long, long, long, long, long, long, long *);
extern "C" nccl_result ncclCommSuspend(nccl_comm comm, int flags);

TEST_F(Routing, OtherFunctionsKeepTheirArgumentsAndResults) {
  nccl_comm comm = keep(create(6));
  for (int round = 0; round < 2; round++) {  // the first looks the names up
    long digits = 0;
    EXPECT_OK(ncclPutSignal(1, 2, 3, 4, 5, 6, 7, 8, 9, 1, &digits));
    EXPECT_EQ(digits, 1234567891);
    const Team team = ncclTeamWorld(comm);
    EXPECT_EQ(team.ranks * 100 + team.rank * 10 + team.stride, 611);
  }
}

TEST_F(Routing, AFunctionThatThisNcclLacksIsNamed) {
  nccl_comm made = nullptr;
  EXPECT_EQ(ncclCommSuspend(nullptr, 0), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(nullptr), "ncclCommSuspend is not in the NCCL");
  EXPECT_EQ(ncclCommGrow(nullptr, 2, nullptr, 0, &made, nullptr), NCCL_INVALID_USAGE);
  EXPECT_SAYS(ncclGetLastError(nullptr), "ncclCommGrow is not in the NCCL");
}

TEST_F(Routing, ReducesOfAGroupGoToArxTogether) {
  setenv("ARX_STRICT", "1", 1);
  nccl_comm comm = keep(create());
  const auto reduce = [&](size_t count, int type, int op, int root, arx_stream stream) {
    EXPECT_OK(ncclReduce(data, data, count, type, op, root, comm, stream));
  };
  reduce(5, NCCL_TYPE_F16, NCCL_OP_AVG, 3, one);
  EXPECT_EQ(launches(), Lines{"arx reduce 1 fp16 avg 5>3"});
  ncclGroupStart();
  for (int root = 0; root < 4; root++) {
    reduce(10 + root, NCCL_TYPE_BF16, NCCL_OP_SUM, root, root % 2 ? one : two);
    reduce(root % 2 * 20, NCCL_TYPE_F32, NCCL_OP_SUM, root, one);
    if (root == 1) sum(7, comm, one);
  }
  EXPECT_OK(ncclGroupEnd());
  EXPECT_EQ(launches(), (Lines{"arx reduce 4 bf16 sum 10>0 11>1 12>2 13>3", "arx reduce 2 fp32 sum 20>1 20>3",
                               "arx all_reduce 7 bf16 sum", "nccl Reduce 0 7 0 0", "nccl Reduce 0 7 0 2"}));
  mock::launch(one, "user");
  EXPECT_TRUE(follows("user", "arx reduce 4"));
}

class Configs : public Interposer {
 protected:
  nccl_result sum_with(const nccl_call_config *given, nccl_comm comm, int type = NCCL_TYPE_BF16) {
    return ncclAllReduceConfig(data, data, 1, type, NCCL_OP_SUM, comm, one, given);
  }

  nccl_call_config config{sizeof config, NCCL_CONFIG_MAGIC, 23207, nullptr, NCCL_UNSET, NCCL_UNSET};
};

TEST_F(Configs, TheyTakeTheWayOfTheirPlainTwins) {
  setenv("ARX_STRICT", "1", 1);
  nccl_comm comm = keep(create());
  config.algorithms = "ring";
  EXPECT_OK(sum_with(nullptr, comm));
  EXPECT_OK(ncclReduceScatterConfig(data, data, 2, NCCL_TYPE_F32, NCCL_OP_AVG, comm, one, &config));
  EXPECT_OK(ncclAllGatherConfig(data, data, 3, NCCL_TYPE_I32, comm, one, &config));
  EXPECT_OK(ncclReduceConfig(data, data, 4, NCCL_TYPE_F16, NCCL_OP_SUM, 2, comm, one, &config));
  config.max_blocks = 3;
  EXPECT_OK(sum_with(&config, comm, NCCL_TYPE_I32));
  EXPECT_EQ(sum_with(&config, comm, NCCL_TYPE_F64), NCCL_INVALID_USAGE);
  EXPECT_EQ(launches(),
            (Lines{"arx all_reduce 1 bf16 sum", "arx reduce_scatter 2 fp32 avg", "arx all_gather 12",
                   "arx reduce 1 fp16 sum 4>2", "nccl AllReduceConfig 1 2 0 3"}));
}

TEST_F(Configs, TheirBlocksAndEventHoldForOneCall) {
  nccl_comm comm = keep(create());
  config.max_blocks = 2;
  config.launched = data;
  ncclGroupStart();
  EXPECT_OK(sum_with(&config, comm));
  config.size = offsetof(nccl_call_config, launched);  // as NCCL 2.31 has it
  config.max_blocks = 5;
  EXPECT_OK(sum_with(&config, comm));
  EXPECT_OK(ncclGroupEnd());
  EXPECT_OK(sum(1, comm, one));
  EXPECT_EQ(launches(), (Lines{"arx all_reduce 1 bf16 sum in 2 event", "arx all_reduce 1 bf16 sum in 5",
                               "arx all_reduce 1 bf16 sum"}));
}

TEST_F(Configs, ACommunicatorsBlocksHoldForAllItsCallsAndForChildrenWithNoConfig) {
  nccl_comm_config limited = {sizeof limited, NCCL_CONFIG_MAGIC, 22800, 1, NCCL_UNSET, NCCL_UNSET, 4};
  nccl_comm comm = nullptr, heir = nullptr, other = nullptr;
  EXPECT_OK(ncclCommInitRankConfig(&comm, 4, {}, 1, &limited));
  EXPECT_OK(ncclCommSplit(keep(comm), 0, 1, &heir, nullptr));
  limited.max_blocks = NCCL_UNSET;
  EXPECT_OK(ncclCommSplit(comm, 0, 1, &other, &limited));
  for (nccl_comm each : {comm, keep(heir), keep(other)}) EXPECT_OK(sum(1, each, one));
  for (const int blocks : {2, 9}) {
    config.max_blocks = blocks;
    EXPECT_OK(sum_with(&config, comm));
  }
  const std::string sum = "arx all_reduce 1 bf16 sum";
  EXPECT_EQ(launches(), (Lines{sum + " in 4", sum + " in 4", sum, sum + " in 2", sum + " in 4"}));
}

TEST_F(Configs, TheVariableOverridesACommunicatorsBlocksUnlessItIsTooLow) {
  nccl_comm_config limited = {sizeof limited, NCCL_CONFIG_MAGIC, 22800, 1, NCCL_UNSET, NCCL_UNSET, 4};
  for (const char *blocks : {"6", "0", "-1"}) {
    setenv("NCCL_MAX_CTAS", blocks, 1);
    nccl_comm comm = nullptr;
    EXPECT_OK(ncclCommInitRankConfig(&comm, 4, {}, 1, &limited));
    EXPECT_OK(ncclAlltoAll(data, data, 1, NCCL_TYPE_F16, keep(comm), one));
  }
  EXPECT_EQ(launches(), (Lines{"arx all_to_all 2 fp16 in 6", "arx all_to_all 2 fp16 in 4",
                               "arx all_to_all 2 fp16 in 4"}));
}

TEST_F(Configs, BadOnesAreRefused) {
  nccl_comm comm = keep(create());
  config.launched = data;
  ncclGroupStart();
  EXPECT_OK(sum_with(&config, comm));
  EXPECT_EQ(sum_with(&config, comm), NCCL_INVALID_USAGE);
  EXPECT_EQ(ncclGroupEnd(), NCCL_INVALID_USAGE);
  config.magic = 0;
  EXPECT_EQ(sum_with(&config, comm), NCCL_INVALID_ARGUMENT);
  EXPECT_SAYS(ncclGetLastError(comm), "NCCL_COLLCONFIG_INITIALIZER");
  EXPECT_EQ(launches(), Lines{});
}

extern "C" decltype(ncclAllReduce) pncclAllReduce;
extern "C" decltype(ncclTeamWorld) pncclTeamWorld;

TEST_F(Routing, AProfilersNamesAreTheSameFunctions) {
  nccl_comm comm = keep(create(6));
  EXPECT_OK(pncclAllReduce(data, data, 3, NCCL_TYPE_BF16, NCCL_OP_SUM, comm, one));
  EXPECT_EQ(launches(), Lines{"arx all_reduce 3 bf16 sum"});
  EXPECT_EQ(pncclTeamWorld(comm).ranks, 6);
}

}  // namespace
