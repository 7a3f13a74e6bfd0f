// The sizes and bytes of a stream's messages. No two messages, and no two words of one, are alike.
#ifndef ARX_TESTS_TRANSPORT_PATTERN_H
#define ARX_TESTS_TRANSPORT_PATTERN_H

#include <climits>
#include <cstdint>
#include <cstring>

namespace rig {

constexpr long kKiB = 1 << 10, kMiB = 1 << 20, kEndless = LONG_MAX;

// Both ends derive every message's size and bytes from this.
struct Traffic {
  long count = 1, least = 0, most = least;  // sizes are spread over every order of magnitude in between
  long depth = 8;                           // requests in flight
  long capacity = most;                     // of each receive
  long offset = 0;                          // of each message from a 128-byte boundary
  bool watched = false;                     // as the GPU watches LL and LL128 receives; needs a depth of 1
  uint64_t seed = 0;
};

class Pattern {
 public:
  Pattern(const Traffic &traffic, long message) : first_(Mix(Mix(traffic.seed) + message)) {
    uint64_t dice = Mix(first_), span = traffic.most - traffic.least;
    if (!span || dice % 8 == 0)
      bytes_ = traffic.least;
    else if (dice % 8 == 1)
      bytes_ = traffic.most;
    else
      bytes_ = traffic.least + ((dice >> 16) % span >> (dice >> 3) % (64 - __builtin_clzll(span)));
  }

  size_t bytes() const { return bytes_; }
  uint64_t Word(size_t index) const { return first_ + index * 0x9e3779b97f4a7c15; }

  // Both go through a block, so that a sanitizer checks one range and not every word.
  void Write(char *data) const {
    uint64_t block[kBlockWords];
    for (size_t at = 0; at < bytes_; at += sizeof block) std::memcpy(data + at, block, Fill(block, at));
  }

  bool Matches(const char *data) const {
    uint64_t block[kBlockWords];
    for (size_t at = 0; at < bytes_; at += sizeof block)
      if (std::memcmp(data + at, block, Fill(block, at)) != 0) return false;
    return true;
  }

 private:
  static constexpr size_t kBlockWords = 512;

  static uint64_t Mix(uint64_t x) {
    x = (x ^ x >> 31) * 0xd6e8feb86659fd93 + 1;
    x = (x ^ x >> 29) * 0xd6e8feb86659fd93;
    return x ^ x >> 32;
  }

  __attribute__((no_sanitize("thread", "address", "undefined"))) size_t Fill(uint64_t *block,
                                                                             size_t at) const {
    size_t bytes = bytes_ - at < 8 * kBlockWords ? bytes_ - at : 8 * kBlockWords;
    uint64_t word = Word(at / 8), step = Word(1) - Word(0);
    for (size_t i = 0; 8 * i < bytes; i++, word += step) block[i] = word;
    return bytes;
  }

  uint64_t first_;
  size_t bytes_;
};

}  // namespace rig
#endif
