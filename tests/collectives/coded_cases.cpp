// Coded blocks between ranks. The other cases run with ARX_CODING=always too, on data that hardly codes.
#include "fused_kernels/api/framework.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

uint64_t sent_bytes() { return lane_bytes(&arx_lane_report::sent_bytes).value_or(0); }

// Each collective on one array from each rank. Returns the bytes that this box has sent for them.
uint64_t check_all(const Settings &settings, arx_dtype dtype, const std::vector<Bytes> &ranks) {
  Group group(settings);
  const size_t bytes = ranks[0].size(), shard = bytes / ranks.size();
  const size_t element = reference::element_bytes(dtype);
  arx_comm_set_call_options(group.comm, {0, nullptr, static_cast<arx_content>(dtype)});
  const Bytes sum = reference::sum(ranks, dtype, ARX_SUM);
  Bytes all;
  for (const Bytes &rank : ranks) all.insert(all.end(), rank.data(), rank.data() + shard);
  const Buffer in(ranks[job::box()]), reduced(bytes), scattered(shard), gathered(bytes), spread(shard);
  const uint64_t before = sent_bytes();
  job::barrier();
  backend::capture([&] {
    arx_stream stream = backend::stream();
    EXPECT_OK(arx_all_reduce(group.comm, in.get(), reduced.get(), bytes / element, dtype, ARX_SUM, stream));
    EXPECT_OK(
        arx_reduce_scatter(group.comm, in.get(), scattered.get(), shard / element, dtype, ARX_SUM, stream));
    EXPECT_OK(arx_all_gather(group.comm, in.get(), gathered.get(), shard, stream));
    EXPECT_OK(arx_broadcast(group.comm, in.get(), spread.get(), shard, 0, stream));
  })();
  expect_bytes(reduced.read(), sum, "the all-reduce");
  expect_bytes(scattered.read(), data::repeat(sum, job::box() * shard, shard), "the reduce-scatter");
  expect_bytes(gathered.read(), all, "the all-gather");
  expect_bytes(spread.read(), data::repeat(ranks[0], 0, shard), "the broadcast");
  job::barrier();
  const uint64_t sent = sent_bytes() - before;
  job::barrier();
  return sent;
}

template <typename Make>
std::vector<Bytes> for_each_rank(Make make) {
  std::vector<Bytes> ranks(job::size());
  for (int rank = 0; rank < job::size(); rank++) ranks[rank] = make(data::Random(rank));
  return ranks;
}

double share_sent(arx_dtype dtype, const std::vector<Bytes> &ranks) {
  const auto sent = [&](const char *coding) {
    // With both thresholds given, nothing measures the links meanwhile.
    return static_cast<double>(
        check_all({{"ARX_CODING", coding}, {"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "32"}}, dtype, ranks));
  };
  const double coded = sent("always");
  return coded / sent("off");
}

// A warp locates its tiles 32 at a time, and these chunks give it more than that from its peers.
TEST(Coded, LongChunksFromEveryPeer) {
  const Group group({{"ARX_CODING", "always"}, {"ARX_CHUNK_KB", "64"}, {"ARX_ONE_SHOT_KB", "0"}});
  Call(group, {Kind::kAllReduce, 120011}).run();
}

TEST(Coded, FewerBytesGiveTheSameBits) {
  const size_t count = job::size() * size_t{64 << 10};
  EXPECT_LT(share_sent(ARX_BF16, for_each_rank([&](data::Random random) { return random.normal(count); })),
            0.72);
  EXPECT_LT(share_sent(ARX_BF16, for_each_rank([&](data::Random random) { return random.noise(2 * count); })),
            1.01);
  for (const arx_dtype dtype : {ARX_FP16, ARX_FP32}) {
    const auto normal = [&](data::Random random) { return random.normal(count / 4, dtype); };
    EXPECT_LT(share_sent(dtype, for_each_rank(normal)), dtype == ARX_FP16 ? 0.91 : 0.87);
  }
}

TEST(Coded, EveryKindOfValue) {
  for (const arx_dtype dtype : kDtypes) {
    const auto ranks =
        for_each_rank([&](data::Random random) { return random.motley(job::size() * size_t{10007}, dtype); });
    for (const char *one_shot_kb : {"0", "1048576"})
      check_all({{"ARX_CODING", "always"}, {"ARX_ONE_SHOT_KB", one_shot_kb}}, dtype, ranks);
    check_all({{"ARX_CODING", "auto"}}, dtype, ranks);
  }
}

TEST(Coded, AnAllGatherOfAnotherTypeGoesRaw) {
  const Group group(Settings{{"ARX_CODING", "always"}, {"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "32"}});
  constexpr size_t kBytes = 32 << 10;
  const Buffer zeros(Bytes(kBytes, 0)), gathered(job::size() * kBytes);
  for (const bool raw : {false, true}) {
    arx_comm_set_call_options(group.comm, {0, nullptr, raw ? ARX_HOLDS_OTHER : ARX_HOLDS_BF16});
    const uint64_t before = sent_bytes();
    job::barrier();
    EXPECT_OK(arx_all_gather(group.comm, zeros.get(), gathered.get(), kBytes, backend::stream()));
    backend::wait();
    job::barrier();
    EXPECT_EQ(sent_bytes() - before >= (job::size() - 1) * kBytes, raw);
    job::barrier();
  }
}

TEST(Coded, AllRanksMustAgree) {
  arx_comm *comm = nullptr;
  expect_error(Group::try_create({{"ARX_CODING", job::box() ? "auto" : "off"}}, job::everyone(), &comm),
               ARX_ERROR_USAGE, {"ARX_CODING differs"});
}

}  // namespace
