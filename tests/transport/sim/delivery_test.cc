// What other threads do while one copies a relayed frame without the lock.
#include <future>
#include <thread>
#include <utility>

#include "tests/transport/sim/scenario.h"

namespace {
std::function<void()> before_next_copy;  // of a full frame
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" void __real_arx_copy_for_gpu(void *to, const void *from, size_t bytes);
extern "C" void __wrap_arx_copy_for_gpu(void *to, const void *from, size_t bytes) {
  if (bytes == ARX_CHUNK_BYTES && before_next_copy) std::exchange(before_next_copy, nullptr)();
  __real_arx_copy_for_gpu(to, from, bytes);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace sim {
namespace {

struct Copying : Scenario {
  using Scenario::Scenario;

  Stream &StartOnRing(int boxes) {
    UseRdma();
    StartAll("ring", boxes);
    return Flow(at(0), at(2)).Start({kEndless, 128 * kKiB, 128 * kKiB, 2}).AwaitProgress(4);
  }

  // The thread that makes the next copy is held up before its first byte, while `others` runs.
  void HoldUpACopy(const std::function<void()> &others) {
    bool done = false;
    before_next_copy = [&] {
      try {
        others();
      } catch (const std::runtime_error &error) {
        ADD_FAILURE() << error.what();
      }
      done = true;
    };
    Await("a copy", [&] { return done; });
  }
};

SCENARIO_OF(Copying, Delivery, ACopyHoldsUpNeitherNeighboursNorTheRelay, 2) {
  Stream &stream = StartOnRing(5);
  HoldUpACopy([&] {
    Flow(at(3), at(2)).Run(Mixed(20));
    Flow(at(2), at(3)).Run(Mixed(20));
    Flow(at(3), at(1)).Run(Small(20));
  });
  EXPECT_GT(at(2).Count().relayed_bytes, 0U);
  stream.Finish();
}

// The message comes again by a write, and its buffer must not be given back before the old copy ends.
SCENARIO_OF(Copying, Delivery, ANewRouteWaitsForACopy, 4) {
  Stream &stream = StartOnRing(3);
  Plug(0, 0, false);
  HoldUpACopy([&] {
    const long before = stream.receiver.done;
    Plug(0, 0, true);
    Await("the cable", [&] { return at(0).HopsTo(at(2)) == 1; });
    RunFor(10_ms + 200 * latency);
    EXPECT_LE(stream.receiver.done, before + 1);
  });
  stream.AwaitProgress(4).Finish();
}

// The closing thread has the lock before the copy goes on, so the two never run the simulation at once.
SCENARIO_OF(Copying, Delivery, ClosingWaitsForACopy, 1) {
  Stream &stream = StartOnRing(5);
  std::future<void> closed;
  HoldUpACopy([&] {
    at(2).ends.clear();
    closed = std::async(std::launch::async, arx_flow_close, stream.receiver.flow, nullptr);
    while (!inside_has_failed(stream.receiver.flow)) std::this_thread::yield();
    EXPECT_EQ(closed.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  });
  closed.get();
  EXPECT_TRUE(Mentions({stream.sender.AwaitFailure()}, {"box2 closed"}));
  Flow(at(0), at(2)).Run(Mixed(20));
}

}  // namespace
}  // namespace sim
