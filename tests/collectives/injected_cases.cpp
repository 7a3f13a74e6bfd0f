// Cases that inject a fault between the proxy and the fabric, or into a kernel. They run on the CPU only,
// where the linker's --wrap puts this file in the way of those calls.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "fused_kernels/api/framework.h"
#include "fused_kernels/schedule/thresholds.h"
#include "tests/collectives/cpu_device.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

enum class Harm { kNone, kFlip, kCut };
std::atomic<Harm> harm;                // to the next chunk that is sent
std::atomic<int> sends_until_failure;  // 0 for never
std::atomic<int> odd_sends;            // of other than 2 KiB and a tag
bool codes_every_size;                 // in communicators that are made from now on

constexpr size_t kFlaglessWords = (ARX_FLAGLESS_CHUNK + ARX_LINE) / 4;  // from slot to slot

// The flagless FIFO into which a rank of a pair receives, if that communicator is made after watch().
struct {
  void watch() { slots = nullptr; }
  uint32_t *word(uint64_t round, size_t i) const { return slots + round % ARX_SLOTS * kFlaglessWords + i; }

  // Whether the slot holds a whole message of `words` and a tag. Round 0 is the creation's, so a call and its
  // round have the same number.
  bool holds(uint64_t round, size_t words) const {
    for (size_t i = 0; i < words + sizeof(arx_call_tag) / 4; i++) {
      if (__atomic_load_n(word(round, i), __ATOMIC_ACQUIRE) == ARX_EMPTY) return false;
    }
    return __atomic_load_n(word(round, words), __ATOMIC_ACQUIRE) == round;
  }

  std::atomic<uint32_t *> slots;
  std::atomic<arx_flow *> flow;
} incoming;

// Whose completions the proxy does not get to see.
enum class Hidden { kNone, kAll, kIncoming, kNextSend };
std::atomic<Hidden> hidden;
std::atomic<arx_request *> next_send;  // the first since `hidden` became kNextSend
std::atomic<uint64_t> hidden_polls;

void hide_on_rank_0(Hidden what, const job::Members &pair) {
  next_send = nullptr;
  if (job::box() == 0) hidden = what;
  job::barrier(pair);
}

std::thread run_in_background(const Call &call, std::atomic<bool> &finished) {
  return std::thread([&] {
    call.run();
    finished = true;
  });
}

bool is_shuffled() {
  const char *faults = std::getenv("WIRE_FAULTS");
  return faults && std::strstr(faults, "shuffle=");
}

