#include "tests/transport/rank.h"

#include <csignal>
#include <sstream>

#include "tests/transport/options.h"

namespace rig {

Rank::Rank(const Cluster &cluster, int box, const Settings &settings, int table)
    : cluster_(cluster), box_(box) {
  std::string environment;
  for (const auto &[variable, value] : settings) environment.append(variable + "=").append(value + "\n");
  channel_ = cluster.Open(box, {Verb::kSpawn}, environment);
  pid_ = Unpack<pid_t>(channel_->Receive());
  if (options.link == Link::kWire) Ask(Verb::kLoadWire, 0, BuildTree() + "/wire/libibverbs.so.1");
  Ask(Verb::kLoad, table, PluginPath());
}

std::string Rank::Ask(Verb verb, long number, const std::string &text, int id) const try {
  channel_->Send(Pack(Request{verb, id, number}) + text);
  return channel_->Receive();
} catch (const std::runtime_error &error) {
  throw std::runtime_error("the agent on " + name() + ": " + error.what());
}

void Rank::Faults(const std::string &faults) const {
  if (!Unpack<bool>(Ask(Verb::kFaults, 0, faults))) throw std::runtime_error("the wire refused " + faults);
}

std::vector<arx_lane_report> Rank::Lanes() const {
  std::string bytes = Ask(Verb::kLanes);
  std::vector<arx_lane_report> lanes;
  for (size_t i = 0; i < bytes.size() / sizeof(arx_lane_report); i++) {
    auto lane = Unpack<arx_lane_report>(bytes, i);
    if (lane.peer_box != name()) lanes.push_back(lane);
  }
  return lanes;
}

arx_lane_report Rank::Lane(const std::string &device) const {
  for (const arx_lane_report &lane : Lanes())
    if (lane.device == device) return lane;
  throw std::runtime_error(name() + " has no lane on " + device);
}

void Rank::AwaitLanes(size_t count) const {
  if (Eventually([&] { return Lanes().size() == count; })) return;
  std::string found;
  for (const arx_lane_report &lane : Lanes()) found.append(" ").append(lane.device);
  throw std::runtime_error(name() + " should have " + std::to_string(count) + " lanes, but has:" + found);
}

void Rank::AwaitMap(int lanes) const {
  Await(std::to_string(lanes) + " lanes in the map of " + name(),
        [&] { return Unpack<int>(Ask(Verb::kMappedLanes)) >= lanes; });
}

std::vector<std::string> Rank::Lines(const std::string &containing) const {
  std::istringstream log(Log());
  std::vector<std::string> lines;
  for (std::string line; std::getline(log, line);)
    if (line.find(containing) != std::string::npos) lines.push_back(line);
  return lines;
}

void Rank::Signal(int signal) {
  cluster_.Ask(box_, {Verb::kSignal, pid_, signal});
  if (signal == SIGSTOP || signal == SIGCONT) stopped_ = signal == SIGSTOP;
}

void Rank::Kill() {
  killed_ = true;
  Signal(SIGKILL);
  Await("a killed process to end", [this] { return Status() != kRunning; });
}

void Rank::Exit(bool abruptly) {
  if (!exiting_ && Status() == kRunning) channel_->Send(Pack(Request{Verb::kExit, 0, abruptly}));
  exiting_ = true;
}

void Side::Stream(Traffic traffic) const {
  traffic.seed += options.seed << 32 | id / 2;
  rank->Ask(Verb::kStream, 0, Pack(traffic), id);
}

void Side::Close(Afterwards afterwards) const {
  rank->Ask(Verb::kClose, static_cast<long>(afterwards), "", id);
}

int Side::AwaitFailure() const {
  EndState state = {};
  Await("an error on " + rank->name(), [&] { return (state = State()).result != NCCL_SUCCESS; });
  if (state.wrong) throw std::runtime_error("wrong bytes on " + rank->name() + " before the error");
  return state.result;
}

Flow::Flow(const Rank &from, const Rank &to, bool connect) {
  static int ends;
  sender = {&from, ends++};
  receiver = {&to, ends++};
  handle = to.Ask(Verb::kListen, 0, "", receiver.id);
  if (connect) Connect();
}

EndState Flow::Healthy(const Side &side) const {
  EndState state = side.State();
  if (!state.result && !state.wrong) return state;
  throw std::runtime_error(Name() + (&side == &sender ? ": its sender" : ": its receiver") + " has result " +
                           std::to_string(state.result) + " and " + std::to_string(state.wrong) +
                           " wrong messages, after " + std::to_string(state.done));
}

void Flow::AwaitConnected() const {
  Await(Name() + " to connect", [this] { return Healthy(sender).connected && Healthy(receiver).connected; });
}

Flow &Flow::Start(const Traffic &traffic) {
  receiver.Stream(traffic);
  sender.Stream(traffic);
  return Expect(traffic);
}

Flow &Flow::Expect(const Traffic &traffic) {
  traffic_ = traffic;
  return *this;
}

// A slow machine may take any time, as long as messages keep arriving.
void Flow::AwaitDone(const Side &side, long count) const {
  for (long done = Healthy(side).done; done < count;) {
    long before = done;
    Await(Name() + " to pass message " + std::to_string(done), [&] {
      Healthy(&side == &sender ? receiver : sender);
      return (done = Healthy(side).done) > before;
    });
    if (done < count) Eventually([&] { return (done = Healthy(side).done) >= count; }, 1s);
  }
}

void Flow::AwaitProgress(long messages) const { AwaitDone(receiver, Healthy(receiver).done + messages); }

EndState Flow::Finish() const {
  long count = traffic_.count;
  if (count == kEndless) {
    AwaitProgress(1);
    count = Unpack<EndState>(sender.rank->Ask(Verb::kHold, 0, "", sender.id)).posted + traffic_.depth;
    for (const Side &side : {receiver, sender}) side.rank->Ask(Verb::kLimit, count, "", side.id);
  }
  AwaitDone(receiver, count);
  AwaitDone(sender, count);
  return Healthy(receiver);
}

void Flow::Close() const {
  sender.Close();
  receiver.Close();
}

}  // namespace rig
