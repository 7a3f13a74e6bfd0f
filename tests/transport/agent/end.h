// One end of a connection, and the checked stream of messages on it.
//
// As in NCCL, a service thread sets it up, registers and closes, while a progress thread posts and tests.
#ifndef ARX_TESTS_TRANSPORT_AGENT_END_H
#define ARX_TESTS_TRANSPORT_AGENT_END_H

#include <atomic>
#include <string>
#include <thread>

#include "tests/transport/agent/plugin.h"
#include "tests/transport/protocol.h"

namespace rig {

class End {
 public:
  // An empty handle makes the receiving end.
  End(const Plugin &plugin, const std::string &handle);
  ~End();
  const std::string &handle() const { return handle_; }

  // ---- For the service thread, while the progress thread does not have this end ----

  // Whether it still awaits the other end.
  bool Meet();

  // Registers a buffer for the stream. False if that failed.
  bool Prepare(const Traffic &traffic);
  void Close(Afterwards afterwards);

  // ---- For the progress thread, or under its lock ----

  // Whether anything happened.
  bool Progress();
  bool Busy() const { return !state_.result && state_.done < traffic_.count; }
  void Limit(long count) { traffic_.count = count; }
  EndState State() const;

 private:
  char *Slot(long message) const { return buffer_ + message % traffic_.depth * stride_ + traffic_.offset; }
  char *Guard(long message) const;
  bool Succeeded(int result);
  void Complain(const char *what, long message);
  bool Post();
  bool Reap();
  void Watch(Traffic traffic);
  void Release(Afterwards afterwards);

  const Plugin &plugin_;
  void *const context_ = plugin_.context();
  const bool sends_;
  std::string handle_;
  void *listener_ = nullptr, *comm_ = nullptr, *mr_ = nullptr, *requests_[ARX_FLOW_DEPTH] = {};
  Traffic traffic_ = {0};
  char *buffer_ = nullptr;
  size_t stride_ = 0, buffer_bytes_ = 0;
  bool guarded_ = false;
  EndState state_ = {};
  uint64_t last_done_at_ = 0;

  std::thread watcher_;
  std::atomic<long> watched_message_{0}, watched_lines_{0}, wrong_{0};
};

}  // namespace rig
#endif
