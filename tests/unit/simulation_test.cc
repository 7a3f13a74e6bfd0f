// Seeded properties of the relay and of failover, on random rings.
#include "tests/unit/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <random>
#include <vector>

namespace {

// One flow and its checked messages. Both ends scribble on a buffer as soon as they have it back, so
// that a late read shows as wrong bytes and a late write as a broken scribble.
class Stream {
 public:
  Stream(simulation *sim, int from, int to, size_t messages, size_t largest, unsigned seed)
      : messages_(messages),
        largest_(largest),
        seed_(seed),
        sent_(kSlots * largest),
        received_(sent_.size(), kIdle) {
    simulation_flow(sim, from, to, &sender_, &receiver_);
    send_region_ = simulation_register(sender_, sent_.data(), sent_.size());
    receive_region_ = simulation_register(receiver_, received_.data(), received_.size());
  }

  void Step() {
    arx_request *request = nullptr;
    size_t bytes = 0, next = sends_done_ + sends_.size();
    if (next < messages_ && sends_.size() < kDepth) {
      memset(Slot(sent_, next), Fill(next), Size(next));
      if (Ok(simulation_post(sender_, Slot(sent_, next), Size(next), send_region_, &request)))
        sends_.push_back(request);
    }
    if (!sends_.empty() && Ok(arx_test(sends_.front(), &bytes))) {
      memset(Slot(sent_, sends_done_++), kIdle, largest_);
      sends_.pop_front();
    }
    next = receives_done_ + receives_.size();
    if (!stalled && next < messages_ && receives_.size() < kDepth) {
      wrong += !All(Slot(received_, next), largest_, kIdle);
      if (Ok(simulation_post(receiver_, Slot(received_, next), largest_, receive_region_, &request)))
        receives_.push_back(request);
    }
    if (!receives_.empty() && Ok(arx_test(receives_.front(), &bytes))) {
      char *data = Slot(received_, receives_done_);
      wrong += bytes != Size(receives_done_) || !All(data, bytes, Fill(receives_done_));
      memset(data, kIdle, std::min(bytes, largest_));
      receives_done_++;
      receives_.pop_front();
    }
  }

  bool Done() const { return sends_done_ == messages_ && receives_done_ == messages_; }
  bool Clean() const { return All(received_.data(), received_.size(), kIdle); }
  size_t Received() const { return receives_done_; }

  bool stalled = false, failed = false;
  size_t wrong = 0;

 private:
  static constexpr size_t kDepth = 6, kSlots = 8;
  static constexpr char kIdle = -1;
  static bool All(const char *data, size_t bytes, char value) {
    return !bytes || (data[0] == value && memcmp(data, data + 1, bytes - 1) == 0);
  }
  bool Ok(arx_status status) {
    failed |= status > ARX_AGAIN;
    return status == ARX_OK;
  }
  char *Slot(std::vector<char> &buffer, size_t message) const { return &buffer[message % kSlots * largest_]; }
  char Fill(size_t message) const { return static_cast<char>((message + seed_) % 127); }
  size_t Size(size_t message) const {
    size_t mixed = (message + seed_) * 2654435761U >> 7;
    return mixed % 5 == 0 ? mixed % 3 : largest_ - mixed % (largest_ / 2);
  }

  size_t messages_, largest_;
  unsigned seed_;
  std::vector<char> sent_, received_;
  arx_flow *sender_ = nullptr, *receiver_ = nullptr;
  arx_region *send_region_, *receive_region_;
  std::deque<arx_request *> sends_, receives_;
  size_t sends_done_ = 0, receives_done_ = 0;
};

class Ring {
 public:
  Ring(int nodes, unsigned seed, bool closed = true)
      : sim(simulation_new(nodes, seed)), random_(seed), nodes_(nodes) {
    rdma_ = seed % 4 != 0;
    for (int lane = 0; lane < 2 * (nodes - !closed); lane++) lanes_.push_back(Connect(lane));
  }
  Ring(const Ring &) = delete;
  Ring &operator=(const Ring &) = delete;
  ~Ring() { simulation_free(sim); }

  int Below(int limit) { return static_cast<int>(random_() % limit); }
  Stream &Add(int from, int to, size_t messages, size_t largest) {
    return streams.emplace_back(sim, from, to % nodes_, messages, largest, random_() % 1000);
  }

  // Cuts one lane or both of a cable, and plugs in again what was cut before.
  void Fault() {
    for (int lane : cut_) lanes_[lane] = Connect(lane);
    cut_ = {Below(static_cast<int>(lanes_.size()))};
    if (Below(2)) cut_.push_back(cut_[0] ^ 1);
    for (int lane : cut_) simulation_cut(sim, lanes_[lane]);
  }

  void Run(int steps) {
    for (int i = 0; i < steps; i++) {
      simulation_step(sim);
      streams[Below(static_cast<int>(streams.size()))].Step();
    }
  }

  bool RunUntil(const std::function<bool()> &condition) {
    for (int round = 0; round < 20000 && !condition(); round++) Run(100);
    return condition();
  }

