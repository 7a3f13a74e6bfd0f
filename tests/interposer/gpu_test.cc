// The interposer in front of the real NCCL, in what PyTorch does not reach. Four ranks; gpu-check starts it.
#include <gtest/gtest.h>

#include <climits>
#include <cmath>
#include <random>

#include "tests/interposer/gpu_rank.h"

namespace {

using Values = std::vector<float>;
constexpr size_t kCount = 3 << 14;
const std::vector<int> everyone = {0, 1, 2, 3};

// Exponents so widely spread that any other order of the sum changes many results.
Values input(int of, unsigned round = 0) {
  std::mt19937 random(round * 16 + of);
  Values values(kCount);
  for (float &value : values) {
    const int mantissa = static_cast<int>(random() % (1 << 24)) - (1 << 23);
    value = std::ldexp(static_cast<float>(mantissa), static_cast<int>(random() % 12) - 30);
  }
  return values;
}

Values rule(const std::vector<Values> &ranks) {
  Values sum(kCount, 0.0F);
  for (const Values &values : ranks)
    for (size_t i = 0; i < kCount; i++) sum[i] += values[i];
  return sum;
}

Values sum_of(const std::vector<int> &ranks, unsigned round = 0) {
  std::vector<Values> inputs;
  inputs.reserve(ranks.size());
  for (const int of : ranks) inputs.push_back(input(of, round));
  return rule(inputs);
}

Values summed_again(const Values &values) { return rule(std::vector<Values>(everyone.size(), values)); }

class Buffer {
 public:
  explicit Buffer(const Values &values = Values(kCount, NAN)) {
    REQUIRE(cudaMalloc(&data, kCount * sizeof(float)));
    set(values);
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() { cudaFree(data); }

  void set(const Values &values) {
    REQUIRE(cudaMemcpy(data, values.data(), kCount * sizeof(float), cudaMemcpyHostToDevice));
    REQUIRE(cudaDeviceSynchronize());
  }

  size_t wrong(const Values &expected) const {
    Values actual(expected.size());
    REQUIRE(cudaMemcpy(actual.data(), data, actual.size() * sizeof(float), cudaMemcpyDeviceToHost));
    size_t count = 0;
    for (size_t i = 0; i < actual.size(); i++) count += actual[i] != expected[i];
    return count;
  }

  void *data = nullptr;
};

#define EXPECT_HOLDS(buffer, values) EXPECT_EQ((buffer).wrong(values), 0U) << "on rank " << rank

struct Config {  // ncclConfig_t as of 2.17; NCCL gives later members their defaults
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef, version = 21700;
  int blocking = 0, cluster_size = INT_MIN, least_blocks = INT_MIN, max_blocks = INT_MIN;
  const char *net = nullptr;
};

nccl_result settled(nccl_comm comm) {
  nccl_result state = NCCL_IN_PROGRESS;
  REQUIRE(times_out([&] { return ncclCommGetAsyncError(comm, &state) || state != NCCL_IN_PROGRESS; }));
  return state;
}

int nccl_version() {
  int version = 0;
  REQUIRE(ncclGetVersion(&version));
  return version;
}

void all_reduce(const Buffer &in, const Buffer &out, nccl_comm comm, cudaStream_t stream) {
  REQUIRE(ncclAllReduce(in.data, out.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, comm, stream));
}

// NCCL's work, and a copy where all ranks hold the same.
nccl_result pass_on(const Buffer &in, const Buffer &out, nccl_comm comm, cudaStream_t stream) {
  ncclGroupStart();
  ncclSend(in.data, kCount, NCCL_TYPE_F32, (rank + 1) % world, comm, stream);
  ncclRecv(out.data, kCount, NCCL_TYPE_F32, (rank + world - 1) % world, comm, stream);
  return ncclGroupEnd();
}

// A call that is not ordered behind this stream's next one then reads its result too early.
void delay(cudaStream_t stream) {
  REQUIRE(cudaLaunchHostFunc(
      stream, [](void *) { std::this_thread::sleep_for(std::chrono::milliseconds(40)); }, nullptr));
}

class OnGpu : public testing::Test {
 protected:
  static void SetUpTestSuite() { comm = new_comm(); }
  static void TearDownTestSuite() { REQUIRE(ncclCommDestroy(comm)); }

  void SetUp() override {
    if (rank == 0) std::printf("%s\n", testing::UnitTest::GetInstance()->current_test_info()->name());
    std::fflush(stdout);
  }

  void expect_rule(nccl_comm on, const std::vector<int> &ranks) {
    all_reduce(mine, a, on, one);
    finish(one);
    EXPECT_HOLDS(a, sum_of(ranks));
  }

