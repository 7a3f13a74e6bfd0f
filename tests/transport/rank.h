// The tests' view of an agent, and of a connection between two.
#ifndef ARX_TESTS_TRANSPORT_RANK_H
#define ARX_TESTS_TRANSPORT_RANK_H

#include <map>

#include "nccl/common.h"
#include "tests/transport/cluster.h"

namespace rig {

using Settings = std::map<std::string, std::string>;

class Rank {
 public:
  // Starts a process on the box and loads the plugin, with no call to init.
  Rank(const Cluster &cluster, int box, const Settings &settings, int table);

  int box() const { return box_; }
  std::string name() const { return "box" + std::to_string(box_); }
  std::string Ask(Verb verb, long number = 0, const std::string &text = "", int id = 0) const;

  int Init() const { return Unpack<int>(Ask(Verb::kInit)); }
  int Finalize() const { return Unpack<int>(Ask(Verb::kFinalize)); }
  void Faults(const std::string &faults) const;

  Census Count() const { return Unpack<Census>(Ask(Verb::kCensus)); }
  int HopsTo(const Rank &other) const {
    return Unpack<int>(Ask(Verb::kHops, static_cast<long>(other.Count().node)));
  }

  // Those that lead to other boxes.
  std::vector<arx_lane_report> Lanes() const;
  arx_lane_report Lane(const std::string &device) const;
  void AwaitLanes(size_t count) const;

  // Waits until it has heard of that many lanes, on all boxes. Until then its routes can still change.
  void AwaitMap(int lanes) const;

  std::string Log() const { return cluster_.Ask(box_, {Verb::kLog, pid_}); }
  std::vector<std::string> Lines(const std::string &containing) const;

  void Signal(int signal);
  bool stopped() const { return stopped_; }
  void Kill();
  // It closes its connections and returns from main, or calls exit with them open. This does not wait.
  void Exit(bool abruptly = false);
  long Status() const { return Unpack<long>(cluster_.Ask(box_, {Verb::kStatus, pid_})); }
  bool killed() const { return killed_; }

 private:
  const Cluster &cluster_;
  int box_;
  std::unique_ptr<Channel> channel_;
  pid_t pid_;
  bool killed_ = false, exiting_ = false, stopped_ = false;
};

// One end of a connection.
struct Side {
  const Rank *rank;
  int id;

  EndState State() const { return Unpack<EndState>(rank->Ask(Verb::kState, 0, "", id)); }
  void Stream(Traffic traffic) const;
  void Close(Afterwards afterwards = Afterwards::kUnmapped) const;

  // NCCL's result.
  int AwaitFailure() const;
};

class Flow {
 public:
  // The receiver listens. Nothing here waits for the two ends to meet.
  Flow(const Rank &from, const Rank &to, bool connect = true);
  void Connect() const { sender.rank->Ask(Verb::kConnect, 0, handle, sender.id); }
  void AwaitConnected() const;

  // Start streams at both ends. Expect is for a test that starts each end itself.
  Flow &Start(const Traffic &traffic);
  Flow &Expect(const Traffic &traffic);

  // Waits until `messages` more have arrived.
  void AwaitProgress(long messages = 16) const;

  // Waits for every message, after cutting an endless stream short, and fails the test unless all were right.
  EndState Finish() const;
  EndState Run(const Traffic &traffic) { return Start(traffic).Finish(); }
  void Close() const;

  Side sender, receiver;
  std::string handle;

 private:
  EndState Healthy(const Side &side) const;
  void AwaitDone(const Side &side, long count) const;
  std::string Name() const { return "the flow from " + sender.rank->name() + " to " + receiver.rank->name(); }

  Traffic traffic_;
};

}  // namespace rig
#endif
