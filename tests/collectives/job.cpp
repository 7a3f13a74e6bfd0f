#include "tests/collectives/job.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

namespace job {
namespace {

std::vector<int> sockets;  // by box: box 0 has one to everybody, and the others one to box 0

std::string variable(const std::string &name) {
  const char *value = std::getenv(name.c_str());
  if (!value) throw std::runtime_error(name + " is not set: start this program with tests/rig/ranks");
  return value;
}

bool put(int socket, const void *data, size_t bytes) {
  return send(socket, data, bytes, MSG_NOSIGNAL) == static_cast<ssize_t>(bytes);
}

bool take(int socket, void *data, size_t bytes) {
  return recv(socket, data, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
}

int open_socket() {
  const int on = 1;
  const int made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (made < 0) throw std::runtime_error("no socket");
  setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return made;
}

void accept_all(const sockaddr *address) {
  const int listener = open_socket();
  if (bind(listener, address, sizeof(sockaddr_in)) || listen(listener, size())) {
    throw std::runtime_error("cannot listen on MASTER_PORT");
  }
  for (int joined = 1; joined < size(); joined++) {
    const int accepted = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    int peer = 0;
    if (accepted < 0 || !take(accepted, &peer, sizeof peer)) throw std::runtime_error("a rank did not join");
    sockets.at(peer) = accepted;
  }
  close(listener);
}

void connect_to_first(const sockaddr *address) {
  const int me = box();
  for (int attempt = 0; attempt < 3000; attempt++) {
    sockets[0] = open_socket();
    if (connect(sockets[0], address, sizeof(sockaddr_in)) == 0 && put(sockets[0], &me, sizeof me)) return;
    close(sockets[0]);
    usleep(20000);
  }
  throw std::runtime_error("rank 0 does not listen");
}

}  // namespace

int box() { return std::stoi(variable("RANK")); }
int size() { return std::stoi(variable("WORLD_SIZE")); }

Members everyone() {
  Members members(size());
  std::iota(members.begin(), members.end(), 0);
  return members;
}

void join() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(std::stoi(variable("MASTER_PORT")));
  inet_pton(AF_INET, variable("MASTER_ADDR").c_str(), &address.sin_addr);
  sockets.resize(size());
  (box() == 0 ? accept_all : connect_to_first)(reinterpret_cast<const sockaddr *>(&address));
}

int all_gather(void *members, const void *mine, void *all, size_t bytes) {
  const Members &boxes = *static_cast<Members *>(members);
  if (box() != 0) return put(sockets[0], mine, bytes) && take(sockets[0], all, bytes * boxes.size()) ? 0 : 1;
  bool good = true;
  for (size_t rank = 0; rank < boxes.size(); rank++) {
    char *place = static_cast<char *>(all) + rank * bytes;
    if (boxes[rank] == 0) {
      std::memcpy(place, mine, bytes);
    } else {
      good &= take(sockets[boxes[rank]], place, bytes);
    }
  }
  for (const int peer : boxes) good &= peer == 0 || put(sockets[peer], all, bytes * boxes.size());
  return good ? 0 : 1;
}

void barrier(Members members) {
  const char mine = 0;
  std::vector<char> all(members.size());
  if (all_gather(&members, &mine, all.data(), 1)) throw std::runtime_error("a rank has left the job");
}

}  // namespace job
