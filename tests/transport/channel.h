// Framed messages between the tests and their agents, over a Unix socket or the boxes' LAN.
#ifndef ARX_TESTS_TRANSPORT_CHANNEL_H
#define ARX_TESTS_TRANSPORT_CHANNEL_H

#include <cstring>
#include <stdexcept>
#include <string>

namespace rig {

class Channel {
 public:
  explicit Channel(int fd) : fd_(fd) {}
  Channel(const Channel &) = delete;
  Channel &operator=(const Channel &) = delete;
  ~Channel();

  // An address is a path, or IPV4:PORT. Both return -1 on failure.
  static int Listen(const std::string &address);
  static int Connect(const std::string &address);

  // Both throw when the far end is gone or, for Receive, silent for too long.
  void Send(const std::string &frame) const;
  std::string Receive() const;

  // A negative limit waits for ever.
  bool Readable(int milliseconds) const;
  int fd() const { return fd_; }

 private:
  void Read(char *data, size_t bytes) const;

  int fd_;
};

template <typename Plain>
std::string Pack(const Plain &value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

template <typename Plain>
Plain Unpack(const std::string &bytes, size_t index = 0) {
  Plain value;
  if (bytes.size() < (index + 1) * sizeof value) throw std::runtime_error("a frame is too short");
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

}  // namespace rig
#endif