  static inline nccl_comm comm;
  cudaStream_t one = new_stream(), two = new_stream(), three = new_stream();
  Buffer mine{input(rank)}, a, b, c, d;
};

TEST_F(OnGpu, NestedAndMixedGroup) {
  Values average = sum_of(everyone), gathered, most = input(0);
  for (float &value : average) value /= 4;
  const size_t part = kCount / 4;
  for (const int of : everyone) {
    const Values theirs = input(of);
    gathered.insert(gathered.end(), theirs.begin(), theirs.begin() + part);
    for (size_t i = 0; i < kCount; i++) most[i] = std::max(most[i], theirs[i]);
  }
  const Buffer maximum;
  ncclGroupStart();
  if (rank % 2) REQUIRE(pass_on(mine, d, comm, one));
  all_reduce(mine, a, comm, one);
  ncclGroupStart();
  REQUIRE(ncclAllReduce(mine.data, maximum.data, kCount, NCCL_TYPE_F32, NCCL_OP_MAX, comm, one));
  REQUIRE(ncclReduceScatter(mine.data, b.data, part, NCCL_TYPE_F32, NCCL_OP_AVG, comm, two));
  REQUIRE(ncclGroupEnd());
  REQUIRE(ncclAllGather(mine.data, c.data, part, NCCL_TYPE_F32, comm, three));
  if (rank % 2 == 0) REQUIRE(pass_on(mine, d, comm, one));
  REQUIRE(ncclGroupEnd());
  finish(two);  // any one of a group's streams waits for all of it
  EXPECT_HOLDS(a, sum_of(everyone));
  EXPECT_HOLDS(b, Values(average.begin() + rank * part, average.begin() + (rank + 1) * part));
  EXPECT_HOLDS(c, gathered);
  EXPECT_HOLDS(d, input((rank + 3) % 4));
  EXPECT_HOLDS(maximum, most);
  EXPECT_GT(a.wrong(sum_of({3, 2, 1, 0})), kCount / 20) << "the data cannot see the order";
}

TEST_F(OnGpu, OrderAcrossStreams) {
  for (unsigned round = 0; round < 2; round++) {
    mine.set(input(rank, round));
    cudaStream_t brief = new_stream();
    delay(brief);
    all_reduce(mine, a, comm, brief);
    REQUIRE(cudaStreamDestroy(brief));
    all_reduce(a, b, comm, one);
    REQUIRE(pass_on(b, c, comm, two));
    all_reduce(c, d, comm, nullptr);
    finish(nullptr);
    EXPECT_HOLDS(d, summed_again(summed_again(sum_of(everyone, round))));
  }
}

TEST_F(OnGpu, GraphsMixWithEagerCallsOnOtherStreams) {
  cudaEvent_t event = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  REQUIRE(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
  REQUIRE(cudaEventRecord(event, one) || cudaStreamWaitEvent(two, event));
  all_reduce(a, b, comm, one);
  REQUIRE(pass_on(b, c, comm, two));
  delay(one);
  all_reduce(c, c, comm, one);
  REQUIRE(cudaEventRecord(event, two) || cudaStreamWaitEvent(one, event));
  REQUIRE(cudaStreamEndCapture(one, &graph));
  REQUIRE(cudaGraphInstantiate(&executable, graph));
  for (unsigned round = 0; round < 3; round++) {
    mine.set(input(rank, round));
    delay(three);
    all_reduce(mine, a, comm, three);
    REQUIRE(cudaGraphLaunch(executable, round % 2 ? one : two));
    all_reduce(c, d, comm, three);
    finish(three);
    EXPECT_HOLDS(d, summed_again(summed_again(summed_again(sum_of(everyone, round)))));
  }
  REQUIRE(cudaDeviceSynchronize() || cudaGraphExecDestroy(executable) || cudaGraphDestroy(graph));
}

TEST_F(OnGpu, UnevenReducesOnTwoStreams) {
  const size_t starts[] = {0, 3, 3, 40000, kCount};
  ncclGroupStart();
  for (int root = 0; root < world; root++)
    REQUIRE(ncclReduce(static_cast<float *>(mine.data) + starts[root], a.data,
                       starts[root + 1] - starts[root], NCCL_TYPE_F32, NCCL_OP_SUM, root, comm,
                       (root + rank) % 2 ? one : two));
  REQUIRE(ncclGroupEnd());
  finish(one);
  const Values all = sum_of(everyone);
  EXPECT_HOLDS(a, Values(all.begin() + starts[rank], all.begin() + starts[rank + 1]));
}

// As in vLLM's all_gatherv, but with no input other than the root's. Then one in place.
TEST_F(OnGpu, UnevenBroadcastsOnTwoStreams) {
  const size_t starts[] = {0, 3, 3, 40000, kCount};
  Values expected;
  ncclGroupStart();
  for (int root = 0; root < world; root++) {
    const size_t count = starts[root + 1] - starts[root];
    const Values theirs = input(root);
    expected.insert(expected.end(), theirs.begin() + starts[root], theirs.begin() + starts[root + 1]);
    const float *in = static_cast<float *>(mine.data) + starts[root];
    REQUIRE(ncclBroadcast(rank == root ? in : nullptr, static_cast<float *>(a.data) + starts[root], count,
                          NCCL_TYPE_F32, root, comm, (root + rank) % 2 ? one : two));
  }
  REQUIRE(ncclGroupEnd());
  REQUIRE(ncclBcast(mine.data, kCount, NCCL_TYPE_F32, 3, comm, three));
  finish(three);
  EXPECT_HOLDS(a, expected);
  EXPECT_HOLDS(mine, input(3));
}

// The second undoes the first.
TEST_F(OnGpu, AllToAllAndBackInPlace) {
  const size_t part = kCount / 4;
  Values expected;
  for (const int of : everyone) {
    const Values theirs = input(of);
    expected.insert(expected.end(), theirs.begin() + rank * part, theirs.begin() + (rank + 1) * part);
  }
  REQUIRE(ncclAlltoAll(mine.data, a.data, part, NCCL_TYPE_F32, comm, one));
  finish(one);
  EXPECT_HOLDS(a, expected);
  REQUIRE(ncclAlltoAll(a.data, a.data, part * sizeof(float), NCCL_TYPE_U8, comm, two));
  finish(two);
  EXPECT_HOLDS(a, input(rank));
}

TEST_F(OnGpu, ACommunicatorOfOneBlock) {
  Config config;
  config.blocking = config.least_blocks = config.max_blocks = 1;
  nccl_comm narrow = nullptr;
  REQUIRE(ncclCommSplit(comm, 0, rank, &narrow, &config));
  expect_rule(narrow, everyone);
  REQUIRE(ncclCommDestroy(narrow));
}

extern "C" decltype(ncclAllReduce) pncclAllReduce;

TEST_F(OnGpu, AProfilersName) {
  REQUIRE(pncclAllReduce(mine.data, a.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, comm, one));
  finish(one);
  EXPECT_HOLDS(a, sum_of(everyone));
}

nccl_call_config default_config() {
  const size_t size =
      nccl_version() < 23200 ? offsetof(nccl_call_config, launched) : sizeof(nccl_call_config);
  return {size,       NCCL_CONFIG_MAGIC, static_cast<unsigned>(nccl_version()),
          nullptr,    NCCL_UNSET,        NCCL_UNSET,
          NCCL_UNSET, NCCL_UNSET,        nullptr,
          1,          NCCL_UNSET};
}

TEST_F(OnGpu, CallsWithAConfig) {
  nccl_call_config config = default_config();
  config.max_blocks = 1;
  const nccl_result result =
      ncclAllReduceConfig(mine.data, a.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, comm, one, &config);
  if (nccl_version() < 23100) {
    EXPECT_EQ(result, NCCL_INVALID_USAGE);
    GTEST_SKIP() << "this NCCL has no nccl*Config calls";
  }
  REQUIRE(result);
  REQUIRE(ncclReduceConfig(mine.data, b.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, 2, comm, one, nullptr));
  REQUIRE(ncclBroadcastConfig(b.data, c.data, kCount, NCCL_TYPE_F32, 2, comm, one, &config));
  finish(one);
  EXPECT_HOLDS(a, sum_of(everyone));
  EXPECT_HOLDS(c, sum_of(everyone));
}

// Rank 0 calls only once the others have their event, so that cannot be their kernel's end. Nor may it come
// before the work that is ahead of the kernel.
TEST_F(OnGpu, ALaunchCompletionEvent) {
  if (nccl_version() < 23200) GTEST_SKIP() << "this NCCL has no launchCompletionEvent";
  nccl_comm side = new_comm();
  nccl_call_config config = default_config();
  cudaEvent_t launched = nullptr, before = nullptr;
  REQUIRE(cudaEventCreateWithFlags(&launched, cudaEventDisableTiming) || cudaEventCreate(&before));
  config.launched = launched;
  const auto call = [&] {
    delay(one);
    REQUIRE(cudaEventRecord(before, one));
    REQUIRE(ncclAllReduceConfig(mine.data, a.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, comm, one, &config));
    REQUIRE(cudaStreamWaitEvent(two, launched));
    finish(two);
    EXPECT_EQ(cudaEventQuery(before), cudaSuccess);
  };
  if (rank != 0) call();
  all_reduce(mine, b, side, three);
  finish(three);
  if (rank == 0) call();
  finish(one);
  EXPECT_HOLDS(a, sum_of(everyone));
  REQUIRE(ncclCommDestroy(side));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
  REQUIRE(ncclAllReduceConfig(a.data, c.data, kCount, NCCL_TYPE_F32, NCCL_OP_SUM, comm, one, &config));
  REQUIRE(cudaStreamWaitEvent(two, launched));
  REQUIRE(cudaMemsetAsync(d.data, 0, sizeof(float), two));
  REQUIRE(cudaEventRecord(before, two) || cudaStreamWaitEvent(one, before));
  REQUIRE(cudaStreamEndCapture(one, &graph));
  REQUIRE(cudaGraphInstantiate(&executable, graph));
  REQUIRE(cudaGraphLaunch(executable, one));
  finish(one);
  EXPECT_HOLDS(c, summed_again(sum_of(everyone)));
  EXPECT_HOLDS(d, Values{0.0F});
  REQUIRE(cudaGraphExecDestroy(executable) || cudaGraphDestroy(graph));
}

TEST_F(OnGpu, TwoCommunicatorsInAGroupInEitherOrder) {
  nccl_comm reversed = nullptr;
  ncclGroupStart();
  REQUIRE(ncclCommSplit(comm, 0, -rank, &reversed, nullptr));
  REQUIRE(ncclGroupEnd());
  ncclGroupStart();
  for (const int turn : {0, 1})
    (rank + turn) % 2 ? all_reduce(mine, a, comm, one) : all_reduce(mine, b, reversed, one);
  REQUIRE(ncclGroupEnd());
  finish(one);
  EXPECT_HOLDS(a, sum_of(everyone));
  EXPECT_HOLDS(b, sum_of({3, 2, 1, 0}));
  REQUIRE(ncclCommDestroy(reversed));
}

TEST_F(OnGpu, SplitWithARankLeftOut) {
  nccl_comm child = nullptr;
  REQUIRE(ncclCommSplit(comm, rank == 2 ? NCCL_NO_COLOR : 5, -rank, &child, nullptr));
  EXPECT_EQ(child == nullptr, rank == 2);
  if (child) expect_rule(child, {3, 1, 0});
  REQUIRE(ncclCommDestroy(child));
}

TEST_F(OnGpu, NonBlocking) {
  Config config;
  nccl_comm parent = nullptr, child = nullptr;
  REQUIRE(arx_nccl_failed(ncclCommInitRankConfig(&parent, world, shared_id(), rank, &config)));
  REQUIRE(settled(parent));
  delay(one);
  all_reduce(mine, b, parent, one);
  REQUIRE(arx_nccl_failed(pass_on(b, c, parent, two)) || settled(parent));
  all_reduce(c, d, parent, three);
  finish(three);
  EXPECT_HOLDS(d, summed_again(sum_of(everyone)));
  REQUIRE(arx_nccl_failed(ncclCommSplit(parent, rank % 2, rank, &child, &config)) || settled(parent));
  REQUIRE(!child || settled(child));
  expect_rule(child, {rank % 2, rank % 2 + 2});
  for (nccl_comm each : {child, parent}) {
    REQUIRE(arx_nccl_failed(ncclCommFinalize(each)) || settled(each));
    REQUIRE(ncclCommDestroy(each));
  }
}

TEST_F(OnGpu, AbortReleasesEveryRankAndShrinkGoesOn) {
  nccl_comm doomed = new_comm(), survivors = nullptr;
  int lost = 1;
  expect_rule(doomed, everyone);
  if (rank != 0) all_reduce(mine, b, doomed, one);  // so it cannot finish
  all_reduce(mine, c, comm, two);
  finish(two);  // all ranks have come this far
  if (rank == lost) {
    std::thread([doomed] { REQUIRE(ncclCommAbort(doomed)); }).join();
    finish(one);
    return;
  }
  REQUIRE(times_out([doomed] { return settled(doomed) != NCCL_SUCCESS; }));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "arx: ", ncclGetLastError(doomed));
  EXPECT_EQ(cudaStreamQuery(one), rank ? cudaErrorNotReady : cudaSuccess) << "a failed call holds its stream";
  if (nccl_version() >= 22700) {
    REQUIRE(ncclCommShrink(doomed, &lost, 1, &survivors, nullptr, NCCL_SHRINK_ABORTS));
    expect_rule(survivors, {0, 2, 3});
  } else if (rank == 0) {
    std::puts("SKIP: this NCCL has no ncclCommShrink");
  }
  REQUIRE(ncclCommDestroy(survivors) || ncclCommAbort(doomed));
  finish(one);
  EXPECT_EQ(b.wrong(sum_of(everyone)), kCount);
}

TEST_F(OnGpu, TheFirstCommunicatorIsUnharmed) { expect_rule(comm, everyone); }

}  // namespace
