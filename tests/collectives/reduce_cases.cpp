// Sums to single ranks, as the interposer asks for them.
#include "fused_kernels/api/framework.h"
#include "tests/collectives/harness.h"

namespace {

using Parts = std::vector<std::pair<int, size_t>>;  // roots and counts

// Every other part is summed in place, and every third is misaligned.
class Reduces {
 public:
  Reduces(const Group &group, const Parts &parts, arx_dtype dtype = ARX_BF16, arx_op op = ARX_SUM)
      : group_(group), dtype_(dtype), op_(op) {
    const data::Columns &columns = data::columns(dtype, group.info.world);
    const size_t element = reference::element_bytes(dtype);
    for (const auto &[root, count] : parts) {
      const size_t index = list_.size(), start = 148 * index, bytes = count * element;
      const Bytes input = data::repeat(columns.ranks[group.info.rank], start, bytes);
      const bool mine = root == group.info.rank, in_place = index % 2;
      const Buffer in(input, index % 3 ? 0 : element), out = in_place ? in : Buffer(bytes);
      list_.push_back({in.get(), mine || index % 4 < 2 ? out.get() : nullptr, count, root});
      wanted_.emplace_back(out, mine ? data::repeat(columns.results[op], start, bytes) : out.read());
      if (!in_place) wanted_.emplace_back(in, input);
    }
  }

  arx_status try_queue() const {
    return arx_reduce_each(group_.comm, list_.data(), list_.size(), dtype_, op_, backend::stream());
  }

  void check() const {
    for (const auto &[buffer, bytes] : wanted_) expect_bytes(buffer.read(), bytes, "a reduce's buffer");
  }

  void run() const {
    EXPECT_OK(try_queue());
    check();
  }

 private:
  const Group &group_;
  arx_dtype dtype_;
  arx_op op_;
  std::vector<arx_reduction> list_;
  std::vector<std::pair<Buffer, Bytes>> wanted_;
};

Parts one_each(const std::function<size_t(int)> &count_of) {
  Parts parts;
  for (int root = 0; root < job::size(); root++) parts.emplace_back(root, count_of(root));
  return parts;
}

TEST(Exact, UnevenReduces) {
  const int last = job::size() - 1;
  const size_t large = thorough() ? 3000017 : 70001;
  size_t turn = 0;
  // With the last settings nothing is measured, so a large sum is sure to be spread, and not coded.
  for (const Settings &settings :
       {Settings{}, Settings{{"ARX_CHUNK_KB", "1"}},
        Settings{{"ARX_CHUNK_KB", "16"}, {"ARX_ONE_SHOT_KB", "16"}, {"ARX_CODING", "off"}}}) {
    const Group group(settings);
    for (const Parts &parts :
         {Parts{{last, 1}}, Parts{{0, large}}, one_each([](int root) { return 9000 + 1001 * root; }),
          one_each([](int root) { return root % 2 * 4099; }),
          one_each([&](int root) { return root == 1 ? large : 7 * root; }),
          Parts{{last, 5}, {0, 600}, {last, 0}, {last, 1300}, {0, 8}, {last, 24}}}) {
      Reduces(group, parts, kDtypes[turn % 3], turn % 5 ? ARX_SUM : ARX_AVG).run();
      Call(group, {kKinds[turn++ % 3], 1000}).run();
    }
    turn++;
  }
}

TEST(Exact, FewerBlocksOnSomeRanks) {
  Group group(Settings{{"ARX_CHUNK_KB", "1"}, {"ARX_ONE_SHOT_KB", "0"}});
  group.max_blocks = (job::box() + 1) % 3;
  for (const Kind kind : kKinds) Call(group, {kind, 40001}).run();
  Reduces(group, one_each([](int root) { return 20000 + root; })).run();
}

TEST(Order, GraphsOfReduces) {
  const Group group;
  const Reduces reduces(group, {{0, 30000}});
  const std::function<void()> replay = backend::capture([&] { EXPECT_OK(reduces.try_queue()); });
  for (int turn = 0; turn < 3; turn++) {
    replay();
    Reduces(group, one_each([](int root) { return 50 + root; })).run();
    reduces.check();
  }
}

TEST(Failure, BadReducesStartNothing) {
  const Group group;
  const Buffer buffer(4096);
  char *at = buffer.get();
  const int me = job::box();
  const auto refused = [&](std::vector<arx_reduction> list, const char *words) {
    expect_error(arx_reduce_each(group.comm, list.data(), list.size(), ARX_BF16, ARX_SUM, nullptr),
                 ARX_ERROR_ARGUMENT, {words});
  };
  refused({{at, at, 8, 0}, {at + 64, at + 64, 8, job::size()}}, "root is");
  refused({{at, nullptr, 8, me}}, "out is NULL");
  refused({{at, at + 2, 8, me}}, "overlap");
  refused({{at, at, 8, me}, {at, at, 8, (me + 1) % job::size()}}, "the input of another");
  Reduces(group, {{0, 8}}).run();
}

// Their blocks are equally long, with their padding.
TEST(Failure, ReducesThatDifferInTheirShapesAreNamed) {
  const Group group;
  const Reduces reduces(group, job::box() ? Parts{{0, 3}, {1, 5}} : Parts{{0, 5}, {1, 3}});
  reduces.try_queue();
  backend::wait();
  expect_error(await_failure(group), ARX_ERROR_USAGE,
               {"a reduce (bf16 sum) of 16 bytes", "other roots or shapes"});
}

}  // namespace
