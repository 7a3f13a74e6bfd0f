#include "tests/transport/agent/agent.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/clock.h"
#include "tests/transport/agent/census.h"
#include "tests/transport/agent/end.h"
#include "tests/transport/agent/stranger.h"
#include "transport/datagram.h"

namespace rig {
namespace {

// Like NCCL's, it sleeps while it has nothing to do.
class ProgressThread {
 public:
  ProgressThread() : thread_(&ProgressThread::Run, this) {}

  ~ProgressThread() {
    Between([this] { stopping_ = true; });
    thread_.join();
  }

  // Runs `change` between two of the thread's rounds.
  template <typename Change>
  void Between(Change change) {
    waiting_ = true;
    std::lock_guard<std::mutex> hold(lock_);
    waiting_ = false;
    change();
    wake_.notify_one();
  }

  void Add(End *end) {
    Between([&] { ends_.push_back(end); });
  }

  void Remove(End *end) {
    Between([&] { ends_.erase(std::remove(ends_.begin(), ends_.end(), end), ends_.end()); });
  }

 private:
  void Run() {
    auto has_work = [this] { return std::any_of(ends_.begin(), ends_.end(), std::mem_fn(&End::Busy)); };
    for (;;) {
      bool moved = false;
      {
        std::unique_lock<std::mutex> hold(lock_);
        wake_.wait(hold, [&] { return stopping_ || has_work(); });
        if (stopping_) return;
        for (End *end : ends_) moved |= end->Progress();
      }
      if (!moved || waiting_) arx_sleep(50 * ARX_US);
    }
  }

  std::mutex lock_;
  std::condition_variable wake_;
  std::atomic<bool> waiting_{false};
  bool stopping_ = false;
  std::vector<End *> ends_;
  std::thread thread_;
};

class Agent {
 public:
  ~Agent() {
    while (!ends_.empty()) Close(ends_.begin()->first, Afterwards::kUnmapped);
  }

  // Polls the connections that are not yet made, and starts the streams that can. Whether any is left.
  bool Service() {
    meeting_.erase(std::remove_if(meeting_.begin(), meeting_.end(), [](End *end) { return !end->Meet(); }),
                   meeting_.end());
    for (auto stream = streams_.begin(); stream != streams_.end();) {
      auto &[end, traffic] = *stream;
      bool waits = std::count(meeting_.begin(), meeting_.end(), end);
      if (!waits && end->Prepare(traffic)) progress_.Add(end);
      stream = waits ? std::next(stream) : streams_.erase(stream);
    }
    return !meeting_.empty();
  }

  std::string Serve(const Request &request, const std::string &text) {
    switch (request.verb) {
      case Verb::kLoad: plugin_.Load(text, request.number); return "";
      case Verb::kLoadWire: return Pack((wire_ = dlopen(text.c_str(), RTLD_NOW | RTLD_LOCAL)) != nullptr);
      case Verb::kInit: return Pack(plugin_.Init());
      case Verb::kFinalize: return Pack(plugin_.Finalize());
      case Verb::kUnload: plugin_.Unload(); return "";
      case Verb::kCensus: return Pack(Count());
      case Verb::kLanes: return Lanes();
      case Verb::kHops: return Pack(Need(FIND(plugin_.library(), arx_fabric_reach))(request.number).hops);
      case Verb::kMappedLanes: return Pack(MappedLanes());
      case Verb::kFaults: return Pack(Need(FIND(wire_, wire_set_faults))(text.c_str()));
      case Verb::kLimitMemlock: return Pack(LimitMemlock(request.number));
      case Verb::kFork:
        if (!fork())
          for (;;) pause();
        return "";
      case Verb::kPorts: return ListeningPorts();
      case Verb::kConfine: return Pack(Confine(request.number));
      case Verb::kCores: return CoresOf(text);
      case Verb::kHoldScans: HoldScans(request.number); return "";
      case Verb::kSendGarbage: return Pack(SendGarbage(text, request.number));
      case Verb::kTune: return Pack(plugin_.Tune(request.id, request.number));
      case Verb::kPrice: {
        auto costs = Unpack<Costs>(text);
        int result = plugin_.Price(request.id, &costs);
        return Pack(result) + Pack(costs);
      }
      case Verb::kUntune: return Pack(plugin_.Untune(request.id));
      case Verb::kListen:
      case Verb::kConnect:
        meeting_.push_back(&ends_.try_emplace(request.id, plugin_, text).first->second);
        return meeting_.back()->handle();
      case Verb::kClose: Close(request.id, static_cast<Afterwards>(request.number)); return "";
      default: return ServeEnd(&ends_.at(request.id), request, text);
    }
  }

