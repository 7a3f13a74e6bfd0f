// Faults in any order, on rings, chains and switches of 2 to 16 boxes.
#include <array>
#include <utility>

#include "tests/transport/sim/scenario.h"

namespace sim {
namespace {

constexpr int kFaultsPerSeed = 25;
constexpr uint64_t kPause = 600_ms;

struct Soak : Scenario {
  explicit Soak(uint64_t seed)
      : Scenario(seed),
        shape(std::array{"ring", "chain", "switch"}[seed % 3]),
        boxes(2 + static_cast<int>(seed / 3 % 15)) {
    config.timeout = 12_s;
    config.lane_timeout = 1_s;
    config.incast_bytes =
        seed % 2 ? 256 * kKiB : 4 * kMiB;  // under the first, the longest messages are sliced
    latency *= 4;
  }

  int AnyBox() { return static_cast<int>(Below(boxes)); }

  // Half the time, one that a flow starts at.
  int Victim() { return Below(2) ? AnyBox() : streams[Below(streams.size())]->sender.process.box; }

  Stream *NewStream() {
    int from = AnyBox(), apart = Below(2) ? 1 : 1 + static_cast<int>(Below(boxes - 1));
    Stream &stream =
        Stream::Listen(at(from), at((from + apart) % boxes), Below(4) ? 0 : ARX_FLOW_BATCH_CTS).Connect();
    stream.Start(Below(2) ? Mixed(kEndless)
                          : Traffic{kEndless, 0, 512, 1 + static_cast<long>(Below(ARX_FLOW_DEPTH))});
    stream.sender.pause = kPause;
    return &stream;
  }

  // Each survivor of a flow with it must fail in time. The test waits for that only now and then.
  void Replace(int box, bool killed) {
    Process &old = at(box);
    killed ? old.Kill() : old.Exit(Below(2));
    Start(box);
    for (Stream *&stream : streams) {
      if (&stream->sender.process != &old && &stream->receiver.process != &old) continue;
      bereft.emplace_back(&stream->sender.process == &old ? &stream->receiver : &stream->sender, now);
      stream = NewStream();
    }
    // Flows that it relays would keep it from exiting.
    At(now + 2_s, [&old] { old.Kill(); });
  }

  void CheckTheBereft() {
    for (auto [end, since] : bereft) {
      if (end->wrong) throw std::runtime_error("wrong bytes before a peer's end");
      if (end->met && !end->process.gone() && !end->error.status && now > since + config.timeout + 8_s)
        throw std::runtime_error(end->process.name + " still waits for a peer that has ended");
    }
  }

  // Mostly just past the time limit. A relay cannot be told from a dead one before it has its lanes.
  void FreezeLong(int box) {
    AwaitAllLanes();
    RunFor(100_ms);
    const uint64_t time = Below(24) ? config.timeout + Below(3_s) : Below(600_s);
    at(box).Freeze(true);
    for (Stream *stream : streams) stream->sender.pause = time / 8;
    RunFor(time);
    for (Stream *stream : streams) stream->sender.pause = kPause;
    at(box).Freeze(false);
    for (auto &[end, since] : bereft) since = now;
  }

  bool AllHaveMet() {
    return std::all_of(streams.begin(), streams.end(), [](Stream *stream) {
      Process &from = stream->sender.process, &to = stream->receiver.process;
      return from.HopsTo(to) && to.HopsTo(from);
    });
  }

  // With a LAN that every process may use, now and then for longer than the time limit.
  void StayCutOff() {
    if (!lan_is_up || !all_have_met || config.ports.rdma_disabled || Below(2)) return;
    RunFor(config.timeout + Below(3_s));
    AwaitProgress(ARX_FLOW_DEPTH + 1);
  }