  void ExpectAllDelivered() {
    ASSERT_TRUE(RunUntil([&] {
      return std::all_of(streams.begin(), streams.end(), [](const Stream &s) { return s.Done(); });
    }));
    ASSERT_TRUE(RunUntil([&] { return simulation_held(sim) == 0; }));
    Run(2000);
    for (const Stream &stream : streams) {
      EXPECT_EQ(stream.wrong, 0U);
      EXPECT_TRUE(stream.Clean());
    }
  }

  simulation *sim;
  std::deque<Stream> streams;

 private:
  int Connect(int lane) { return simulation_connect(sim, lane / 2, (lane / 2 + 1) % nodes_, rdma_); }
  std::mt19937 random_;
  int nodes_;
  bool rdma_;
  std::vector<int> lanes_, cut_;
};

// Everybody sends nearly half way round in one direction, with far more in flight than the relays hold.
TEST(Relay, ACycleOfFullRelaysDrains) {
  for (unsigned seed = 0; seed < 6; seed++) {
    SCOPED_TRACE(seed);
    int nodes = 6 + 2 * static_cast<int>(seed);
    Ring ring(nodes, seed);
    for (int from = 0; from < nodes; from++)
      for (int flow = 0; flow < 24; flow++) ring.Add(from, from + nodes / 2 - 1, 12, 256);
    ring.ExpectAllDelivered();
  }
}

TEST(Relay, AllPairsOfRandomRingsAndChains) {
  for (unsigned seed = 0; seed < 15; seed++) {
    SCOPED_TRACE(seed);
    int nodes = 2 + static_cast<int>(seed);
    Ring ring(nodes, seed, seed % 2);
    for (int from = 0; from < nodes; from++)
      for (int apart = 1; apart < nodes; apart++)
        ring.Add(from, from + apart, 8, ring.Below(nodes * nodes) ? 512 : 140000);
    ring.ExpectAllDelivered();
  }
}

TEST(Relay, AStalledFlowBlocksNoOther) {
  Ring ring(5, 1, false);
  for (int flow = 0; flow < 30; flow++) ring.Add(0, 4, 20, 1024).stalled = true;
  Stream &free = ring.Add(0, 4, 50, 1024);
  ASSERT_TRUE(ring.RunUntil([&] { return free.Done(); }));
  EXPECT_EQ(ring.streams[0].Received(), 0U);
  for (Stream &stream : ring.streams) stream.stalled = false;
  ring.ExpectAllDelivered();
}

// NCCL's Simple protocol follows each small message with an empty one.
TEST(Lanes, ShareSmallMessagesThatAlternateWithEmptyOnes) {
  Ring ring(3, 1);
  arx_flow *ends[2];
  simulation_flow(ring.sim, 0, 1, &ends[0], &ends[1]);
  char buffers[2][1000] = {};
  arx_region *regions[2];
  for (int end : {0, 1}) regions[end] = simulation_register(ends[end], buffers[end], 1000);
  for (int i = 0; i < 5000; i++) simulation_step(ring.sim);
  for (size_t message = 0; message < 40; message++) {
    arx_request *requests[2];
    for (int end : {0, 1})
      ASSERT_EQ(simulation_post(ends[end], buffers[end], message % 2 * 1000, regions[end], &requests[end]),
                ARX_OK);
    for (int i = 0; i < 1000; i++) simulation_step(ring.sim);
    for (arx_request *request : requests) ASSERT_EQ(arx_test(request, nullptr), ARX_OK);
  }
  EXPECT_EQ(simulation_sent(ring.sim, 0), 10000U);
  EXPECT_EQ(simulation_sent(ring.sim, 1), 10000U);
}

TEST(Failover, CutsAndReturnsLoseAndRepeatNothing) {
  for (unsigned seed = 0; seed < 24; seed++) {
    SCOPED_TRACE(seed);
    int nodes = 2 + static_cast<int>(seed % 5);
    Ring ring(nodes, seed);
    for (int from = 0; from < nodes; from++) {
      ring.Add(from, from + 1, 60, 100000);
      ring.Add(from, from + 1 + ring.Below(nodes - 1), 300, 256);
    }
    for (int fault = 0; fault < 25; fault++) {
      ring.Run(20 + ring.Below(60 * nodes));
      ring.Fault();
    }
    ring.ExpectAllDelivered();
  }
}

// Damaged frames may fail or stall flows. Under the sanitizers this shows that they touch no memory
// outside the posted buffers.
TEST(Frames, DamagedOnesAreRefused) {
  int failed = 0;
  for (unsigned seed = 0; seed < 160; seed += 4) {
    Ring ring(5, seed);
    for (int from = 0; from < 5; from++) ring.Add(from, from + 2, 100, 512);
    simulation_damage(ring.sim, 3);
    ring.Run(3000);
    for (const Stream &stream : ring.streams) failed += stream.failed;
  }
  EXPECT_GT(failed, 10);
}

// The same for what crosses the sockets.
TEST(Messages, DamagedOnesAreRefused) {
  int failed = 0;
  for (unsigned seed = 0; seed < 400; seed += 4) {
    Ring ring(4, seed);
    for (int from = 0; from < 4; from++) ring.Add(from, from + 1 + from % 2, 100, 512);
    for (int i = 0; i < 40; i++) {
      ring.Run(30);
      simulation_garble(ring.sim);
    }
    for (const Stream &stream : ring.streams) failed += stream.failed;
  }
  EXPECT_GT(failed, 10);
}

}  // namespace
