#include "tests/transport/channel.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace rig {
namespace {

constexpr int kReplyLimitMs = 120000;

// Makes a socket, and binds or connects it.
int Open(const std::string &address, int (*attach)(int, const sockaddr *, socklen_t)) {
  sockaddr_un path = {AF_UNIX};
  sockaddr_in inet = {AF_INET};
  bool local = address[0] == '/';
  int fd = socket(local ? AF_UNIX : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
  if (local) {
    address.copy(path.sun_path, sizeof path.sun_path - 1);
  } else {
    size_t colon = address.find(':');
    inet_pton(AF_INET, address.substr(0, colon).c_str(), &inet.sin_addr);
    inet.sin_port = htons(std::stoi(address.substr(colon + 1)));
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  if (local ? attach(fd, reinterpret_cast<sockaddr *>(&path), sizeof path)
            : attach(fd, reinterpret_cast<sockaddr *>(&inet), sizeof inet)) {
    close(fd);
    return -1;
  }
  return fd;
}

}  // namespace

Channel::~Channel() { close(fd_); }

int Channel::Listen(const std::string &address) {
  int fd = Open(address, bind);
  return fd < 0 || listen(fd, 64) ? -1 : fd;
}

int Channel::Connect(const std::string &address) { return Open(address, connect); }

void Channel::Send(const std::string &frame) const {
  std::string bytes = Pack(frame.size()) + frame;
  if (send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != static_cast<ssize_t>(bytes.size()))
    throw std::runtime_error("the process is gone");
}

bool Channel::Readable(int milliseconds) const {
  pollfd wanted = {fd_, POLLIN};
  return poll(&wanted, 1, milliseconds) > 0;
}

void Channel::Read(char *data, size_t bytes) const {
  while (bytes) {
    if (!Readable(kReplyLimitMs)) throw std::runtime_error("the process hangs");
    ssize_t got = recv(fd_, data, bytes, 0);
    if (got <= 0) throw std::runtime_error("the process is gone");
    data += got;
    bytes -= got;
  }
}

std::string Channel::Receive() const {
  size_t bytes = 0;
  Read(reinterpret_cast<char *>(&bytes), sizeof bytes);
  std::string frame(bytes, 0);
  Read(frame.data(), bytes);
  return frame;
}

}  // namespace rig
