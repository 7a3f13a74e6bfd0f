// What scripts/demo shows: the built plugin, called as NCCL calls it, on an emulated ring of four.
#include <deque>
#include <iostream>

#include "tests/transport/fixture.h"

namespace rig {
namespace {

constexpr int kBoxes = 4;

uint64_t Mib(uint64_t bytes) { return (bytes + kMiB / 2) / kMiB; }

void ShowNewLines(const std::deque<Rank> &ranks) {
  static size_t shown[kBoxes];
  for (const Rank &rank : ranks) {
    std::vector<std::string> lines = rank.Lines("");
    for (size_t &next = shown[rank.box()]; next < lines.size(); next++)
      std::cout << "  " << lines[next] << '\n';
  }
}

void ExchangeAll(const std::deque<Rank> &ranks) {
  std::cout << "\nEvery box sends 16 MiB to every other, and each byte is checked.\n";
  std::vector<Flow> flows;
  for (const Rank &from : ranks)
    for (const Rank &to : ranks)
      if (&from != &to) flows.emplace_back(from, to).Start({16, kMiB});
  for (const Flow &flow : flows) flow.Finish();
  for (const Rank &rank : ranks) {
    std::cout << "  " << rank.name() << " relayed " << Mib(rank.Count().fabric.relayed_bytes)
              << " MiB, and sent";
    for (const arx_lane_report &lane : rank.Lanes())
      std::cout << "  " << lane.device << ": " << Mib(lane.sent_bytes);
    std::cout << '\n';
  }
  ShowNewLines(ranks);
}

void PullACable(const Cluster &cluster, const std::deque<Rank> &ranks) {
  std::cout << "\nWhile box0 sends to box1, the cable between them is pulled.\n";
  Flow flow(ranks[0], ranks[1]);
  flow.Start({kEndless, kMiB}).AwaitProgress();
  cluster.Cable(0, "1", false);
  ranks[0].AwaitLanes(2);
  flow.AwaitProgress();
  ShowNewLines(ranks);
  std::cout << "  The data now goes the other way round, in " << ranks[0].HopsTo(ranks[1]) << " hops.\n";
  cluster.Cable(0, "1", true);
  Await("the cable to be used again", [&] { return ranks[0].HopsTo(ranks[1]) == 1; });
  flow.AwaitProgress();
  EndState end = flow.Finish();
  std::cout << "  With the cable back it takes 1 hop again. All " << end.bytes / kMiB
            << " MiB arrived intact; the longest pause was " << end.longest_gap_ms << " ms.\n";
}

void Show() {
  std::cout << std::unitbuf
            << "    box0 == box1\n"
               "     ||      ||      Each cable has two lanes, one on each PCIe root.\n"
               "    box3 == box2     No cable joins box0 and box2, or box1 and box3.\n";
  Cluster cluster("ring", kBoxes);
  std::deque<Rank> ranks;
  for (int box = 0; box < kBoxes; box++) {
    Settings settings = {
        {"NCCL_HOSTID", "box" + std::to_string(box)}, {"ARX_IDLE_SPIN_MS", "0"}, {"WIRE_IDLE", "nap"}};
    if (ranks.emplace_back(cluster, box, settings, 11).Init()) throw std::runtime_error(ranks.back().Log());
  }
  for (const Rank &rank : ranks) rank.AwaitLanes(4);
  ExchangeAll(ranks);
  PullACable(cluster, ranks);
}

}  // namespace
}  // namespace rig

int main() try {
  rig::Show();
  return 0;
} catch (const std::exception &error) {
  std::cerr << "The demo failed: " << error.what() << '\n';
  return 1;
}
