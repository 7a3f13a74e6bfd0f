// A flow between two simulated processes, and the checked messages on it.
#ifndef ARX_TESTS_TRANSPORT_SIM_STREAM_H
#define ARX_TESTS_TRANSPORT_SIM_STREAM_H

#include <set>

#include "tests/transport/pattern.h"
#include "tests/transport/sim/world.h"

namespace sim {

using rig::kEndless, rig::kKiB, rig::kMiB, rig::Traffic;

// Each end wipes a buffer as soon as it has it back, so that a late read shows as wrong bytes and a late
// write as a buffer that is not clean.
class End {
 public:
  End(Process &on, bool is_sender) : process(on), sends_(is_sender) {}

  // Begins a series of messages. The last one must be over.
  void Start(const Traffic &traffic);
  void Limit(long count);
  void Await() { arx_await(requests_[done % ARX_FLOW_DEPTH]); }
  void Deregister();
  void Close(const arx_error *reason = nullptr);

  // On its process's turn. Returns whether anything happened.
  bool Step();

  // The NIC has written there, a whole write or a torn piece of one. A reader that polls the memory relies on
  // every word that lands being the pending message's.
  void Written(const char *at, size_t length, bool whole);

  // Waits for the flow to fail, and returns why.
  std::string AwaitFailure(arx_status expected = ARX_ERROR_REMOTE, uint64_t limit = 60_s);
  bool Clean() const;

  Process &process;
  arx_flow *flow = nullptr;
  bool met = false, lost = false;
  arx_error error = {};
  long posted = 0, done = 0, bytes = 0, wrong = 0;
  long rewritten = 0;  // messages that the NIC wrote a second time
  long overruns = 0;   // of `wrong`, those that went past the receive
  uint64_t failed_at = 0, done_at = 0, longest_gap = 0;
  uint64_t pause = 0;  // the most between bursts of sends; a lane that comes or goes ends it

 private:
  friend class Stream;
  char *Slot(long message) { return &buffer_[message % traffic_.depth * stride_]; }
  bool Ok(arx_status status);
  bool Post();
  bool Reap();

  const bool sends_;
  Traffic traffic_ = {0};
  std::vector<char> buffer_;
  size_t stride_ = 0;
  arx_region *region_ = nullptr;
  arx_request *requests_[ARX_FLOW_DEPTH] = {};
  std::set<long> written_;  // pending messages that the NIC has written
  uint64_t resume_at_ = 0;
};

class Stream {
 public:
  // The receiver listens. The stream lasts as long as the world.
  static Stream &Listen(Process &from, Process &to, unsigned flags = 0);
  Stream &Connect();
  Stream &Start(const Traffic &traffic);

  // These throw if either end has failed, or a message was wrong.
  void Check() const;
  Stream &AwaitProgress(long messages = 20);
  long Finish();  // cuts an endless series short, and returns the bytes of all
  long Run(const Traffic &traffic) { return Start(traffic).Finish(); }
  void Close();

  Stream(Process &from, Process &to) : sender(from, true), receiver(to, false) {}
  End sender, receiver;
  char handle[ARX_HANDLE_BYTES] = {};

 private:
  std::string Name() const { return "the flow from " + sender.process.name + " to " + receiver.process.name; }
};

inline Stream &Flow(Process &from, Process &to) { return Stream::Listen(from, to, 0).Connect(); }

}  // namespace sim
#endif
