#include "tests/transport/fixture.h"

#include <algorithm>
#include <csignal>
#include <utility>

namespace rig {

std::string Hca(int port, int root) { return (root ? "roceP2p1s0f" : "rocep1s0f") + std::to_string(port); }
std::string Interface(int port, int root) {
  return "en" + Hca(port, root).substr(4) + "np" + std::to_string(port);
}
std::string Device(int port, int root) { return (options.link == Link::kTcp ? Interface : Hca)(port, root); }

Flow InNewCommunicator(const Rank &from, const Rank &to, bool connect) {
  if (from.Init() || to.Init()) throw std::runtime_error("a later init failed");
  return {from, to, connect};
}

void ExpectNoGrowth(const Rank &rank, const Census &before) {
  auto counts = [](const Census &census) {
    const wire_counts &wire = census.wire;
    return std::map<std::string, long>{{"descriptors", census.descriptors},
                                       {"threads", census.threads},
                                       {"queue pairs", wire.qps},
                                       {"completion queues", wire.cqs},
                                       {"domains", wire.pds},
                                       {"regions", wire.regions},
                                       {"pinned bytes", static_cast<long>(census.fabric.pinned_bytes)}};
  };
  auto grown = [&](const Census &census) {
    std::string names;
    for (const auto &[name, count] : counts(census))
      if (long was = counts(before)[name]; count > was)
        names.append(name + " from " + std::to_string(was)).append(" to " + std::to_string(count) + "; ");
    if (long more = census.heap_bytes - before.heap_bytes; more >= 64 * kKiB)
      names.append("the heap by " + std::to_string(more));
    return names;
  };
  Census after = {};
  EXPECT_TRUE(Eventually([&] { return grown(after = rank.Count()).empty(); }, 30s))
      << rank.name() << ": " << grown(after);
}

void Boxes::NeedRdma() {
  if (options.link == Link::kTcp) Skip("this is about RDMA devices");
}

void Boxes::NeedWire() {
  if (options.link != Link::kWire) Skip("this needs the emulated wire's faults or counts");
}

void Boxes::Cable(const std::string &shape, int boxes) {
  EndRanks();
  cluster_ = std::make_unique<Cluster>(shape, boxes);
}

Rank &Boxes::Spawn(int box, Settings extra, int table) {
  // Many boxes share a few cores here, so nothing may spin, and no time limit may be near.
  // That lane limit also makes a queue pair's retransmit timer a second. Soft-RoCE needs that: when its timer
  // runs out twice on a request that is acknowledged but not yet completed, it shifts every later packet
  // number (seen in Linux 6.1).
  Settings defaults = {{"NCCL_HOSTID", "box" + std::to_string(box)},
                       {"ARX_IDLE_SPIN_MS", "0"},
                       {"ARX_LINGER_S", "0"},
                       {"ARX_TIMEOUT_S", "50"},
                       {"ARX_LANE_TIMEOUT_MS", "12000"},
                       {"ARX_LOG", "info"},
                       {"WIRE_IDLE", "nap"}};
  if (options.link == Link::kTcp) defaults.insert({{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "en"}});
  if (options.link == Link::kRoce) defaults.insert({"ARX_IDLE_NAP_US", "2000"});
  extra.insert(settings_.begin(), settings_.end());
  extra.merge(defaults);
  if (!table) table = box % 2 ? 8 : 11;
  return *(newest_[box] = &ranks_.emplace_back(*cluster_, box, extra, table));
}

Rank &Boxes::Start(int box, const Settings &extra, int table) {
  Rank &rank = Spawn(box, extra, table);
  if (int result = rank.Init())
    throw std::runtime_error("init on " + rank.name() + " gave " + std::to_string(result));
  return rank;
}

void Boxes::StartAndSettle(const std::string &shape, int boxes) {
  for (int box = 0; box < boxes; box++) Start(box);
  int ends = 0;
  for (int box = 0; box < boxes; box++) {
    bool is_end = shape == "chain" && (box == 0 || box == boxes - 1);
    int lanes = shape == "switch" ? 2 * (boxes - 1) : is_end ? 2 : 4;
    at(box).AwaitLanes(lanes);
    ends += lanes;
  }
  for (int box = 0; box < boxes; box++) at(box).AwaitMap(ends / 2);
}

void Boxes::StartAll(const std::string &shape, int boxes) {
  Cable(shape, boxes);
  StartAndSettle(shape, boxes);
}

void Boxes::StartChain(int ranks) {
  Cable("ring", 4);
  StartAndSettle("chain", ranks);
}

void Boxes::AwaitRoutes() {
  for (const auto &to : newest_) {
    long node = static_cast<long>(to.second->Count().node);
    for (const auto &from : newest_)
      Await("a route from " + from.second->name() + " to " + to.second->name(),
            [&] { return from == to || Unpack<int>(from.second->Ask(Verb::kHops, node)) > 0; });
  }
}

void Boxes::Pull(int box, const std::string &port) {
  pulled_.emplace_back(box, port);
  cluster_->Cable(box, port, false);
}

void Boxes::Plug(int box, const std::string &port) {
  cluster_->Cable(box, port, true);
  pulled_.erase(std::remove(pulled_.begin(), pulled_.end(), std::pair(box, port)), pulled_.end());
}

void Boxes::ExchangeAll(const Traffic &traffic) {
  std::vector<Flow> flows;
  for (const auto &from : newest_)
    for (const auto &to : newest_)
      if (from != to) flows.emplace_back(*from.second, *to.second).Start(traffic);
  for (const Flow &flow : flows) flow.Finish();
  for (const Flow &flow : flows) flow.Close();
}

void Boxes::WarmRelay(int from, int to) {
  const auto before = at(to).Lanes();
  Flow flow(at(from), at(to));
  flow.Start({kEndless, 128 * kKiB, 128 * kKiB, 2});
  for (const arx_lane_report &was : before) {
    const std::string device = was.device;
    Await("relayed data on " + device, [&] {
      const auto lanes = at(to).Lanes();
      return std::any_of(lanes.begin(), lanes.end(), [&](const arx_lane_report &lane) {
        return lane.device == device && lane.received_bytes > was.received_bytes;
      });
    });
  }
  flow.Finish();
  flow.Close();
}

void Boxes::EndRanks() {
  std::vector<std::string> logs;  // from before the ranks see each other go
  for (const Rank &rank : ranks_) logs.push_back(HasFailure() ? rank.Log() : "");
  for (Rank &rank : ranks_) {
    // SIGCONT also discards a pending stop, such as the one that LeakSanitizer waits for in an exiting rank.
    if (rank.stopped()) rank.Signal(SIGCONT);
    if (HasFailure())
      rank.Signal(SIGKILL);
    else
      rank.Exit();
  }
  bool failed_before = HasFailure();
  for (Rank &rank : ranks_) {
    EXPECT_TRUE(Eventually([&] { return rank.Status() != kRunning; })) << rank.name() << " hangs on exit";
    EXPECT_TRUE(failed_before || rank.killed() || rank.Status() == 0)
        << rank.name() << " ended with " << rank.Status();
    EXPECT_FALSE(Mentions(rank.Lines(""), {"wire: misuse"}));
    rank.Signal(SIGKILL);
  }
  for (size_t i = 0; HasFailure() && i < ranks_.size(); i++) {
    constexpr size_t kShown = 6000;
    std::string log = failed_before ? logs[i] : ranks_[i].Log();
    if (log.size() > kShown) log.replace(kShown / 2, log.size() - kShown, "\n[...]\n");
    std::cout << "---- process " << i << ", on " << ranks_[i].name() << ", wait status " << ranks_[i].Status()
              << '\n'
              << log;
  }
  newest_.clear();
  ranks_.clear();
  for (const auto &[box, port] : std::exchange(pulled_, {}))  // the lab serves the next test too
    if (options.link == Link::kRoce) cluster_->Cable(box, port, true);
  cluster_.reset();
}

void Boxes::TearDown() { EndRanks(); }

}  // namespace rig
