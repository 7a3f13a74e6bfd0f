#include "tests/transport/agent/stranger.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <random>
#include <sstream>

#include "base/clock.h"
#include "tests/transport/channel.h"

namespace rig {
namespace {

std::string Noise(std::mt19937 &dice) {
  std::string bytes(dice() % (size_t{2} << dice() % 12), dice() % 2 ? 0 : -1);
  if (dice() % 4)
    for (char &byte : bytes) byte = static_cast<char>(dice());
  return bytes;
}

// Noise, or `genuine` whole, cut short, lengthened or with a byte changed.
std::string Damage(std::string genuine, std::mt19937 &dice) {
  switch (genuine.empty() ? 0 : dice() % 5) {
    case 0: return Noise(dice);
    case 1: return genuine.substr(0, dice() % genuine.size());
    case 2: return genuine + Noise(dice);
    case 3: genuine[dice() % genuine.size()] = static_cast<char>(dice()); return genuine;
    default: return genuine;
  }
}

// One of the hellos that boxes broadcast, or nothing if none comes.
std::string Overhear(in_port_t port) {
  Channel ear(socket(AF_INET, SOCK_DGRAM, 0));
  sockaddr_in any = {AF_INET, port};
  int on = 1;
  char hello[2048];
  setsockopt(ear.fd(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(ear.fd(), reinterpret_cast<sockaddr *>(&any), sizeof any) || !ear.Readable(3000)) return "";
  return {hello, static_cast<size_t>(std::max<ssize_t>(recv(ear.fd(), hello, sizeof hello, 0), 0))};
}

}  // namespace

long SendGarbage(const std::string &target, long seed) {
  std::mt19937 dice(seed);
  std::istringstream words(target);
  std::string host;
  uint16_t port = 0;
  words >> host >> port;
  sockaddr_in address = {AF_INET, htons(port)};
  inet_pton(AF_INET, host.c_str(), &address.sin_addr);
  auto *to = reinterpret_cast<sockaddr *>(&address);

  std::string hello = Overhear(address.sin_port);
  Channel mouth(socket(AF_INET, SOCK_DGRAM, 0));
  for (int i = 0; i < 2000; i++) {
    std::string bytes = Damage(hello, dice);
    sendto(mouth.fd(), bytes.data(), bytes.size(), 0, to, sizeof address);
    if (i % 20 == 0) arx_sleep(ARX_MS);  // or most are dropped unread
  }

  long accepted = 0;
  while (words >> port) {
    address.sin_port = htons(port);
    for (int i = 0; i < 150; i++) {
      int fd = socket(AF_INET, SOCK_STREAM, 0);
      timeval timeout = {0, 100000};
      setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
      bool connected = connect(fd, to, sizeof address) == 0;
      accepted += connected;
      std::string bytes = i % 3 ? Damage(hello, dice) : "";
      if (connected) send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (!connected || i % 3 == 2) close(fd);
    }
  }
  return accepted;
}

}  // namespace rig
