// What the multi-rank cases share. They use EXPECT, never ASSERT, so that the ranks stay in step.
#ifndef ARX_TESTS_COLLECTIVES_HARNESS_H
#define ARX_TESTS_COLLECTIVES_HARNESS_H

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <optional>

#include "tests/collectives/backend.h"
#include "tests/collectives/data.h"
#include "tests/collectives/job.h"
#include "transport/fabric.h"

#define EXPECT_OK(call) EXPECT_EQ(call, ARX_OK) << arx_last_error()

using reference::Bytes;

constexpr arx_dtype kDtypes[] = {ARX_BF16, ARX_FP16, ARX_FP32};

// Whether --thorough asked for sizes of many megabytes and for long runs.
bool thorough();

// Checks the status, and that arx_last_error holds every one of the words.
void expect_error(arx_status status, arx_status expected, const std::vector<std::string> &words);

// The run's own time limit ends a wait for what never happens.
void await(const std::function<bool()> &condition);

// The sum of a byte counter over the lanes that are up, or nothing if none is.
std::optional<uint64_t> lane_bytes(uint64_t arx_lane_report::*counter);

// Listens for `words` in the library's log, for as long as it lives.
class Log {
 public:
  explicit Log(const char *words);
  ~Log();
  static bool heard();
};

// Device memory that starts `shift` bytes past an aligned address, with guard bytes on both sides.
class Buffer {
 public:
  explicit Buffer(const Bytes &contents, size_t shift = 0);
  explicit Buffer(size_t bytes, size_t shift = 0) : Buffer(Bytes(bytes, kGuard), shift) {}

  char *get() const { return memory_.get() + start_; }
  void write(const Bytes &contents) const;
  Bytes read() const;  // and checks the guards

 private:
  static constexpr uint8_t kGuard = 0xa5;
  static constexpr size_t kGuardBytes = 32;
  std::shared_ptr<char> memory_;
  size_t start_, bytes_;
};

// Compares, and adds `actual` to the digest that the program prints.
void expect_bytes(const Bytes &actual, const Bytes &expected, const std::string &what);

using Settings = std::map<std::string, std::string>;

// Nothing measures the links under these, so a call of 32 KiB a shard has all twelve blocks, with helpers.
inline const Settings kUnmeasured = {{"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "1"}, {"ARX_CODING", "off"}};

// A communicator, made with `settings` in the environment. Unless they name ARX_HOLD_S, a failed call does
// not hold its stream, so that a case can look at what it has left.
class Group {
 public:
  explicit Group(const Settings &settings = {}, job::Members members = job::everyone());
  ~Group() { destroy(); }
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;

  static arx_status try_create(Settings settings, job::Members members, arx_comm **comm);
  void destroy();

  arx_comm *comm = nullptr;
  arx_comm_info info{};
  unsigned max_blocks = 0;  // for every Call
};

// The status, once it is an error.
arx_status await_failure(const Group &group);

enum class Kind { kAllReduce, kReduceScatter, kAllGather, kBroadcast, kAllToAll };

constexpr Kind kKinds[] = {Kind::kAllReduce, Kind::kReduceScatter, Kind::kAllGather, Kind::kBroadcast,
                           Kind::kAllToAll};

struct Shape {
  Kind kind;
  size_t count;                // as the call takes it: bytes for a call that only copies
  arx_dtype dtype = ARX_BF16;  // for such a call, what its bytes are said to hold
  arx_op op = ARX_SUM;
  bool in_place = false;
  int misaligned_rank = -1;
};

// One collective with its buffers. `seed` chooses the data and a broadcast's root, and must be the same on
// all ranks.
class Call {
 public:
  Call(const Group &group, Shape shape, size_t seed = 0);
  void refill(size_t seed);
  arx_status try_queue(const std::vector<arx_range> &prefetch = {}) const;
  void queue() const { EXPECT_OK(try_queue()); }
  void check() const;
  void run() const;

  // Every byte is the result's or 0xff, and the last is 0xff.
  void check_nan_filled() const;

 private:
  bool sums() const { return shape_.kind == Kind::kAllReduce || shape_.kind == Kind::kReduceScatter; }
  size_t element() const;
  size_t shift() const;
  size_t in_bytes() const;
  size_t out_bytes() const;
  size_t in_offset() const;
  size_t out_offset() const;
  Bytes result() const;

  const Group &group_;
  Shape shape_;
  int root_;
  Buffer in_, out_;
  Bytes input_, expected_;
};

// A data::Moe on the device. `shift` misaligns its experts and shared rows.
class DeviceMoe {
 public:
  explicit DeviceMoe(const data::Moe &host, size_t shift = 0);
  arx_moe moe;

 private:
  Buffer experts_, shared_, scales_, weights_, pos_;
};

#endif
