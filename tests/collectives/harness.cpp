#include "tests/collectives/harness.h"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstring>

#include "base/clock.h"
#include "base/log.h"
#include "fused_kernels/api/framework.h"

namespace {

bool is_thorough;
uint64_t digest;
std::atomic<const char *> awaited_words;
std::atomic<bool> heard_words;

template <typename T>
Bytes bytes_of(const std::vector<T> &values) {
  const auto *start = reinterpret_cast<const uint8_t *>(values.data());
  return Bytes(start, start + values.size() * sizeof(T));
}

// Rank 0 reports every case, and every rank its failures, in whole lines.
class RankPrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult &result) override {
    if (result.passed() || (result.skipped() && job::box() != 0) || printed_++ >= 4) return;
    std::printf("rank %d: %s:%d: %.1200s\n", job::box(), result.file_name() ? result.file_name() : "",
                result.line_number(), result.message());
  }

  void OnTestEnd(const testing::TestInfo &test) override {
    const testing::TestResult &result = *test.result();
    const char *passed = result.Skipped() ? "skipped" : "ok";
    printed_ = 0;
    if (job::box() != 0 && !result.Failed()) return;
    std::printf("rank %d: %s.%s %s (%" PRId64 " ms)\n", job::box(), test.test_suite_name(), test.name(),
                result.Failed() ? "FAILED" : passed, static_cast<int64_t>(result.elapsed_time()));
  }

  int printed_ = 0;
};

}  // namespace

bool thorough() { return is_thorough; }

void expect_error(arx_status status, arx_status expected, const std::vector<std::string> &words) {
  const std::string text = arx_last_error();
  EXPECT_EQ(status, expected) << text;
  for (const std::string &word : words)
    EXPECT_NE(text.find(word), text.npos) << word << " is not in: " << text;
}

void await(const std::function<bool()> &condition) {
  while (!condition()) arx_sleep(5 * ARX_MS);
}

std::optional<uint64_t> lane_bytes(uint64_t arx_lane_report::*counter) {
  std::vector<arx_lane_report> lanes(128);
  lanes.resize(arx_fabric_lanes(lanes.data(), lanes.size()));
  if (lanes.empty()) return std::nullopt;
  uint64_t bytes = 0;
  for (const arx_lane_report &lane : lanes) bytes += lane.*counter;
  return bytes;
}

Log::Log(const char *words) {
  awaited_words = words;
  heard_words = false;
  arx_log_set_sink([](arx_log_level /*level*/, const char *line) {
    if (std::strstr(line, awaited_words)) heard_words = true;
    return false;
  });
}

Log::~Log() { arx_log_set_sink(nullptr); }
bool Log::heard() { return heard_words; }

Buffer::Buffer(const Bytes &contents, size_t shift)
    : memory_(backend::allocate(contents.size() + shift + 2 * kGuardBytes), backend::release),
      start_(kGuardBytes + shift),
      bytes_(contents.size()) {
  Bytes guarded(start_ + bytes_ + kGuardBytes, kGuard);
  std::copy(contents.begin(), contents.end(), guarded.data() + start_);
  backend::copy(memory_.get(), guarded.data(), guarded.size());
}

void Buffer::write(const Bytes &contents) const {
  if (!contents.empty()) backend::copy(get(), contents.data(), contents.size());
}

Bytes Buffer::read() const {
  Bytes guarded(start_ + bytes_ + kGuardBytes);
  backend::copy(guarded.data(), memory_.get(), guarded.size());
  uint8_t *start = guarded.data() + start_;
  EXPECT_EQ(Bytes(guarded.data(), start), Bytes(start_, kGuard)) << "written before the buffer";
  EXPECT_EQ(Bytes(start + bytes_, start + bytes_ + kGuardBytes), Bytes(kGuardBytes, kGuard))
      << "written past it";
  return Bytes(start, start + bytes_);
}

