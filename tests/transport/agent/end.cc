#include "tests/transport/agent/end.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "base/clock.h"
#include "tests/transport/pattern.h"

namespace rig {
namespace {

constexpr size_t kGuardBytes = 64, kLineWords = 16;
constexpr char kGuard = 0x5a;
constexpr long kStopWatching = -1;

// NCCL passes output arguments that hold old values. 1 is also its hint that a completion is optional.
void *const kStale = reinterpret_cast<void *>(1);

bool IsGuard(const char *data, size_t bytes) {
  return data[0] == kGuard && !std::memcmp(data, data + 1, bytes - 1);
}

// Reads as the GPU does, with nothing that a thread sanitizer would count as ordering.
__attribute__((no_sanitize("thread"), noinline)) uint64_t Peek(const volatile uint64_t *word) {
  uint64_t value = *word;
  __sync_synchronize();
  return value;
}

}  // namespace

End::End(const Plugin &plugin, const std::string &handle)
    : plugin_(plugin), sends_(!handle.empty()), handle_(handle) {
  handle_.resize(NCCL_HANDLE_BYTES);
  if (!sends_) Succeeded(plugin_.Listen(handle_.data(), &listener_));
}

End::~End() {
  if (buffer_) munmap(buffer_, buffer_bytes_);
}

bool End::Succeeded(int result) {
  if (!state_.result) state_.result = result;
  return result == NCCL_SUCCESS;
}

void End::Complain(const char *what, long message) {
  if (wrong_++ < 5) fprintf(stderr, "agent: message %ld: %s\n", message, what);
}

bool End::Meet() {
  if (state_.connected || state_.result) return false;
  void *comm = nullptr;
  if (!Succeeded(sends_ ? plugin_.Connect(context_, handle_.data(), &comm)
                        : plugin_.Accept(listener_, &comm)))
    return false;
  if (!comm) return true;
  comm_ = comm;
  state_.connected = true;
  if (!sends_) Succeeded(plugin_.CloseListener(listener_));
  listener_ = nullptr;
  std::fill(handle_.begin(), handle_.end(), 0);  // NCCL frees it
  return false;
}

bool End::Prepare(const Traffic &traffic) {
  Release(Afterwards::kUnmapped);
  if (buffer_) munmap(buffer_, buffer_bytes_);
  traffic_ = traffic;
  state_ = {state_.connected, state_.result};
  last_done_at_ = 0;
  stride_ = (traffic.offset + std::max(traffic.most, traffic.capacity) + kGuardBytes + 127) / 128 * 128;
  buffer_bytes_ = stride_ * traffic.depth;
  void *map = mmap(nullptr, buffer_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (map == MAP_FAILED) throw std::runtime_error("no memory for a stream");
  buffer_ = static_cast<char *>(map);
  void *mr = nullptr;
  if (!state_.connected || !Succeeded(plugin_.Register(comm_, buffer_, buffer_bytes_, &mr))) return false;
  if (!mr) throw std::runtime_error("regMr gave NULL, for which NCCL skips deregMr");
  mr_ = mr;
  if (traffic.watched && !sends_) {
    Pattern(traffic, -1).Write(Slot(0));
    watched_message_ = 0;
    watcher_ = std::thread(&End::Watch, this, traffic);
  }
  return true;
}

// The bytes just past what the message may fill.
char *End::Guard(long message) const {
  return Slot(message) + std::min<size_t>(Pattern(traffic_, message).bytes(), traffic_.capacity);
}

bool End::Post() {
  long message = state_.posted;
  if (message >= traffic_.count || message - state_.done == traffic_.depth) return false;
  Pattern pattern(traffic_, message);
  void *request = kStale;
  if (sends_)
    pattern.Write(Slot(message));
  else
    std::memset(Guard(message), kGuard, kGuardBytes);
  if (!Succeeded(sends_ ? plugin_.Send(comm_, Slot(message), pattern.bytes(), mr_, &request)
                        : plugin_.Receive(comm_, Slot(message), traffic_.capacity, mr_, &request)) ||
      !request)
    return false;
  requests_[state_.posted++ % ARX_FLOW_DEPTH] = request;
  return true;
}

bool End::Reap() {
  long message = state_.done;
  if (message == state_.posted) return false;
  int done = -1, bytes = -1;
  bool succeeded = Succeeded(plugin_.Test(requests_[message % ARX_FLOW_DEPTH], &done, &bytes));
  if (succeeded && !done) return false;
  if (!sends_ && !IsGuard(Guard(message), kGuardBytes)) Complain("bytes past its end were written", message);
  if (!succeeded) return false;
  Pattern pattern(traffic_, message);
  if (done != 1 || (!sends_ && static_cast<size_t>(bytes) != pattern.bytes()))
    Complain("test gave a wrong size, or left `done` unwritten", message);
  else if (sends_)
    std::memset(Slot(message), 0, std::min(pattern.bytes(), kGuardBytes));  // the buffer is ours again
  else if (!pattern.Matches(Slot(message)))
    Complain("wrong bytes arrived", message);
  uint64_t now = arx_now();
  if (last_done_at_)
    state_.longest_gap_ms = std::max<long>(state_.longest_gap_ms, (now - last_done_at_) / ARX_MS);
  last_done_at_ = now;
  state_.bytes += static_cast<long>(pattern.bytes());
  watched_message_ = ++state_.done;
  return true;
}

bool End::Progress() {
  bool posted = false;
  while (!state_.result && Post()) posted = true;
  return (!state_.result && Reap()) || posted;
}

// LL needs each word to change at once, and LL128 needs a line's last word to change last. This waits at a
// line somewhat ahead of the last one that it saw arrive, so that it is there while the copy passes.
void End::Watch(Traffic traffic) {
  const auto *words = reinterpret_cast<const uint64_t *>(buffer_ + traffic.offset);
  size_t lines = traffic.most / (8 * kLineWords);
  for (long message; (message = watched_message_) != kStopWatching;) {
    Pattern before(traffic, message - 1), after(traffic, message);
    for (size_t line = message % 37; line < lines && watched_message_ == message;) {
      size_t last = (line + 1) * kLineWords - 1;
      bool flagged = Peek(words + last) == after.Word(last), sound = true;
      for (size_t i = last - 1; i + kLineWords > last && sound && i < last; i--) {
        uint64_t word = Peek(words + i);
        sound = word == after.Word(i) || (!flagged && word == before.Word(i));
      }
      if (!sound && watched_message_ == message)
        Complain("a word was torn, or came after its line's flag", message);
      watched_lines_ += flagged;
      line += flagged ? 37 : 0;
    }
    std::this_thread::yield();
  }
}

EndState End::State() const {
  EndState state = state_;
  state.wrong = wrong_ + (guarded_ && !IsGuard(buffer_, buffer_bytes_));
  state.watched_lines = watched_lines_;
  return state;
}

void End::Release(Afterwards afterwards) {
  watched_message_ = kStopWatching;
  if (watcher_.joinable()) watcher_.join();
  if (!mr_) return;
  if (plugin_.Deregister(comm_, mr_)) Complain("deregMr failed", state_.done);
  mr_ = nullptr;
  guarded_ = afterwards == Afterwards::kGuarded;
  if (guarded_)
    std::memset(buffer_, kGuard, buffer_bytes_);
  else if (mmap(buffer_, buffer_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
           MAP_FAILED)
    throw std::runtime_error("cannot unmap a buffer");
}

void End::Close(Afterwards afterwards) {
  Release(afterwards);
  if (comm_ && plugin_.Close(comm_, sends_)) Complain("closing failed", state_.done);
  comm_ = nullptr;  // a half-made connection is left as it is, as NCCL leaves it
}

}  // namespace rig
