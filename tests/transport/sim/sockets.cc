// The simulated host's sockets. A stream keeps its bytes in order, takes only so many, and tries again while
// its way is blocked; a datagram is lost.
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "tests/transport/sim/world.h"

namespace sim {

struct Socket {
  enum Kind { kStream, kListener, kHellos, kPortChanges } kind;
  Process *process;  // null once closed, and until accepted
  Nic *nic;          // null within a box
  uint64_t number;   // a UDP port, a TCP port, or a node
  std::optional<arx_watch> watch;
  bool wants_output = false;
  std::deque<std::string> inbox;
  std::deque<std::shared_ptr<Socket>> backlog;

  // Of a stream
  std::weak_ptr<Socket> peer;
  std::shared_ptr<Socket> unborn;  // the peer, until its listener has it
  Nic *far_nic = nullptr;
  std::deque<std::string> outbox;  // an empty one ends the stream
  size_t unread = 0;               // bytes that it has sent
  uint64_t closed_at = 0, acked_at = 0;
  bool moving = false, ended = false;
  int failure = 0;
};

namespace {

using Handle = std::shared_ptr<Socket>;
constexpr size_t kWindow = 256 << 10;

const Handle &Find(int fd) { return Process::current->sockets.at(fd); }
int Refuse(int number) { return errno = number, -1; }

int Adopt(const Handle &socket) {
  Process &self = *(socket->process = Process::current);
  self.sockets[++self.last_fd] = socket;
  return self.last_fd;
}

int Open(Socket::Kind kind, Nic *nic, uint64_t number) {
  return Adopt(std::make_shared<Socket>(Socket{kind, nullptr, nic, number}));
}

// By its index, from 1.
Nic *OwnNic(uint32_t index) {
  int box = Process::current->box;
  return index > 4 ? &world->lan(box) : &world->nics[4 * box + index - 1];
}

Nic *NicOf(const arx_port *port) { return OwnNic(port->ifindex); }

bool PassesBothWays(const Socket &socket) {
  return Passes(socket.nic, socket.far_nic) && Passes(socket.far_nic, socket.nic);
}

void Notify(const Socket &socket) {
  if (socket.process) socket.process->Poke();
}

Socket *Listener(const Nic *nic, uint64_t number) {
  for (Process &process : world->processes) {
    if (nic && nic->box != process.box) continue;
    for (const auto &[fd, socket] : process.sockets)
      if (socket->kind == Socket::kListener && socket->nic == nic && socket->number == number)
        return socket.get();
  }
  return nullptr;
}

bool Connect(Socket &socket) {
  Socket *listener = Listener(socket.far_nic, socket.number);
  if (!listener) return false;
  listener->backlog.push_back(std::move(socket.unborn));
  Notify(*listener);
  Notify(socket);
  return true;
}

void Move(const Handle &socket, uint64_t delay);

void Arrive(const Handle &socket) {
  socket->moving = false;
  if (socket->unborn && socket->closed_at) return;
  if (!Passes(socket->nic, socket->far_nic) ||
      (socket->unborn && (!PassesBothWays(*socket) || (socket->far_nic && socket->far_nic->drops_tcp)))) {
    if (!socket->closed_at || world->now < socket->closed_at + 5_s) Move(socket, 200_ms);
    return;
  }
  if (PassesBothWays(*socket)) socket->acked_at = world->now;
  Handle peer = socket->peer.lock();
  if (socket->unborn && !Connect(*socket)) socket->failure = ECONNREFUSED;
  // A reset comes behind what the peer sent before it closed.
  if (peer && peer->closed_at && peer->moving) return Move(socket, world->latency);
  if (!peer || peer->closed_at) socket->failure = ECONNRESET;
  if (socket->failure) return Notify(*socket);
  for (uint64_t count = 1 + world->Below(8); count && !socket->outbox.empty(); count--) {
    peer->ended = socket->outbox.front().empty();
    if (!peer->ended) peer->inbox.push_back(std::move(socket->outbox.front()));
    socket->outbox.pop_front();
  }
  Notify(*peer);
  if (!socket->outbox.empty()) Move(socket, world->Delay(socket->nic, socket->outbox.front().size()));
}

void Move(const Handle &socket, uint64_t delay) {
  if (!std::exchange(socket->moving, true)) world->At(world->now + delay, [socket] { Arrive(socket); });
}

void Queue(const Handle &socket, std::string bytes) {
  socket->unread += bytes.size();
  Move(socket, Process::current->Now() - world->now + world->Delay(socket->nic, bytes.size()));
  socket->outbox.push_back(std::move(bytes));
}

int Dial(const arx_dial *dial) {
  Nic *own = dial->binding == ARX_BIND_NONE ? nullptr : NicOf(dial->port),
      *far = world->Owner(dial->to.address);
  for (uint32_t i = 1; i <= 5 && far && !own; i++)
    if (OwnNic(i)->wire == far->wire || (OwnNic(i)->gateway && far->gateway)) own = OwnNic(i);
  if (dial->kind != ARX_LANE_SAME_BOX && (!own || !far)) return Refuse(ENETUNREACH);
  int fd = Open(Socket::kStream, own, far ? dial->to.tcp_port : dial->peer.node);
  const Handle &socket = Find(fd);
  socket->peer = socket->unborn = std::make_shared<Socket>(Socket{Socket::kStream, nullptr, far});
  socket->unborn->peer = socket;
  socket->unborn->far_nic = own;
  socket->far_nic = far;
  Move(socket, Process::current->Now() - world->now + world->Delay(own, 0));
  return fd;
}

int Accept(int listener) {
  auto &backlog = Find(listener)->backlog;
  if (backlog.empty()) return Refuse(EAGAIN);
  int fd = Adopt(backlog.front());
  backlog.pop_front();
  return fd;
}

void Broadcast(int fd, const arx_port *, int, uint16_t udp_port, const arx_hello *hello) {
  Nic *from = Find(fd)->nic;
  world->At(Process::current->Now() + world->Delay(from, 0),
            [=, bytes = std::string(reinterpret_cast<const char *>(hello), sizeof *hello)] {
              for (Process &process : world->processes) {
                for (const auto &[_, socket] : process.sockets) {
                  if (socket->kind != Socket::kHellos || socket->number != udp_port ||
                      !Passes(from, socket->nic) || from->wire != socket->nic->wire ||
                      socket->nic->drops_udp || socket->inbox.size() == 200)
                    continue;
                  socket->inbox.push_back(bytes);
                  process.Poke();
                }
              }
            });
}

ssize_t Send(int fd, iovec *parts, size_t count) {
  const Handle &socket = Find(fd);
  if (socket->failure || Process::current->dying) return Refuse(socket->failure ? socket->failure : EPIPE);
  if (socket->unborn || socket->unread == kWindow) return Refuse(EAGAIN);
  std::string bytes;
  for (size_t i = 0; i < count; i++) bytes.append(static_cast<char *>(parts[i].iov_base), parts[i].iov_len);
  size_t size = std::min(bytes.size(), kWindow - socket->unread);
  bytes.resize(size);
  if (world->damage_percent && static_cast<int>(world->Below(100)) < world->damage_percent)
    bytes[world->Below(std::min<size_t>(size, world->Below(8) ? 170 : size))] =
        static_cast<char>(world->Below(world->Below(2) ? 256 : 5));
  if (size_t first = world->Below(32) ? 0 : world->Below(size)) {  // it arrives in two parts
    Queue(socket, bytes.substr(0, first));
    bytes.erase(0, first);
  }
  Queue(socket, std::move(bytes));
  return static_cast<ssize_t>(size);
}

ssize_t Receive(int fd, void *data, size_t capacity) {
  Socket &socket = *Find(fd);
  if (socket.inbox.empty()) return socket.ended ? 0 : Refuse(socket.failure ? socket.failure : EAGAIN);
  size_t got = 0;
  do {
    std::string &front = socket.inbox.front();
    size_t part = front.copy(static_cast<char *>(data) + got, capacity - got);
    got += part;
    if (front.erase(0, part).empty()) socket.inbox.pop_front();
  } while (socket.kind == Socket::kStream && got < capacity && !socket.inbox.empty());
  if (Handle peer = socket.peer.lock()) {
    peer->unread -= got;
    if (peer->wants_output) Notify(*peer);
  }
  return static_cast<ssize_t>(got);
}

void Close(int fd) {
  if (fd < 0) return;
  Handle socket = Find(fd);
  if (socket->kind == Socket::kStream) Queue(socket, "");
  socket->closed_at = world->now;
  socket->process = nullptr;
  Process::current->sockets.erase(fd);
}

}  // namespace

void AddSockets(arx_host *host) {
  host->open_port_changes = [] { return Open(Socket::kPortChanges, nullptr, 0); };
  host->read_port_changes = [](int fd, const arx_port_settings *, arx_ports *ports) {
    for (size_t i = 0; i < ports->count; i++) ports->ports[i].up &= NicOf(&ports->ports[i])->port.up;
    return !std::exchange(Find(fd)->inbox, {}).empty();
  };
  host->open_hellos = [](const arx_port *port, int, uint16_t udp_port) {
    return Open(Socket::kHellos, NicOf(port), udp_port);
  };
  host->listen = [](const arx_port *port, int, const arx_address *, uint16_t tcp_port) {
    return Listener(NicOf(port), tcp_port) ? Refuse(EADDRINUSE)
                                           : Open(Socket::kListener, NicOf(port), tcp_port);
  };
  host->listen_on_box = [](uint64_t node) { return Open(Socket::kListener, nullptr, node); };
  host->dial = Dial;
  host->accept = Accept;
  host->broadcast = Broadcast;
  host->send = Send;
  host->receive = Receive;
  host->hung_up = [](int fd) { return Find(fd)->ended; };
  host->acknowledges = [](int fd, uint64_t time) {
    const Socket &socket = *Find(fd);
    return !socket.unborn &&
           (world->now < socket.acked_at + time || (!socket.moving && PassesBothWays(socket)));
  };
  host->watch = [](int fd, arx_watch watch, bool output) {
    Find(fd)->watch = watch;
    Find(fd)->wants_output = output;
    Process::current->Poke();
    return true;
  };
  host->close = Close;
}

std::vector<arx_watch> ReadySockets(const Process &process) {
  std::vector<arx_watch> ready;
  for (const auto &[fd, s] : process.sockets)
    if (s->watch && (!s->inbox.empty() || !s->backlog.empty() || s->ended || s->failure ||
                     (s->wants_output && !s->unborn && s->unread < kWindow)))
      ready.push_back(*s->watch);
  return ready;
}

void TellOfPortChange(Process &process) {
  for (const auto &[fd, socket] : process.sockets)
    if (socket->kind == Socket::kPortChanges) socket->inbox.emplace_back("!");
  process.Poke();
}

}  // namespace sim
