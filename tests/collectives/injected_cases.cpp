// Cases that inject a fault between the proxy and the fabric, or into a kernel. They run on the CPU only,
// where the linker's --wrap puts this file in the way of those calls.
#include <atomic>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "fused_kernels/schedule/geometry.h"
#include "tests/collectives/cpu_device.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

enum class Harm { kNone, kFlip, kCut };
std::atomic<Harm> harm;                // to the next chunk that is sent
std::atomic<int> sends_until_failure;  // 0 for never
std::atomic<bool> hiding_completions;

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
    const Call call(group, {Kind::kAllReduce, 64});
    call.run();
    hiding_completions = job::box() == 0;
    job::barrier(pair);
    std::atomic<bool> finished{false};
    std::thread caller([&] {
      call.run();
      finished = true;
    });
    // Once rank 1 has its result, its chunk is on the way to rank 0, whose kernel then polls many times.
    await([&] { return job::box() == 0 || finished; });
    job::barrier(pair);
    const uint64_t polls = cpu_device::pauses();
    await([&] { return finished || cpu_device::pauses() > polls + 200; });
    EXPECT_EQ(finished, job::box() == 1);
    hiding_completions = false;
    caller.join();
  }
  job::barrier();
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
decltype(arx_test) __real_arx_test;

arx_status __wrap_arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *region,
                           arx_request **request) {
  if (sends_until_failure && --sends_until_failure == 0) {
    const arx_error fault{ARX_ERROR_SYSTEM, "an injected fault"};
    arx_flow_abort(flow, &fault, false);
  }
  char *chunk = const_cast<char *>(static_cast<const char *>(data));
  const Harm kind = harm;
  if (kind == Harm::kFlip) chunk[100] ^= 4;
  if (kind == Harm::kCut) {
    std::memmove(chunk + 1024, chunk + bytes - sizeof(arx_call_tag), sizeof(arx_call_tag));
    bytes = 1024 + sizeof(arx_call_tag);
  }
  const arx_status status = __real_arx_send(flow, data, bytes, region, request);
  if (status == ARX_OK && kind != Harm::kNone) harm = Harm::kNone;
  if (status != ARX_OK && kind == Harm::kFlip) chunk[100] ^= 4;
  return status;
}

arx_status __wrap_arx_test(arx_request *request, size_t *bytes) {
  return hiding_completions ? ARX_AGAIN : __real_arx_test(request, bytes);
}
}
