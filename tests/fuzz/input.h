// A fuzzer's input, read as a series of choices. Past its end every choice is 0.
#ifndef ARX_TESTS_FUZZ_INPUT_H
#define ARX_TESTS_FUZZ_INPUT_H

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

class Input {
 public:
  Input(const uint8_t *data, size_t size) : rest_(reinterpret_cast<const char *>(data), size) {}

  bool empty() const { return rest_.empty(); }
  size_t Byte() { return empty() ? 0 : static_cast<uint8_t>(Bytes(1)[0]); }
  size_t Word() {
    const size_t low = Byte();
    return low | Byte() << 8;
  }
  std::string Bytes(size_t most) {
    std::string bytes(rest_.substr(0, most));
    rest_.remove_prefix(bytes.size());
    return bytes;
  }

 private:
  std::string_view rest_;
};

// Changes to a true message. Random bytes alone would seldom get past a magic number or a token.
class Damage {
 public:
  Damage() = default;
  explicit Damage(Input &input) {
    const size_t shape = input.Byte();
    if (shape >= 0xe0) length_ = input.Word() % (shape & 16 ? 0x10000 : 0x400);
    for (size_t i = 0; i < shape % 4; i++) {
      const size_t at = input.Word(), how = input.Byte();
      edits_.push_back({at, how, input.Bytes(size_t{1} << how % 4)});
    }
  }

  void Apply(std::string &message, size_t shift = 0) const {
    if (length_ != SIZE_MAX) message.resize(length_);
    if (message.empty()) return;
    for (const Edit &edit : edits_) {
      size_t at = Place(edit.at, message.size()) + shift, repeats = edit.how >= 0xe0 ? 1 + edit.how % 32 : 1;
      std::string bytes = edit.bytes;
      if (edit.how < 0x80 && !bytes.empty()) at -= at % bytes.size();  // as a field is aligned
      if (edit.how / 32 == 1 && !bytes.empty()) {  // one field takes another's value, such as a node's id
        const size_t from = static_cast<uint8_t>(bytes[0]) * bytes.size() % message.size();
        bytes = message.substr(from, bytes.size());
      }
      if (edit.how / 32 == 2 && bytes.size() == 2)
        bytes[0] = '\xc2';  // which starts UTF-8's control characters
      for (size_t i = 0; i < repeats * bytes.size(); i++)
        message[(at + i) % message.size()] = bytes[i % bytes.size()];
    }
  }

 private:
  struct Edit {
    size_t at, how;
    std::string bytes;
  };

  // The middle of a long message is mostly unused, so its two ends get half of the edits.
  static size_t Place(size_t at, size_t size) {
    if (at < 0x8000) return at % size;
    return at < 0xc000 ? at % 160 % size : size - 1 - at % 224 % size;
  }

  size_t length_ = SIZE_MAX;
  std::vector<Edit> edits_;
};

template <typename Message>
std::string BytesOf(const Message &message) {
  return {reinterpret_cast<const char *>(&message), sizeof message};
}

template <typename Message>
std::string Damaged(Input &input, const Message &message) {
  std::string bytes = BytesOf(message);
  Damage(input).Apply(bytes);
  return bytes;
}

inline void Require(bool holds, std::string_view what) {
  if (holds) return;
  fprintf(stderr, "Wrong: %.*s\n", static_cast<int>(what.size()), what.data());
  abort();
}

// A peer must not be able to steer the terminal.
inline void RequirePlain(std::string_view words) {
  Require(std::none_of(words.begin(), words.end(), [](uint8_t c) { return c < ' ' || c == 0x7f; }), words);
  const auto is_c1 = [](uint8_t a, uint8_t b) { return a == 0xc2 && b >= 0x80 && b < 0xa0; };  // in UTF-8
  Require(std::adjacent_find(words.begin(), words.end(), is_c1) == words.end(), words);
}

}  // namespace fuzz
#endif
