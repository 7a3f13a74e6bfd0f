// A cluster in one thread, on a virtual clock. Each process is a real fabric, whose host is simulated: its
// clock, its randomness, its ports, its sockets (sockets.cc) and its verbs (verbs.cc).
//
// Every choice comes from one seed, so a run can be replayed. One world exists at a time.
#ifndef ARX_TESTS_TRANSPORT_SIM_WORLD_H
#define ARX_TESTS_TRANSPORT_SIM_WORLD_H

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/clock.h"
#include "tests/transport/sim/inside.h"
#include "transport/common/events.def"

namespace sim {

// Virtual time
constexpr uint64_t operator""_us(unsigned long long n) { return n * ARX_US; }
constexpr uint64_t operator""_ms(unsigned long long n) { return n * ARX_MS; }
constexpr uint64_t operator""_s(unsigned long long n) { return n * ARX_SECOND; }

// One PCIe function of a Spark's port: an interface, and its RDMA device.
struct Nic {
  int box;
  arx_port port;
  int wire = -1;                     // those on the same one hear each other
  const uint8_t *gateway = nullptr;  // by which it reaches the other wires that have one

  // Faults
  bool deaf = false;                          // nothing comes in, as behind a one-way filter
  bool drops_tcp = false, drops_udp = false;  // new connections, and broadcasts, that come in
  bool mute = false;                          // it carries IP, but no RDMA
  bool hung = false;                          // its requests neither complete nor fail
  unsigned path_mtu = 4096;                   // larger RDMA packets do not reach it
  bool removed = false;                       // it has left the PCI bus
  int removals = 0;                           // each makes the contexts that were open useless for good
  uint64_t ns_per_kib = 100;                  // of what it sends
};

struct Socket;
class End;

class Process {
 public:
  Process(int box, const arx_config &config);

  // The calls of fabric.h within `call` go to this process.
  template <typename Call>
  auto Do(Call call) {
    struct Scope {
      Process *before;
      ~Scope() { current = before; }
    } scope{current};
    current = this;
    return call();
  }

  // Its threads run soon, or at `time`.
  void Poke();
  void PokeAt(uint64_t time);
  uint64_t Now() const;
  void AskForScan();

  // As SIGSTOP and SIGCONT: its kernel and its devices go on.
  void Freeze(bool frozen);
  void Kill();
  void Exit(bool failed = false);
  bool gone() const { return !fabric; }

  uint64_t node() { return Do(arx_fabric_address).node; }
  arx_fabric_report Count() { return Do(arx_fabric_counters); }
  int HopsTo(Process &other);
  std::vector<arx_lane_report> Lanes();  // to other boxes
  arx_lane_report Lane(const Nic &nic);

  // The texts of its events with one name, and of its warnings.
  std::vector<std::string> EventTexts(const char *event_name) const;
  std::vector<std::string> Warnings() const;

  struct Event {
    uint64_t time;
    std::string name;
    arx_log_level level;
    std::string words;
  };

  static Process *current;
  const int box;
  const size_t number;  // among all processes
  const std::string name;
  const arx_config config;
  arx_fabric *fabric = nullptr;
  std::vector<Event> events;
  std::vector<End *> ends;  // that its caller's thread serves
  long runs = 0;
  bool passing = false;  // it is not the box's rank

  // For its host
  std::map<int, std::shared_ptr<Socket>> sockets;
  int last_fd = 0;
  bool dying = false;
  uint64_t busy_until = 0;
  long verbs_objects = 0;
  uint64_t lane_cost = 0;  // the time that making a lane takes
  size_t memlock = SIZE_MAX, pinned = 0;
  int refused_registrations = 0;  // this many fail from now

 private:
  void Run();
  void Close();

  bool frozen_ = false;
  uint64_t run_at_ = UINT64_MAX, linger_at_ = UINT64_MAX, scan_at_ = UINT64_MAX;
};

class World {
 public:
  explicit World(uint64_t seed);
  World(const World &) = delete;
  World &operator=(const World &) = delete;
  ~World();

  uint64_t Below(uint64_t limit) { return dice_() % limit; }
  void At(uint64_t time, std::function<void()> action);
  void RunFor(uint64_t time);

  // Runs until `holds`. It throws if that takes longer than `limit`.
  void Await(const std::string &what, const std::function<bool()> &holds, uint64_t limit = 60_s);

  // How long a packet takes. A few take far longer than the rest.
  uint64_t Delay(const Nic *from, size_t bytes);

  // Makes a "ring" or a "chain", where each box's port 1 leads to the next one's port 0, or a "switch".
  void Cable(const std::string &shape, int boxes);
  Nic &nic(int box, int port, int root) { return nics[4 * box + 2 * port + root]; }
  Nic &lan(int box) { return lans[box]; }
  Nic *Owner(const uint8_t address[16]);

  // Takes the carrier from one lane or both of a port, or gives it back.
  void Plug(Nic &end, bool in);
  void Plug(int box, int port, bool in);
  void PlugLan(int box, bool in);

  // Takes the box's adapter off the PCI bus, and the carrier from its cables, or brings it back as new
  // devices.
  void HotPlug(int box, bool present);
  void PortChanged(const Nic &changed);

  Process &Start(int box);  // with `config`

  uint64_t now;
  arx_config config;
  uint64_t latency;
  bool lan_is_up = false;         // for Cable
  int damage_percent = 0;         // of what sockets send
  uint64_t lanes_changed_at = 0;  // when a lane last came or went
  uint32_t last_qp_number = 0;
  std::function<void(const Nic &from, const Nic &to)> on_write;  // as each is posted
  std::deque<Nic> nics, lans;
  std::deque<Process> processes;
  std::deque<std::shared_ptr<void>> kept;  // until the processes have ended

 private:
  std::mt19937_64 dice_;
  bool switched_ = false;
  std::multimap<uint64_t, std::function<void()>> agenda_;
};

extern World *world;

// Within a box both are null.
inline bool Passes(const Nic *from, const Nic *to) {
  return !from || (from->port.up && to->port.up &&
                   (from->wire == to->wire || (from->gateway && to->gateway)) && !to->deaf);
}

// ---- The host's other parts ----

void AddSockets(arx_host *host);
std::vector<arx_watch> ReadySockets(const Process &process);
void TellOfPortChange(Process &process);

const arx_verbs *Verbs();
size_t BytesBeingWrittenTo(int box);  // posted, and not acknowledged
ibv_context *OpenDevice(Nic &nic);    // null if it is removed
void CloseDevice(ibv_context *context);

}  // namespace sim
#endif
