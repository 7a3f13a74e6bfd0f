#include "tests/transport/sim/stream.h"

#include <algorithm>
#include <stdexcept>

namespace sim {
namespace {

constexpr size_t kGuardBytes = 64;

bool IsWiped(const char *data, size_t bytes) {
  return !bytes || (!data[0] && !memcmp(data, data + 1, bytes - 1));
}

}  // namespace

void End::Written(const char *at, size_t length, bool whole) {
  const size_t offset = reinterpret_cast<uintptr_t>(at) - reinterpret_cast<uintptr_t>(buffer_.data());
  if (sends_ || offset >= buffer_.size()) return;
  const long message =
      done + (static_cast<long>(offset / stride_) - done % traffic_.depth + traffic_.depth) % traffic_.depth;
  if (whole && at == Slot(message)) rewritten += !written_.insert(message).second;
  const size_t in_message = offset % stride_;
  const uint64_t word = rig::Pattern(traffic_, message).Word(in_message / sizeof word);
  if (in_message % sizeof word == 0 && traffic_.count)
    wrong += message >= posted || memcmp(at, &word, std::min(length, sizeof word)) != 0;
}

void End::Start(const Traffic &traffic) {
  Deregister();
  traffic_ = traffic;
  stride_ = std::max(traffic.most, traffic.capacity) + kGuardBytes;
  buffer_.assign(stride_ * traffic.depth, 0);
  posted = done = bytes = 0;
  process.Poke();
}

void End::Limit(long count) {
  traffic_.count = count;
  process.Poke();
}

void End::Deregister() {
  if (flow && !process.gone()) process.Do([this] { arx_deregister(flow, region_); });
  region_ = nullptr;
  traffic_.count = 0;
}

void End::Close(const arx_error *reason) {
  if (process.gone()) return;
  process.Do([&] { arx_flow_close(flow, reason); });
  flow = nullptr;
  process.ends.erase(std::remove(process.ends.begin(), process.ends.end(), this), process.ends.end());
  process.Poke();
  std::fill(buffer_.begin(), buffer_.end(), 0);
}

bool End::Ok(arx_status status) {
  if (status <= ARX_AGAIN) return status == ARX_OK;
  error = *arx_flow_error(flow);
  lost = arx_flow_is_lost(flow);
  failed_at = world->now;
  return false;
}

bool End::Post() {
  if (posted >= traffic_.count || posted - done == traffic_.depth) return false;
  if (world->now < resume_at_ && world->now > world->lanes_changed_at + 20 * world->latency)
    return process.PokeAt(resume_at_), false;
  rig::Pattern pattern(traffic_, posted);
  char *data = Slot(posted);
  arx_request **request = &requests_[posted % ARX_FLOW_DEPTH];
  if (posted >= traffic_.depth)
    wrong += !IsWiped(data, rig::Pattern(traffic_, posted - traffic_.depth).bytes());
  if (sends_) pattern.Write(data);
  if (!Ok(sends_ ? arx_send(flow, data, pattern.bytes(), region_, request)
                 : arx_recv(flow, data, traffic_.capacity, region_, request)))
    return false;
  if (++posted % traffic_.depth == 0 && pause) resume_at_ = world->now + world->Below(pause);
  return true;
}

bool End::Reap() {
  size_t size = 0;
  if (done == posted) return false;
  arx_status status = arx_test(requests_[done % ARX_FLOW_DEPTH], &size);
  if (status != ARX_AGAIN && !sends_ && !IsWiped(Slot(done) + traffic_.capacity, kGuardBytes))
    overruns++, wrong++;
  if (!Ok(status)) return false;
  rig::Pattern pattern(traffic_, done);
  wrong += size != pattern.bytes() || (!sends_ && !pattern.Matches(Slot(done)));
  written_.erase(done);
  memset(Slot(done++), 0, size);
  bytes += static_cast<long>(size);
  if (done_at) longest_gap = std::max(longest_gap, world->now - done_at);
  done_at = world->now;
  return true;
}

bool End::Step() {
  if (error.status || !(met = Ok(arx_flow_ready(flow)))) return false;
  if (!region_ && (!traffic_.count || arx_register(flow, buffer_.data(), buffer_.size(), &region_, &error)))
    return false;
  bool any = false;
  while (Reap()) any = true;
  while (!error.status && Post()) any = true;
  return any;
}

std::string End::AwaitFailure(arx_status expected, uint64_t limit) {
  world->Await(
      "an error on " + process.name, [this] { return error.status; }, limit);
  if (wrong || error.status != expected)
    throw std::runtime_error(std::string("wrong bytes, or the wrong status, with: ") + error.text);
  return error.text;
}

bool End::Clean() const { return IsWiped(buffer_.data(), buffer_.size()); }

Stream &Stream::Listen(Process &from, Process &to, unsigned flags) {
  auto stream = std::make_shared<Stream>(from, to);
  world->kept.push_back(stream);
  End &end = stream->receiver;
  if (to.Do([&] { return arx_listen(flags, stream->handle, &end.flow, &end.error); }))
    throw std::runtime_error(end.error.text);
  to.ends.push_back(&end);
  to.Poke();
  return *stream;
}

Stream &Stream::Connect() {
  if (!sender.process.Do([this] { return arx_connect(handle, &sender.flow, &sender.error); }))
    sender.process.ends.push_back(&sender);
  sender.process.Poke();
  return *this;
}

Stream &Stream::Start(const Traffic &traffic) {
  Traffic own = traffic;
  own.seed = world->Below(UINT64_MAX);
  for (End *end : {&sender, &receiver}) end->Start(own);
  return *this;
}

void Stream::Check() const {
  for (const End *end : {&sender, &receiver})
    if (end->error.status || end->wrong)
      throw std::runtime_error(Name() + ", on " + end->process.name + " after " + std::to_string(end->done) +
                               " messages: " + (end->wrong ? "wrong bytes" : end->error.text));
}

Stream &Stream::AwaitProgress(long messages) {
  world->Await(Name() + " to move",
               [this, count = receiver.done + messages] { return Check(), receiver.done >= count; });
  return *this;
}

long Stream::Finish() {
  long count = sender.traffic_.count;
  if (count == kEndless) count = std::max(sender.posted, receiver.posted);
  for (End *end : {&sender, &receiver}) end->Limit(count);
  world->Await(Name() + " to finish",
               [&] { return Check(), sender.done == count && receiver.done == count; });
  if (!receiver.Clean()) throw std::runtime_error(Name() + " wrote to a buffer that it had given back");
  return receiver.bytes;
}

void Stream::Close() {
  sender.Close();
  receiver.Close();
}

}  // namespace sim
