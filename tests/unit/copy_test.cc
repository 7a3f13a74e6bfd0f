#include "transport/flow/copy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace {

TEST(Copy, MovesExactlyItsBytesAtEveryAlignment) {
  std::vector<unsigned char> from(17000);
  for (size_t i = 0; i < from.size(); i++) from[i] = static_cast<unsigned char>(i % 251 + 1);
  for (size_t offset = 0; offset < 136; offset++) {
    for (size_t bytes : {0, 1, 7, 8, 9, 119, 120, 127, 128, 129, 255, 256, 8191, 8192, 8200, 16500}) {
      std::vector<unsigned char> to(offset + bytes + 16), expected = to;
      std::copy_n(from.begin() + 3, bytes, expected.data() + offset);
      arx_copy_for_gpu(to.data() + offset, from.data() + 3, bytes);
      ASSERT_EQ(to, expected) << offset << " " << bytes;
    }
  }
}

// The reader does what an LL128 kernel does: it trusts a line as soon as its last word is there.
TEST(Copy, ALinesLastWordComesNoEarlierThanTheRest) {
  constexpr size_t kWords = 4096, kLine = 16;
  constexpr uint64_t kRounds = 2000;
  alignas(128) static std::atomic<uint64_t> buffer[kWords];
  std::thread writer([] {
    std::vector<uint64_t> source(kWords);
    for (uint64_t round = 1; round <= kRounds; round++) {
      std::fill(source.begin(), source.end(), round);
      arx_copy_for_gpu(buffer, source.data(), sizeof buffer);
    }
  });
  size_t early = 0;
  for (uint64_t flag = 0, line = 0; flag < kRounds; line = (line + 37 * kLine) % kWords) {
    flag = buffer[line + kLine - 1].load(std::memory_order_acquire);
    for (size_t word = 0; word + 1 < kLine; word++)
      early += buffer[line + word].load(std::memory_order_relaxed) < flag;
  }
  writer.join();
  EXPECT_EQ(early, 0U);
}

}  // namespace
