// What a target has in place of the clock and the terminal. CMakeLists.txt wraps the calls.
#ifndef ARX_TESTS_FUZZ_OUTSIDE_H
#define ARX_TESTS_FUZZ_OUTSIDE_H

#include <functional>

#include "tests/fuzz/input.h"

namespace fuzz {

// Lasts for one run. Time moves only when the product reads it or sleeps, and what it says must be plain.
class Outside {
 public:
  Outside(const uint8_t *data, size_t size);
  ~Outside();

  // The standard output of `print`, each line of which must be plain.
  static std::string Capture(const std::function<void()> &print);

  Input input;
  uint64_t now;
  uint64_t shortest_sleep = 0;
  std::function<void()> on_sleep = [] {};
};

extern thread_local Outside *outside;

// No call on it can reach a real socket.
constexpr int kNoSocket = 1 << 30;

}  // namespace fuzz
#endif
