// Seeded tests: cablings that nobody would think of, and faults in any order.
#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

class Dice {
 public:
  explicit Dice(long seed) : engine_(seed) {}
  int Below(int limit) { return static_cast<int>(engine_() % limit); }

 private:
  std::mt19937 engine_;
};

// A ring or chain of 2 to 6 boxes in any order, any port to any port, or a switch.
class RandomCabling {
 public:
  explicit RandomCabling(long seed) : dice_(seed), spark_names_(dice_.Below(4)) {
    int boxes = 2 + dice_.Below(5);
    lanes.resize(boxes);
    std::vector<Plug> out;
    for (int box = 0; box < boxes; box++)
      out.insert(out.begin() + dice_.Below(box + 1), {box, dice_.Below(2)});
    int shape = dice_.Below(4);
    if (shape == 0) Join("switch", out);
    for (int i = 0; shape != 0 && i < boxes - (shape == 1); i++)
      Join("lane", {out[i], {out[(i + 1) % boxes].box, 1 - out[(i + 1) % boxes].port}});
  }

  std::string text;
  std::vector<int> lanes;  // that each box should find

 private:
  struct Plug {
    int box, port;
  };

  enum Plan { kUsual, kTiny, kOneSubnetEverywhere, kZeroconf, kIpv6, kTwoAddresses, kLinkLocalOnly, kPlans };

  std::string Addresses(Plan plan, int end, int ends) const {
    std::string net = std::to_string(segments_), host = std::to_string(end + 1);
    switch (plan) {
      case kUsual: return ",10.77." + net + "." + host + "/24";
      case kTiny: return ",172.16." + net + "." + (ends > 2 ? host + "/29" : std::to_string(end) + "/31");
      case kOneSubnetEverywhere: return ",192.168." + net + "." + host + "/16";
      case kZeroconf: return ",169.254." + net + "." + host + "/16";
      case kIpv6: return ",fd00:" + net + "::" + host + "/64";
      case kTwoAddresses: return ",10." + host + "." + net + ".9/24,10.99." + net + "." + host + "/24";
      default: return "";
    }
  }

  // One cable, or one switch: one lane or two, each with an address plan of its own.
  void Join(const std::string &kind, const std::vector<Plug> &plugs) {
    int ends = static_cast<int>(plugs.size()), crossed = kind == "lane" && dice_.Below(4) == 0;
    int missing = dice_.Below(8);
    for (int root : {0, 1}) {
      if (root == missing) continue;
      auto plan = static_cast<Plan>(dice_.Below(kPlans));
      segments_++;
      text += kind;
      for (int end = 0; end < ends; end++) {
        const int mtus[] = {9000, 9000, 4200, 1500}, own_root = root ^ (crossed & end);
        auto [box, port] = plugs[end];
        text += " " + std::to_string(box) + ",";
        text += spark_names_ ? Interface(port, own_root) : "ens" + std::to_string(2 * port + own_root);
        text += Addresses(plan, end, ends) + ",mtu=" + std::to_string(mtus[dice_.Below(4)]);
        lanes[box] += ends - 1;
      }
      text += "\n";
    }
  }

  Dice dice_;
  bool spark_names_;
  int segments_ = 0;
};

using Random = Boxes;

TEST_F(Random, CablingsAndAddressPlans) {
  for (long seed = options.seed; seed < options.seed + options.cablings && !HasFailure(); seed++) {
    RandomCabling cabling(seed);
    SCOPED_TRACE("repeat with --cablings=1 --seed=" + std::to_string(seed) + "\n" + cabling.text);
    Cable(cabling.text, static_cast<int>(cabling.lanes.size()));
    try {
      for (int box = 0; box < cluster_->size(); box++) Start(box);
      for (int box = 0; box < cluster_->size(); box++) at(box).AwaitLanes(cabling.lanes[box]);
      ExchangeAll({6, 0, 300 * kKiB, 2});
    } catch (const std::runtime_error &error) {
      FAIL() << error.what();  // here, so that it shows the cabling
    }
  }
}