TEST(Coded, ADamagedBlockFailsTheCall) {
  for (const Harm kind : {Harm::kFlip, Harm::kCut}) {
    const Group group(Settings{{"ARX_CODING", "always"}, {"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "64"}});
    const Call call(group, {Kind::kAllReduce, job::size() * size_t{4096}});
    job::barrier();
    if (job::box() == 1) harm = kind;
    if (call.try_queue() == ARX_OK) call.check_nan_filled();
    expect_error(await_failure(group), ARX_ERROR_REMOTE, {"is damaged"});
    const std::string said = arx_last_error();  // box 1's first send may be another's chunk
    EXPECT_NE(said.find("rank 1 (box1)", said.find(" from rank")), said.npos) << said;
    job::barrier();
  }
}

TEST(Failure, InTheMiddleOfACall) {
  const Group group(Settings{{"ARX_CHUNK_KB", "1"}});
  for (const Kind kind : kKinds) Call(group, {kind, 8}).run();
  job::barrier();
  const bool is_last = job::box() == job::size() - 1;
  if (is_last) sends_until_failure = 30;
  const Call call(group, {Kind::kAllGather, 100000});
  if (call.try_queue() == ARX_OK) call.check_nan_filled();
  EXPECT_NE(await_failure(group), ARX_OK);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "an injected fault", arx_last_error());
  job::barrier();
}

// With relaxed PCIe ordering, whatever the NIC has written shows nothing about its other writes.
TEST(Order, OnlyACompletionShowsThatABlockHasLanded) {
  const job::Members pair = {0, 1};
  if (job::box() <= 1) {
    const Group group({}, pair);
    const Call call(group, {Kind::kAllReduce, ARX_FLAGLESS_CHUNK / 2 + 8});  // too large to be its own flag
    call.run();
    hide_on_rank_0(Hidden::kAll, pair);
    std::atomic<bool> finished{false};
    std::thread caller = run_in_background(call, finished);
    // Once rank 1 has its result, its chunk is on the way to rank 0, whose kernel then polls many times.
    await([&] { return job::box() == 0 || finished; });
    job::barrier(pair);
    const uint64_t polls = cpu_device::pauses();
    await([&] { return finished || cpu_device::pauses() > polls + 200; });
    EXPECT_EQ(finished, job::box() == 1);
    hidden = Hidden::kNone;
    caller.join();
  }
  job::barrier();
}

// Rank 0 finds its peer's tag, but one word of the chunk lands much later.
TEST(Flagless, ATagDoesNotShowThatItsChunkHasLanded) {
  constexpr size_t kWords = 300;
  const job::Members pair = {0, 1};
  if (job::box() <= 1) {
    incoming.watch();
    const Group group({}, pair);
    for (uint64_t round = 1; round <= 4; round++) {  // a word in each place of a pack
      const Call call(group, {Kind::kAllGather, 4 * kWords}, round);
      hide_on_rank_0(Hidden::kIncoming, pair);
      if (job::box() == 1) {
        call.run();
        continue;
      }
      await([&] { return incoming.holds(round, kWords); });
      uint32_t *late = incoming.word(round, 73 * round);
      const uint32_t word = __atomic_exchange_n(late, ARX_EMPTY, __ATOMIC_RELAXED);
      const uint64_t polls = cpu_device::pauses();
      std::atomic<bool> finished{false};
      std::thread caller = run_in_background(call, finished);
      await([&] { return finished || cpu_device::pauses() > polls + 20; });
      EXPECT_FALSE(finished);
      __atomic_store_n(late, word, __ATOMIC_RELAXED);
      hidden = Hidden::kNone;
      caller.join();
    }
  }
  job::barrier();
}

// Rank 0 reads its chunks, but does not see its receives or its sends complete, as in a failover. A write may
// then be repeated, so the slots must stay as they are, and the calls must stop once they have used them all.
TEST(Flagless, ASlotIsClearedOnlyOnceItsTransfersHaveCompleted) {
  constexpr size_t kWords = 32;
  const job::Members pair = {0, 1};
  for (const Hidden what : {Hidden::kIncoming, Hidden::kNextSend}) {
    if (job::box() > 1) break;
    incoming.watch();
    const Group group({}, pair);
    Call call(group, {Kind::kAllReduce, kWords, ARX_FP32});
    hide_on_rank_0(what, pair);
    std::atomic<uint64_t> finished{0};
    std::thread caller([&] {
      for (; finished < 2 * uint64_t{ARX_SLOTS}; finished++) {
        // A kernel that had to wait for its chunk would turn to the host, and so wait for the completion.
        await(
            [&] { return job::box() == 1 || finished >= ARX_SLOTS || incoming.holds(finished + 1, kWords); });
        call.refill(finished);
        call.run();
      }
    });
    if (job::box() == 0) {
      await([&] { return finished >= ARX_SLOTS; });
      const uint64_t kernel_polls = cpu_device::pauses(), proxy_polls = hidden_polls;
      await([&] { return finished > ARX_SLOTS || cpu_device::pauses() > kernel_polls + 20; });
      await([&] { return hidden_polls > proxy_polls + 100; });
      EXPECT_EQ(finished, ARX_SLOTS);
      EXPECT_TRUE(incoming.holds(1, kWords)) << "the first call's slot was cleared";
    }
    hidden = Hidden::kNone;
    caller.join();
  }
  job::barrier();
}

// Rank 0's kernel ends while its progress thread sleeps, and the program ends the communicator at once.
TEST(Flagless, AnAbortAndADestroySendTheLastCallsChunk) {
  constexpr size_t kWords = 32;
  const job::Members pair = {0, 1};
  if (job::box() <= 1) {
    static std::atomic<bool> sleepy;
    arx_poller sleeper{[](arx_poller * /*self*/, uint64_t /*now*/) {
      if (sleepy.exchange(false)) arx_sleep(100 * ARX_MS);
      return false;
    }};
    arx_poller_add(&sleeper);  // before the proxy is added, and so polled after it
    incoming.watch();
    Group group({}, pair);
    const Call call(group, {Kind::kAllGather, 4 * kWords});
    if (job::box() == 0) {
      await([&] { return incoming.holds(1, kWords); });
      sleepy = true;
      await([&] { return !sleepy; });
      odd_sends = 0;
      call.run();
      arx_comm_abort(group.comm);
      group.destroy();
      EXPECT_GT(odd_sends, 0);
    } else {
      call.queue();  // the abort may still overtake the chunk
      backend::wait();
    }
    arx_poller_remove(&sleeper);
  }
  job::barrier();
}

// Each rank's rounds go coded or raw by its own data.
TEST(Coded, NoiseGoesRawBesideDataThatShrinks) {
  codes_every_size = true;
  const Group group(Settings{{"ARX_CODING", "auto"}, {"ARX_ONE_SHOT_KB", "0"}, {"ARX_CHUNK_KB", "2"}});
  codes_every_size = false;
  constexpr size_t kShard = 40 << 10;
  const size_t world = job::size(), bytes = world * kShard;
  for (const arx_dtype dtype : kDtypes) {
    const size_t element = reference::element_bytes(dtype);
    std::vector<Bytes> ranks(world);
    for (size_t rank = 0; rank < world; rank++) {
      for (data::Random random(rank); ranks[rank].size() < bytes;) {
        const size_t length = (1 + random.below(6)) * size_t{2048};
        const Bytes stretch = random.below(2) ? random.noise(length) : random.normal(length / element, dtype);
        ranks[rank].insert(ranks[rank].end(), stretch.begin(), stretch.end());
      }
      ranks[rank].resize(bytes);
    }
    const Buffer in(ranks[job::box()]), out(bytes), noise(data::Random(9).noise(bytes));
    arx_comm_set_call_options(group.comm, {0, nullptr, static_cast<arx_content>(dtype)});
    EXPECT_OK(
        arx_all_reduce(group.comm, in.get(), out.get(), bytes / element, dtype, ARX_SUM, backend::stream()));
    expect_bytes(out.read(), reference::sum(ranks, dtype, ARX_SUM), "the sum");
    EXPECT_OK(arx_broadcast(group.comm, in.get(), out.get(), bytes, 1, backend::stream()));
    expect_bytes(out.read(), ranks[1], "the broadcast");
    for (int turn = 0; turn < 2; turn++) {  // the first finds out that the data is noise
      job::barrier();
      odd_sends = 0;
      EXPECT_OK(arx_all_to_all(group.comm, noise.get(), out.get(), kShard, backend::stream()));
    }
    expect_bytes(data::repeat(out.read(), 0, kShard), data::repeat(noise.read(), job::box() * kShard, kShard),
                 "noise");
    job::barrier();
    EXPECT_EQ(odd_sends, 0) << "noise was coded";
    job::barrier();
  }
}

TEST(Order, ASlowBlockKeepsItsSlot) {
  const Group group(Settings{{"ARX_CHUNK_KB", "1"}});
  for (const Kind kind : kKinds) {
    if (job::box() == 1) cpu_device::delay_next_slot_read(100 * ARX_MS);
    Call(group, {kind, 45000}).run();
  }
}

TEST(Order, RoundNumbersGoPastThirtyTwoBits) {
  cpu_device::first_round = UINT32_MAX - 60;
  const Group group(Settings{{"ARX_CHUNK_KB", "1"}});
  cpu_device::first_round = 0;
  for (const Kind kind : kKinds) Call(group, {kind, 45000}).run();
}

}  // namespace

extern "C" {
decltype(arx_send) __real_arx_send;
decltype(arx_recv) __real_arx_recv;
decltype(arx_test) __real_arx_test;
decltype(arx_fit_tuning) __real_arx_fit_tuning;
uint64_t __real_arx_probe_rounds(arx_exchange exchange, bool measure);
arx_status __real_arx_probe_links(void *proxy, arx_sample *sample);

void __wrap_arx_fit_tuning(const arx_network *network, const arx_speed *speed, arx_tuning *tuning) {
  __real_arx_fit_tuning(network, speed, tuning);
  if (codes_every_size) tuning->min_coded_shard = ARX_PACK;
}

// Shuffled word by word, the bursts that time a new communicator's links would take most of a run's time. So
// they are left out there, and a Spark's rate counts.
uint64_t __wrap_arx_probe_rounds(arx_exchange exchange, bool measure) {
  return __real_arx_probe_rounds(exchange, measure && !is_shuffled());
}

arx_status __wrap_arx_probe_links(void *proxy, arx_sample *sample) {
  if (!sample || !is_shuffled()) return __real_arx_probe_links(proxy, sample);
  sample->port_ns = (UINT64_C(8) << 20) / 200;  // a MiB at 200 Gb/s
  return __real_arx_probe_links(proxy, nullptr);
}

arx_status __wrap_arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                           arx_request **request) {
  if (sends_until_failure && --sends_until_failure == 0) {
    const arx_error fault{ARX_ERROR_SYSTEM, "an injected fault"};
    arx_flow_abort(flow, &fault, false);
  }
  odd_sends += bytes != 2048 + sizeof(arx_call_tag);
  char *chunk = const_cast<char *>(static_cast<const char *>(data));
  const Harm kind = harm;
  if (kind == Harm::kFlip) chunk[100] ^= 4;
  if (kind == Harm::kCut) {
    std::memmove(chunk + 1024, chunk + bytes - sizeof(arx_call_tag), sizeof(arx_call_tag));
    bytes = 1024 + sizeof(arx_call_tag);
  }
  const arx_status status = __real_arx_send(flow, data, bytes, region, request);
  if (status == ARX_OK && hidden == Hidden::kNextSend && !next_send) next_send = *request;
  if (status == ARX_OK && kind != Harm::kNone) harm = Harm::kNone;
  if (status != ARX_OK && kind == Harm::kFlip) chunk[100] ^= 4;
  return status;
}

// In every case, a flagless slot must be empty before a peer may write to it. No message reaches a slot's
// last word, so that tells a flagless slot from an ordinary one of its size.
arx_status __wrap_arx_recv(arx_flow *flow, void *data, size_t capacity, arx_region *region,
                           arx_request **request) {
  auto *words = static_cast<uint32_t *>(data);
  if (capacity == 4 * kFlaglessWords && words[kFlaglessWords - 1] == ARX_EMPTY) {
    EXPECT_EQ(std::count(words, words + kFlaglessWords, ARX_EMPTY), kFlaglessWords)
        << "a slot was not cleared";
    if (!incoming.slots) {
      incoming.flow = flow;
      incoming.slots = words;
    }
  }
  return __real_arx_recv(flow, data, capacity, region, request);
}

arx_status __wrap_arx_test(arx_request *request, size_t *bytes) {
  const Hidden what = hidden;
  const bool hides = what == Hidden::kAll || (what == Hidden::kNextSend && request == next_send) ||
                     (what == Hidden::kIncoming && arx_request_flow(request) == incoming.flow);
  hidden_polls += hides;
  return hides ? ARX_AGAIN : __real_arx_test(request, bytes);
}
}
