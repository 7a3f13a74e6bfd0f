// Results against the reference, in every bit.
#include <cmath>

#include "tests/collectives/harness.h"

namespace {

// Small chunks give a small message the many rounds of a large one.
const Settings kOneShot = {{"ARX_ONE_SHOT_KB", "1048576"}, {"ARX_CHUNK_KB", "1"}};
const Settings kTwoShot = {{"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "1"}};

// Takes the types, operations, placements and misaligned ranks in turn, or every type where time allows.
void sweep(const Group &group, Kind kind, const std::vector<size_t> &counts) {
  static size_t turn;
  for (const size_t count : counts) {
    for (int repeat = 0; repeat < (thorough() && count < 1000000 ? 6 : 1); repeat++, turn++) {
      const int misaligned = turn % 5 < 2 ? static_cast<int>(turn % group.info.world) : -1;
      const arx_op op = turn % 7 < 2 ? ARX_AVG : ARX_SUM;
      Call(group, {kind, count, kDtypes[turn % 3], op, turn % 2 == 1, misaligned}, turn).run();
    }
  }
  EXPECT_OK(arx_comm_status(group.comm));
}

TEST(Exact, EveryCollective) {
  const Group group;
  for (const Kind kind : kKinds) {
    sweep(group, kind, {0, 1, 7, 24, 4096, 20011});
    if (thorough()) sweep(group, kind, {8, 8191, 32768, 131080, 1048576, 3000017});
  }
  if (thorough()) sweep(group, Kind::kAllReduce, {20000003});
}

TEST(Exact, ManyRoundsInOneShot) {
  const Group group(kOneShot);
  for (const Kind kind : kKinds) sweep(group, kind, {1025, 40001});
}

TEST(Exact, ManyRoundsInTwoShots) {
  const Group group(kTwoShot);
  const auto world = static_cast<size_t>(job::size());
  sweep(group, Kind::kAllReduce, {1, 9, 8 * world + 1, 512 * world, 18001 * world + 3});
}

// Where the links are measured, a broadcast this small goes directly. With these settings they are not.
TEST(Exact, ManyRoundsAlongAChainFromEveryRoot) {
  job::Members members = job::everyone();
  std::swap(members[0], members[1]);  // so that the ranks' order is not the cables'
  Group group(kUnmeasured, members);
  group.max_blocks = job::box() % 3;
  for (int root = 0; root < job::size(); root++)
    Call(group, {Kind::kBroadcast, 20001, ARX_BF16, ARX_SUM, root % 2 == 1, 1}, root).run();
}

TEST(Exact, TheDataSeesTheOrder) {
  if (job::size() < 3) GTEST_SKIP() << "two ranks give the same sum in either order";
  const Group group;
  for (const arx_dtype dtype : kDtypes) {
    data::Columns columns = data::columns(dtype, job::size());
    const Buffer buffer(columns.ranks[job::box()]);
    const size_t count = columns.ranks[0].size() / reference::element_bytes(dtype);
    EXPECT_OK(
        arx_all_reduce(group.comm, buffer.get(), buffer.get(), count, dtype, ARX_SUM, backend::stream()));
    expect_bytes(buffer.read(), columns.results[ARX_SUM], "the sum");
    std::swap(columns.ranks[job::size() - 1], columns.ranks[job::size() - 2]);
    EXPECT_FALSE(buffer.read() == reference::sum(columns.ranks, dtype, ARX_SUM));
  }
}

TEST(Exact, OneMisalignedRankTakesTheSamePath) {
  if (job::size() != 4) GTEST_SKIP() << "its values are for four ranks";
  const float values[2][4] = {{256, 1, 1, 0}, {0x1p24F, 1, 1, -0x1p24F}};
  Bytes mine;
  Bytes sums;
  for (const auto &element : values) reference::append(mine, ARX_BF16, element[job::box()]);
  for (const float sum : {258.0F, 0.0F}) reference::append(sums, ARX_BF16, sum);
  const Group group;
  for (const size_t bytes : {8 << 10, thorough() ? 3 << 20 : 300 << 10}) {
    const Buffer in(data::repeat(mine, 0, bytes), job::box() == 0 ? 2 : 0);
    const Buffer out(bytes);
    const std::function<void()> eager = [&] {
      EXPECT_OK(
          arx_all_reduce(group.comm, in.get(), out.get(), bytes / 2, ARX_BF16, ARX_SUM, backend::stream()));
    };
    for (const auto &work : {eager, backend::capture(eager)}) {
      out.write(Bytes(bytes, 1));
      work();
      expect_bytes(out.read(), data::repeat(sums, 0, bytes), "258 and 0");
    }
  }
}

TEST(Exact, PrefetchChangesNothing) {
  const Group group;
  const Buffer weights(3 << 20);
  const char *start = weights.get();
  for (const size_t count : {4096, 100000}) {
    const Call call(group, {Kind::kAllReduce, count});
    EXPECT_OK(call.try_queue({{start + 3, 1000}, {start, 5}, {nullptr, 0}, {start, 3 << 20}, {start, 16}}));
    call.check();
  }
}

void check_moe(const Group &group, data::MoeShape shape, size_t shift) {
  const int rank = group.info.rank;
  std::vector<Bytes> rows;
  rows.reserve(group.info.world);
  for (int peer = 0; peer < group.info.world; peer++) {
    rows.push_back(reference::moe_finalize(data::Moe(shape, peer).on_host()));
  }
  const std::string what = "finalize of " + std::to_string(shape.tokens) + " x " +
                           std::to_string(shape.hidden) + (shape.fp8 ? " in FP8" : "") + ", shifted by " +
                           std::to_string(shift);
  const size_t shard = rows[0].size() / rows.size();
  const DeviceMoe device(data::Moe(shape, rank), shift);
  const Buffer alone(rows[0].size(), shift);
  const Buffer reduced(shard, shift);
  backend::capture([&] {
    EXPECT_OK(arx_moe_finalize(group.comm, &device.moe, alone.get(), backend::stream()));
    EXPECT_OK(arx_moe_finalize_reduce_scatter(group.comm, &device.moe, reduced.get(), backend::stream()));
  })();
  expect_bytes(alone.read(), rows[rank], what);
  for (Bytes &part : rows) part = data::repeat(part, rank * shard, shard);
  expect_bytes(reduced.read(), reference::sum(rows, ARX_BF16, ARX_SUM), "reduce-scatter of the " + what);
}

TEST(Fused, MoeFinalize) {
  const auto world = static_cast<size_t>(job::size());
  const size_t shift = job::box() == 1 ? 2 : 0;
  const Group group;
  const Group small_chunks(kOneShot);
  for (const bool fp8 : {false, true}) {
    check_moe(group, {world + 1, 2 * world, 256, 8, fp8}, 0);
    check_moe(group, {0, world, 128, 2, fp8}, 0);
    check_moe(group, {world, world, 128, 16, fp8}, shift);
    check_moe(small_chunks, {9 * world - 2, 9 * world, fp8 ? 384U : 328U, 3, fp8}, shift);
    if (thorough()) check_moe(group, {40 / world * world - 1, 40 / world * world, 4608, 11, fp8}, 0);
  }
}

// Returns the first row of `out`, which has the same inputs whatever `rows` is.
Bytes check_norm(const Group &group, arx_dtype dtype, size_t rows, size_t hidden, bool in_place) {
  const size_t element = reference::element_bytes(dtype);
  const size_t bytes = rows * hidden * element;
  std::vector<Bytes> patterns;
  patterns.reserve(group.info.world);
  for (int rank = 0; rank < group.info.world; rank++)
    patterns.push_back(data::Random(rank).array(dtype, 1009));
  const Bytes residual = data::repeat(data::Random(100).array(dtype, 1013), 0, bytes);
  const Bytes weight = data::Random(101).array(dtype, hidden);
  const Bytes reduced = data::repeat(reference::sum(patterns, dtype, ARX_SUM), 0, bytes);
  const reference::Normalised expected = reference::rms_norm(reduced, residual, weight, dtype, 1e-5F);

  const size_t shift = in_place && group.info.rank == 1 ? element : 0;
  const Buffer in(data::repeat(patterns[group.info.rank], 0, bytes), shift);
  const Buffer residual_in(residual, shift);
  const Buffer weights(weight, shift);
  const Buffer out = in_place ? in : Buffer(bytes);
  const Buffer residual_out = in_place ? residual_in : Buffer(bytes);
  const arx_norm norm{in.get(), residual_in.get(), weights.get(), out.get(), residual_out.get(), rows, hidden,
                      1e-5F};
  backend::capture(
      [&] { EXPECT_OK(arx_all_reduce_rms_norm(group.comm, &norm, dtype, backend::stream())); })();
  const std::string what =
      "norm of " + std::to_string(rows) + " x " + std::to_string(hidden) + ", dtype " + std::to_string(dtype);
  expect_bytes(residual_out.read(), expected.residual, "residual of the " + what);
  expect_bytes(out.read(), expected.out, what);
  return data::repeat(out.read(), 0, hidden * element);
}

TEST(Fused, NormIsTheSameAtEveryBatchSize) {
  const Group group(Settings{{"ARX_ONE_SHOT_KB", "32"}});
  for (const arx_dtype dtype : kDtypes) {
    for (const size_t hidden : {77, 1000, 4096, 9000}) {
      if (!thorough() && hidden > 4096 / (dtype + 1U)) continue;
      const Bytes alone = check_norm(group, dtype, 1, hidden, false);
      for (const size_t rows : {3, 19, 70}) {
        if (!thorough() && rows != (hidden == 4096 ? 70 : 19)) continue;
        expect_bytes(check_norm(group, dtype, rows, hidden, (rows + dtype) % 2 == 0), alone, "the first row");
      }
    }
  }
}

// Decoding's sizes: after one exchange, and after two.
TEST(Fused, NormOfFewRounds) {
  for (const char *one_shot_kb : {"64", "0"}) {
    const Group group(Settings{{"ARX_ONE_SHOT_KB", one_shot_kb}});
    for (const arx_dtype dtype : kDtypes) {
      check_norm(group, dtype, 5, 776, dtype == ARX_FP16);
      check_norm(group, dtype, 2, dtype == ARX_FP32 ? 2048 : 4096, dtype == ARX_BF16);
    }
    for (const size_t rows : {8, 15}) {
      if (thorough() || rows == 8) check_norm(group, ARX_BF16, rows, 4096, rows == 8);
    }
  }
}

}  // namespace