// Boxes 0 to 2 of a ring exchange data throughout. Box 3 only relays, and so may be killed.
class Soak : public Boxes {
 protected:
  // Injects one fault, and returns its cure and whether every flow has a route meanwhile.
  std::pair<std::function<void()>, bool> Inject() {
    int box = dice_.Below(4), port = dice_.Below(2), root = dice_.Below(2);
    switch (dice_.Below(options.link == Link::kWire ? 6 : 5)) {
      case 0: return {Cut(box, std::to_string(port)), true};
      case 1: return {Cut(box, Interface(port, root)), true};
      case 2: return {[first = Cut(box, "0"), second = Cut(box, "1")] { first(), second(); }, box == 3};
      case 3: at(3).Kill(); return {[this] { Start(3); }, true};
      case 4: at(box).Signal(SIGSTOP); return {[this, box] { at(box).Signal(SIGCONT); }, box == 3};
      default:
        at(box).Faults(Hca(port, root) + ":mute=1");
        return {[this, box, port, root] { at(box).Faults(Hca(port, root) + ":mute=0"); }, true};
    }
  }

  std::function<void()> Cut(int box, const std::string &port) {
    Pull(box, port, /*wait=*/false);
    return [this, box, port] { Plug(box, port, /*wait=*/false); };
  }

  // Most faults come before the fabric has got over the last.
  void Endure(long faults) {
    for (long i = 0; i < faults; i++) {
      auto [cure, routable] = Inject();
      int length = dice_.Below(16);
      std::this_thread::sleep_for(length == 0 ? 500ms : 1ms * dice_.Below(40));
      if (routable && length < 4) AwaitProgress();
      cure();
      if (dice_.Below(4) == 0) AwaitProgress();
    }
    for (int box = 0; box < 4; box++) at(box).AwaitLanes(4);
    AwaitProgress();
  }

  // Of the first three boxes, with every lane up and warm. A busy machine can lose one to the short timeout.
  std::vector<Census> CountWhileWhole() {
    auto count = [&] { return std::vector<Census>{at(0).Count(), at(1).Count(), at(2).Count()}; };
    auto lost_none = [](const Census &a, const Census &b) {
      return a.fabric.lanes_lost == b.fabric.lanes_lost;
    };
    for (int attempt = 0; attempt < 10; attempt++) {
      const auto first = count();
      for (int box = 0; box < 4; box++) at(box).AwaitLanes(4);
      for (int box = 0; box < 3; box++) WarmRelay((box + 2) % 4, box);
      auto last = count();
      if (std::equal(first.begin(), first.end(), last.begin(), lost_none)) return last;
    }
    throw std::runtime_error("lanes keep being lost, with no fault");
  }

  void AwaitProgress() const {
    for (const Flow &flow : flows_) flow.AwaitProgress(9);
  }

  Dice dice_{options.seed};
  std::vector<Flow> flows_;
};

TEST_F(Soak, FaultsCauseNoHangNoWrongByteAndNoGrowth) {
  settings_ = {{"ARX_TIMEOUT_S", "120"}};
  if (options.link != Link::kRoce) settings_["ARX_LANE_TIMEOUT_MS"] = "300";
  StartAll("ring", 4);
  ExchangeAll(Mixed(40));
  auto before = CountWhileWhole();
  for (auto [from, to] : {std::pair{0, 2}, {2, 0}, {0, 1}, {1, 2}})
    flows_.emplace_back(at(from), at(to)).Start({kEndless, 0, 512 * kKiB});
  Endure(options.faults);
  for (const Flow &flow : flows_) flow.Finish();
  for (const Flow &flow : flows_) flow.Close();
  for (int box = 0; box < 3; box++) {
    before[box].wire.regions += 4 * 2;  // a lane's relay buffers are registered with another at first use
    ExpectNoGrowth(at(box), before[box]);
    Census after = at(box).Count();
    std::cout << at(box).name() << " lost " << after.fabric.lanes_lost << " lanes; its heap grew by "
              << after.heap_bytes - before[box].heap_bytes << " bytes\n";
  }
}

// A request's slot has another size at every use, and is read with no lock by the thread that tests it.
TEST_F(Soak, SlotsAreReusedAtEverySize) {
  StartAll("ring", 2);
  Flow flow(at(0), at(1));
  for (long depth : {1L, 8L, long{ARX_FLOW_DEPTH}}) {
    flow.Start({kEndless, 0, kMiB, depth});
    for (long done = 0; done < options.messages / 3; done += 100) flow.AwaitProgress(100);
    flow.Finish();
  }
}

}  // namespace
}  // namespace rig