  // Returns a function that ends the fault.
  std::function<void()> Inject() {
    int box = Victim(), port = shape == "switch"                            ? 0
                               : shape == "chain" && box % (boxes - 1) == 0 ? !box
                                                                            : static_cast<int>(Below(2));
    Nic &one = nic(box, port, static_cast<int>(Below(2)));
    Stream *&stream = streams[Below(streams.size())];
    all_have_met = AllHaveMet();
    lanes_changed_at = now;
    for (Process &process : processes) process.Poke();
    RunFor(Below(10 * latency));
    switch (Below(15)) {
      case 0: Plug(box, port, false); return [=] { Plug(box, port, true); };
      case 1:
      case 2: Plug(one, false); return [&] { Plug(one, true); };
      case 3:
        for (int both : {0, 1}) Plug(box, both, false);
        StayCutOff();
        return [=] {
          for (int both : {0, 1}) Plug(box, both, true);
        };
      case 4: one.mute = true; return [&] { one.mute = false; };
      case 5: one.hung = true; return [&] { one.hung = false; };
      case 6: one.deaf = true; return [&] { one.deaf = false; };
      case 7: one.ns_per_kib = 100U << Below(10); break;
      case 8:
        if (!Below(4)) FreezeLong(box);
        at(box).Freeze(true);
        return [=] { at(box).Freeze(false); };
      case 9: Replace(box, Below(3)); break;
      case 10:
        one.drops_tcp = true, one.drops_udp = Below(2);
        return [&] { one.drops_tcp = one.drops_udp = false; };
      case 11: {
        Process &passing = Start(box);
        passing.passing = true;
        return [&passing, this] { Below(2) ? passing.Kill() : passing.Exit(true); };
      }
      case 12:
        HotPlug(box, false);
        StayCutOff();
        return [=] { HotPlug(box, true); };
      case 13:
        for (int both : {0, 1}) Plug(box, both, false);
        RunFor(Below(config.lane_timeout));
        PlugLan(box, false);
        return [=] {
          PlugLan(box, lan_is_up);
          for (int both : {0, 1}) Plug(box, both, true);
        };
      default:
        (Below(2) ? stream->sender : stream->receiver).Close();
        aborted.push_back(std::exchange(stream, NewStream()));
    }
    return [] {};
  }

  // Most faults come before the fabric has got over the last, and some outlast the lanes' time limit.
  void Endure() {
    lan_is_up = Below(2);
    StartAll(shape, boxes);
    for (int i = 0; i < 4; i++) streams.push_back(NewStream());
    uint64_t healthy_at = now;
    for (int fault = 0; fault < kFaultsPerSeed; fault++) {
      std::function<void()> cure = Inject();
      RunFor(Below(Below(8) ? 60_ms : 2500_ms));
      cure();
      if (Below(4) && now < healthy_at + 2_s) continue;
      AwaitProgress(ARX_FLOW_DEPTH + 1);  // more than can have been on their way
      CheckTheBereft();
      healthy_at = now;
    }
  }

  const std::string shape;
  const int boxes;
  bool all_have_met = false;  // as the fault began
  std::vector<std::pair<End *, uint64_t>> bereft;
  std::vector<Stream *> aborted;
};

// FAULTS in the environment says how many.
SCENARIO_OF(Soak, Soak, FaultsCauseNoHangNoWrongByteAndNoGrowth, Option("FAULTS", 500) / kFaultsPerSeed) {
  Endure();
  Finish();
  if (!Below(4)) RunFor(config.timeout + 8_s), CheckTheBereft();
  for (Stream *stream : aborted)
    EXPECT_TRUE((stream->sender.flow ? stream->receiver : stream->sender).Clean());
  for (Process &process : processes)
    while (!process.ends.empty()) process.ends.back()->Close();
  for (int box = 0; box < boxes; box++) {
    Process &process = at(box);
    Await(process.name + " to hold no more than its lanes need", [&] {
      const inside held = inside_look(process.fabric);
      const size_t lanes = process.Lanes().size();
      return !process.Count().flows && !held.waiting && held.lanes == lanes &&
             process.verbs_objects <= 6 * static_cast<long>(lanes);
    });
  }
  AwaitAllLanes();
}

TEST(Soak, ASeedReplaysTheSameRun) {
  struct Replay : Soak {
    using Soak::Soak;
    void Body() override { Endure(); }
  };
  auto story = [](uint64_t seed) {
    Replay replay(seed);
    replay.Body();
    std::string all;
    for (const Process &process : replay.processes)
      for (const Process::Event &event : process.events) all += std::to_string(event.time) + event.words;
    return all;
  };
  EXPECT_TRUE(story(6) == story(6));
  EXPECT_FALSE(story(6) == story(6 + 45));
}

}  // namespace
}  // namespace sim