 private:
  template <typename Function>
  static Function Need(Function function) {
    if (!function) throw std::runtime_error("the library for that request is not loaded");
    return function;
  }

  static bool Confine(long mask) {
    cpu_set_t cores = {};
    for (int core = 0; mask >> core; core++)
      if (mask >> core & 1) CPU_SET(core, &cores);
    return sched_setaffinity(0, sizeof cores, &cores) == 0;
  }

  static bool LimitMemlock(rlim_t bytes) {
    rlimit limit = {bytes, bytes};
    return setrlimit(RLIMIT_MEMLOCK, &limit) == 0;
  }

  std::string ServeEnd(End *end, const Request &request, const std::string &text) {
    if (request.verb == Verb::kStream) {
      progress_.Remove(end);
      streams_[end] = Unpack<Traffic>(text);
      return "";
    }
    EndState state;
    progress_.Between([&] {
      state = end->State();
      if (request.verb != Verb::kState)
        end->Limit(request.verb == Verb::kHold ? state.posted : request.number);
    });
    return Pack(state);
  }

  // A guarded end stays, so that its buffer can be looked at later.
  void Close(int id, Afterwards afterwards) {
    End *end = &ends_.at(id);
    progress_.Remove(end);
    meeting_.erase(std::remove(meeting_.begin(), meeting_.end(), end), meeting_.end());
    streams_.erase(end);
    end->Close(afterwards);
    if (afterwards == Afterwards::kUnmapped) ends_.erase(id);
  }

  Census Count() const {
    Census census = {};
    if (auto counters = FIND(plugin_.library(), arx_fabric_counters)) census.fabric = counters();
    if (auto address = FIND(plugin_.library(), arx_fabric_address)) census.node = address().node;
    if (auto count = FIND(wire_, wire_count)) census.wire = count();
    TakeCensus(&census);
    return census;
  }

  std::string Lanes() const {
    std::vector<arx_lane_report> lanes(256);
    size_t count = Need(FIND(plugin_.library(), arx_fabric_lanes))(lanes.data(), lanes.size());
    return {reinterpret_cast<const char *>(lanes.data()), count * sizeof lanes[0]};
  }

  int MappedLanes() const {
    auto map = std::make_unique<arx_map>();
    Need(FIND(plugin_.library(), arx_fabric_map))(map.get());
    int ends = 0;
    for (int node = 0; node < map->count; node++)
      for (int edge = 0; edge < map->nodes[node].edge_count; edge++)
        ends += map->far_end[node][edge] != ARX_NO_NODE;
    return ends / 2;
  }

  Plugin plugin_;
  void *wire_ = nullptr;
  std::map<int, End> ends_;
  std::vector<End *> meeting_;
  std::map<End *, Traffic> streams_;  // that have not started
  ProgressThread progress_;
};

}  // namespace

void RunAgent(const Channel &test) {
  CountAllocations();
  Agent agent;
  for (;;) {
    if (!test.Readable(agent.Service() ? 1 : -1)) continue;
    std::string frame = test.Receive();
    auto request = Unpack<Request>(frame);
    if (request.verb == Verb::kExit && request.number) exit(0);
    if (request.verb == Verb::kExit) return;
    test.Send(agent.Serve(request, frame.substr(sizeof request)));
  }
}

}  // namespace rig