void expect_bytes(const Bytes &actual, const Bytes &expected, const std::string &what) {
  digest = digest * 31 +
           std::hash<std::string_view>()({reinterpret_cast<const char *>(actual.data()), actual.size()});
  if (actual == expected) return;
  ASSERT_EQ(actual.size(), expected.size()) << what;
  size_t wrong = 0;
  for (size_t i = 0; i < actual.size(); i++) wrong += actual[i] != expected[i];
  const size_t at = std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin();
  const auto around = [&](const Bytes &bytes) {
    std::ostringstream text;
    for (size_t i = at / 4 * 4; i < std::min(at / 4 * 4 + 8, bytes.size()); i++)
      text << ' ' << std::hex << +bytes[i];
    return text.str();
  };
  ADD_FAILURE() << what << ": " << wrong << " of " << actual.size() << " bytes are wrong, the first at " << at
                << ":" << around(actual) << " for" << around(expected);
}

arx_status Group::try_create(Settings settings, job::Members members, arx_comm **comm) {
  settings.try_emplace("ARX_HOLD_S", "0");
  Settings before;
  for (const auto &[name, value] : settings) {
    const char *old = std::getenv(name.c_str());
    before[name] = old ? old : "";
    setenv(name.c_str(), value.c_str(), 1);
  }
  const auto rank = static_cast<int>(std::find(members.begin(), members.end(), job::box()) - members.begin());
  const arx_status status =
      arx_comm_create(rank, static_cast<int>(members.size()), job::all_gather, &members, comm);
  for (const auto &[name, value] : before) setenv(name.c_str(), value.c_str(), 1);
  return status;
}

Group::Group(const Settings &settings, job::Members members) {
  if (try_create(settings, std::move(members), &comm) || arx_comm_get_info(comm, &info)) {
    throw std::runtime_error(arx_last_error());
  }
}

void Group::destroy() {
  EXPECT_OK(arx_comm_destroy(comm));
  comm = nullptr;
}

arx_status await_failure(const Group &group) {
  await([&] { return arx_comm_status(group.comm) != ARX_OK; });
  return arx_comm_status(group.comm);
}

Call::Call(const Group &group, Shape shape, size_t seed)
    : group_(group),
      shape_(shape),
      root_(static_cast<int>(seed % group.info.world)),
      in_(shape.in_place ? std::max(in_bytes(), out_bytes()) : in_bytes(), shift()),
      out_(shape.in_place ? in_ : Buffer(out_bytes(), 3 * shift())) {
  refill(seed);
}

size_t Call::element() const { return sums() ? reference::element_bytes(shape_.dtype) : 1; }

size_t Call::shift() const { return group_.info.rank == shape_.misaligned_rank ? element() : 0; }

size_t Call::in_bytes() const {
  const bool has_shards = shape_.kind == Kind::kReduceScatter || shape_.kind == Kind::kAllToAll;
  return shape_.count * element() * (has_shards ? group_.info.world : 1);
}

size_t Call::out_bytes() const {
  const bool has_shards = shape_.kind == Kind::kAllGather || shape_.kind == Kind::kAllToAll;
  return shape_.count * element() * (has_shards ? group_.info.world : 1);
}

size_t Call::in_offset() const {
  return shape_.in_place && shape_.kind == Kind::kAllGather ? group_.info.rank * in_bytes() : 0;
}

size_t Call::out_offset() const {
  return shape_.in_place && shape_.kind == Kind::kReduceScatter ? group_.info.rank * out_bytes() : 0;
}

void Call::refill(size_t seed) {
  const data::Columns &columns = data::columns(shape_.dtype, group_.info.world);
  const size_t start = (seed * 37 + shape_.count) * 4;
  input_ = data::repeat(columns.ranks[group_.info.rank], start, in_bytes());
  if (!input_.empty()) backend::copy(in_.get() + in_offset(), input_.data(), input_.size());
  if (shape_.kind == Kind::kBroadcast) {
    expected_ = data::repeat(columns.ranks[root_], start, shape_.count);
  } else if (!sums()) {
    const size_t skipped = shape_.kind == Kind::kAllToAll ? group_.info.rank * shape_.count : 0;
    expected_.clear();
    for (const Bytes &rank : columns.ranks) {
      const Bytes part = data::repeat(rank, start + skipped, shape_.count);
      expected_.insert(expected_.end(), part.begin(), part.end());
    }
  } else {
    const size_t skipped = shape_.kind == Kind::kReduceScatter ? group_.info.rank * out_bytes() : 0;
    expected_ = data::repeat(columns.results[shape_.op], start + skipped, out_bytes());
  }
}

