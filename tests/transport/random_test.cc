// Seeded tests: cablings that nobody would think of, and messages of any size.
#include <random>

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

// A request's slot has another size at every use, and is read with no lock by the thread that tests it.
TEST_F(Random, SlotsAreReusedAtEverySize) {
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
