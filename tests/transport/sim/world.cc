#include "tests/transport/sim/world.h"

#include <malloc.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tests/transport/sim/stream.h"

arx_fabric *arx_the_fabric() { return sim::Process::current->fabric; }
arx_status arx_fabric_check_running(arx_error *) { return ARX_OK; }

namespace sim {

World *world;
Process *Process::current;

namespace {

constexpr uint8_t kLanWire = 255;

Process &Self() { return *Process::current; }

arx_status Scan(const arx_port_settings *settings, arx_link_choice choice, arx_ports *ports,
                arx_error *error) {
  *ports = {choice == ARX_LINK_RDMA, "no RDMA device is usable"};
  for (int i = 4 * Self().box; i < 4 * Self().box + 4 && choice != ARX_LINK_LAN; i++) {
    const Nic &nic = world->nics[i];
    if (nic.removed) continue;
    ports->ports[ports->count++] = nic.port;
    ports->rdma |= choice == ARX_LINK_BEST && !settings->rdma_disabled && nic.port.up;
  }
  const arx_port &lan = world->lan(Self().box).port;
  if (lan.up && !ports->rdma && !settings->rdma_disabled) {
    ports->ports[ports->count] = lan;
    ports->ports[ports->count++].quiet = choice != ARX_LINK_LAN;
  }
  for (size_t i = 0; i < ports->count && !ports->rdma; i++) {
    arx_port &port = ports->ports[i];
    port.rdma = port.mtu = 0;
    memcpy(port.device, port.netdev, sizeof port.netdev);
  }
  if (lan.up && ports->rdma) ports->lan = lan;
  return ports->count ? arx_ports_select(settings, ports, error) : ARX_OK;
}

arx_next_hop NextHop(const arx_port *port, const arx_address *, const arx_address *to, uint16_t) {
  const Nic *own = &world->nics[4 * Self().box + port->ifindex - 1], *far = world->Owner(to->bytes);
  arx_next_hop hop = {far && Passes(own, far) && Passes(far, own), *to};
  if (hop.resolved && own->wire != far->wire)
    memcpy(hop.address.bytes, own->gateway, sizeof hop.address.bytes);
  return hop;
}

arx_host Host() {
  arx_host host = {};
  host.now = [] { return Self().Now(); };
  host.sleep = [](uint64_t time) { world->RunFor(time); };
  host.wake = [] { Self().Poke(); };
  host.random = [](void *bytes, size_t count) {
    std::generate_n(static_cast<uint8_t *>(bytes), count, [] { return world->Below(256); });
    return true;
  };
  host.box_name = [] { return Self().name.c_str(); };
  host.box_id = [] { return static_cast<uint64_t>(Self().box) + 1; };
  host.scan = Scan;
  host.ask_for_scan = [] { Self().AskForScan(); };
  host.verbs = Verbs;
  host.next_hop = NextHop;
  host.hold_device = [](const char *name) {
    int i = 4 * Self().box;
    while (strcmp(world->nics[i].port.device, name) != 0) i++;
    return OpenDevice(world->nics[i]);
  };
  host.release_device = CloseDevice;
  AddSockets(&host);
  return host;
}

void Record(const arx_event *event) {
  if (Self().dying) return;
  Self().events.push_back({world->now, event->name, event->level, event->text});
  if (!arx_event_is(event, ARX_EVENT_LANE_LOST) && !arx_event_is(event, ARX_EVENT_RDMA_LANE_UP) &&
      !arx_event_is(event, ARX_EVENT_SOCKET_LANE_UP))
    return;
  world->lanes_changed_at = world->now;
  for (Process &process : world->processes)
    if (!process.ends.empty()) process.Poke();
}

}  // namespace

Process::Process(int on_box, const arx_config &its_config)
    : box(on_box), number(world->processes.size()), name("box" + std::to_string(on_box)), config(its_config) {
  arx_host host = Host();
  arx_error error;
  fabric = inside_new(&host);
  if (Do([&] { return arx_fabric_open(fabric, &config, &error); })) throw std::runtime_error(error.text);
  Poke();
}

uint64_t Process::Now() const { return std::max(world->now, busy_until); }

void Process::Poke() { PokeAt(world->now + 1_us + world->Below(world->latency)); }

void Process::PokeAt(uint64_t time) {
  time = std::max(time, Now());
  if (time >= run_at_ || gone()) return;
  run_at_ = time;
  world->At(time, [this, time] {
    if (run_at_ != time) return;
    run_at_ = UINT64_MAX;
    if (!frozen_ && !gone()) Do([this] { Run(); });
  });
}

void Process::AskForScan() { scan_at_ = std::min(scan_at_, Now() + world->Below(5_ms)); }

// One turn of the scanner, of the progress thread, and of the caller's.
void Process::Run() {
  if (busy_until > world->now) return PokeAt(busy_until);
  runs++;
  if (world->now >= scan_at_) {
    arx_error exiting;
    scan_at_ = UINT64_MAX;
    arx_fabric_rescan(fabric, &exiting);
  }
  std::vector<arx_watch> ready = ReadySockets(*this);
  bool busy = arx_fabric_serve(fabric, ready.data(), ready.size());
  for (End *end : ends) busy |= end->Step();
  if (world->now >= linger_at_) {
    uint64_t wait = arx_fabric_linger(fabric);
    if (!wait) return Close();
    linger_at_ = Now() + wait;
  }
  if (busy || (!ready.empty() && !ReadySockets(*this).empty())) Poke();
  PokeAt(std::max(std::min({inside_look(fabric).due, linger_at_, scan_at_}), world->now + 1_us));
}

void Process::Freeze(bool frozen) {
  frozen_ = frozen;
  Poke();
}

void Process::Exit(bool failed) {
  Do([&] { arx_fabric_leave(fabric, failed); });
  linger_at_ = world->now;
  Poke();
}

void Process::Kill() {
  dying = true;
  if (!gone()) Do([this] { Close(); });
}

void Process::Close() {
  arx_fabric_close(fabric);
  inside_free(fabric);
  fabric = nullptr;
  ends.clear();
}

int Process::HopsTo(Process &other) {
  return Do([far = other.node()] { return arx_fabric_reach(far).hops; });
}

std::vector<arx_lane_report> Process::Lanes() {
  arx_lane_report all[ARX_MAX_LANES];
  std::vector<arx_lane_report> lanes;
  std::copy_if(all, all + Do([&] { return arx_fabric_lanes(all, ARX_MAX_LANES); }), std::back_inserter(lanes),
               [this](const arx_lane_report &lane) { return lane.peer_box != name; });
  return lanes;
}

arx_lane_report Process::Lane(const Nic &nic) {
  for (const arx_lane_report &lane : Lanes())
    if (!strcmp(lane.device, lane.rdma ? nic.port.device : nic.port.netdev)) return lane;
  return {};
}

std::vector<std::string> Process::EventTexts(const char *event_name) const {
  std::vector<std::string> words;
  for (const Event &event : events)
    if (event.name == event_name) words.push_back(event.words);
  return words;
}

std::vector<std::string> Process::Warnings() const {
  std::vector<std::string> words;
  for (const Event &event : events)
    if (event.level == ARX_LOG_WARN && event.name != ARX_EVENT_USING_TCP) words.push_back(event.words);
  return words;
}

World::World(uint64_t seed) : dice_(seed) {
  world = this;
  now = 1000_s + Below(1_s);
  latency = 20_us << Below(5);
  config = {20_s, 1800_s, 2_s, 30_s, 200_ms, 200_us, 1, 27913, 0, 0, -1};
  config.incast_bytes = 4 * kMiB;
  config.lan_failover = true;
  arx_event_set_handler(Record);
  // Or the page faults of each lane's buffers take most of the time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

World::~World() {
  for (Process &process : processes) process.Kill();
  agenda_.clear();
}

void World::At(uint64_t time, std::function<void()> action) { agenda_.emplace(time, std::move(action)); }

void World::RunFor(uint64_t time) {
  const uint64_t end = now + time;
  while (!agenda_.empty() && agenda_.begin()->first <= end) {
    auto next = agenda_.extract(agenda_.begin());
    now = next.key();
    next.mapped()();
  }
  now = std::max(now, end);  // an action may have run the world further
}

void World::Await(const std::string &what, const std::function<bool()> &holds, uint64_t limit) {
  for (const uint64_t began = now; !holds(); RunFor(latency + (now - began) / 64))
    if (now > began + limit) throw std::runtime_error("waited in vain for " + what);
}

uint64_t World::Delay(const Nic *from, size_t bytes) {
  return 1_us + Below(Below(50) ? latency : 20 * latency) + (from ? bytes * from->ns_per_kib / 1024 : 0);
}

void World::Cable(const std::string &shape, int boxes) {
  switched_ = shape == "switch";
  for (int i = 0; i < 4 * boxes; i++) {
    int box = i / 4, number = i / 2 % 2, root = i % 2, cable = number ? box : (box + boxes - 1) % boxes;
    Nic &made = nics.emplace_back(Nic{box, {}});
    if (switched_ ? !number : shape == "ring" || cable < boxes - 1)
      made.wire = (switched_ ? 0 : 2 * cable) + root;
    made.port = {"",   "", static_cast<uint32_t>(1 + i % 4), 100000, 4096,
                 true, 1,  static_cast<uint8_t>(root),       0,      made.wire >= 0};
    snprintf(made.port.device, sizeof made.port.device, "roce%sp1s0f%d", root ? "P2" : "", number);
    snprintf(made.port.netdev, sizeof made.port.netdev, "en%sp1s0f%d", root ? "P2" : "", number);
    const uint8_t address[] = {0xff, 0xff, 10, 0, static_cast<uint8_t>(made.wire), static_cast<uint8_t>(i)};
    memcpy(made.port.addresses[0].bytes + 10, address, sizeof address);
    made.port.addresses[0].prefix = 120;
    made.port.address_count = made.wire >= 0;
  }
  for (int box = 0; box < boxes; box++) {
    arx_port &port = lans.emplace_back(Nic{box, {"lan0", "lan0", 5, 10000}, kLanWire}).port;
    port.up = lan_is_up;
    port.selected = port.address_count = 1;
    port.addresses[0] = {
        {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, kLanWire, static_cast<uint8_t>(box)}, 120};
  }
}

Nic *World::Owner(const uint8_t address[16]) {
  std::deque<Nic> &all = address[14] == kLanWire ? lans : nics;
  Nic *owner = address[15] < all.size() ? &all[address[15]] : nullptr;
  return owner && !memcmp(owner->port.addresses[0].bytes, address, 16) ? owner : nullptr;
}

void World::Plug(Nic &end, bool in) {
  for (const Nic &other : nics)
    in &= !(other.removed && (switched_ ? &other == &end : other.wire == end.wire));
  for (Nic &other : nics) {
    if (end.wire < 0 || (switched_ ? &other != &end : other.wire != end.wire)) continue;
    other.port.up = in;
    PortChanged(other);
  }
  lanes_changed_at = now;
}

void World::Plug(int box, int port, bool in) {
  for (int root : {0, 1}) Plug(nic(box, port, root), in);
}

void World::HotPlug(int box, bool present) {
  for (Nic &each : nics) {
    if (each.box != box) continue;
    each.removed = !present;
    each.removals += !present;
    Plug(each, present);
  }
  PortChanged(nic(box, 0, 0));
}

void World::PlugLan(int box, bool in) {
  lan(box).port.up = in;
  PortChanged(lan(box));
}

void World::PortChanged(const Nic &changed) {
  for (Process &process : processes)
    if (process.box == changed.box) TellOfPortChange(process);
}

Process &World::Start(int box) { return processes.emplace_back(box, config); }

}  // namespace sim