arx_status Call::try_queue(const std::vector<arx_range> &prefetch) const {
  const char *in = in_.get() + in_offset();
  char *out = out_.get() + out_offset();
  arx_comm *comm = group_.comm;
  arx_comm_set_call_options(comm, {group_.max_blocks, nullptr, static_cast<arx_content>(shape_.dtype)});
  if (shape_.kind == Kind::kAllGather) return arx_all_gather(comm, in, out, shape_.count, backend::stream());
  if (shape_.kind == Kind::kAllToAll) return arx_all_to_all(comm, in, out, shape_.count, backend::stream());
  if (shape_.kind == Kind::kBroadcast)
    return arx_broadcast(comm, root_ == group_.info.rank ? in : nullptr, out, shape_.count, root_,
                         backend::stream());
  if (!prefetch.empty()) {
    return arx_all_reduce_prefetch(comm, in, out, shape_.count, shape_.dtype, shape_.op, prefetch.data(),
                                   prefetch.size(), backend::stream());
  }
  const auto reduce = shape_.kind == Kind::kAllReduce ? arx_all_reduce : arx_reduce_scatter;
  return reduce(comm, in, out, shape_.count, shape_.dtype, shape_.op, backend::stream());
}

Bytes Call::result() const {
  const Bytes all = out_.read();
  return Bytes(all.data() + out_offset(), all.data() + out_offset() + out_bytes());
}

void Call::check() const {
  const char *const kinds[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast", "all-to-all"};
  std::ostringstream what;
  what << kinds[static_cast<int>(shape_.kind)] << " of " << shape_.count << ", dtype " << shape_.dtype
       << ", op " << shape_.op << (shape_.in_place ? ", in place" : "") << ", misaligned on "
       << shape_.misaligned_rank << ", one shot up to " << group_.info.one_shot_bytes;
  expect_bytes(result(), expected_, what.str());
  if (!shape_.in_place) expect_bytes(in_.read(), input_, "the input of " + what.str());
}

void Call::run() const {
  queue();
  check();
}

void Call::check_nan_filled() const {
  const Bytes actual = result();
  size_t others = 0;
  for (size_t i = 0; i < actual.size(); i++) others += actual[i] != 0xff && actual[i] != expected_[i];
  EXPECT_EQ(others, 0U) << "bytes are neither right nor poisoned";
  EXPECT_EQ(actual.back(), 0xff);
}

DeviceMoe::DeviceMoe(const data::Moe &host, size_t shift)
    : moe(host.on_host()),
      experts_(host.experts, host.shape.fp8 ? shift / 2 : shift),
      shared_(host.shared, shift),
      scales_(bytes_of(host.scales)),
      weights_(bytes_of(host.weights)),
      pos_(bytes_of(host.pos)) {
  moe.experts = experts_.get();
  moe.shared = shared_.get();
  moe.scales = host.shape.fp8 ? reinterpret_cast<const float *>(scales_.get()) : nullptr;
  moe.weights = reinterpret_cast<const float *>(weights_.get());
  moe.pos = reinterpret_cast<const int32_t *>(pos_.get());
}

int main(int argc, char **argv) try {
  constexpr int kSkipped = 77;
  std::setvbuf(stdout, nullptr, _IOLBF, 1 << 16);
  GTEST_FLAG_SET(filter, "-Fault.*");
  testing::InitGoogleTest(&argc, argv);
  is_thorough = argc == 2 && std::strcmp(argv[1], "--thorough") == 0;
  if (argc > 1 && !is_thorough) throw std::runtime_error("the options are --thorough and GoogleTest's");
  if (const std::string reason = backend::start(); !reason.empty()) {
    std::printf("skipped: %s\n", reason.c_str());
    return kSkipped;
  }
  job::join();
  testing::UnitTest &cases = *testing::UnitTest::GetInstance();
  delete cases.listeners().Release(cases.listeners().default_result_printer());
  cases.listeners().Append(new RankPrinter);
  const int failed = RUN_ALL_TESTS();
  if (cases.test_to_run_count() == 0) throw std::runtime_error("the filter matches no case");
  if (job::box() == 0) std::printf("digest %016" PRIx64 "\n", digest);
  return failed;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
