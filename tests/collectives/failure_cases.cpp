// What goes wrong is named, on every rank, and no partial sum passes as a result.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "tests/collectives/harness.h"
#include "transport/fabric.h"

namespace {

int last_box() { return job::size() - 1; }
bool is_last() { return job::box() == last_box(); }
std::string last_name() {
  return "rank " + std::to_string(last_box()) + " (box" + std::to_string(last_box()) + ")";
}

// A peer's failure may reach this rank before the call is queued, or after.
void expect_refused_or_nan(const Call &call) {
  if (call.try_queue() == ARX_OK) call.check_nan_filled();
}

TEST(Failure, BadArgumentsStartNothing) {
  const Group group;
  const Buffer buffer(4096);
  char *at = buffer.get();
  const auto refused = [](arx_status status, const char *word) {
    expect_error(status, ARX_ERROR_ARGUMENT, {word});
  };
  arx_comm *comm = group.comm;
  refused(arx_all_reduce(nullptr, at, at, 8, ARX_BF16, ARX_SUM, nullptr), "communicator is NULL");
  refused(arx_all_reduce(comm, nullptr, at, 8, ARX_BF16, ARX_SUM, nullptr), "in is NULL");
  refused(arx_all_reduce(comm, at, at + 2050, 8, ARX_FP32, ARX_SUM, nullptr), "out is not aligned");
  refused(arx_all_reduce(comm, at, at + 2, 8, ARX_BF16, ARX_SUM, nullptr), "overlap");
  refused(arx_all_reduce(comm, at, at, 8, static_cast<arx_dtype>(3), ARX_SUM, nullptr), "dtype");
  refused(arx_reduce_scatter(comm, at, at, SIZE_MAX / 2, ARX_BF16, ARX_SUM, nullptr), "more than any memory");
  refused(arx_all_gather(comm, at + 1, at, 8, nullptr), "this rank's part");
  refused(arx_broadcast(comm, at, at, 8, job::size(), nullptr), "root is");
  refused(arx_broadcast(comm, at, nullptr, 8, 0, nullptr), "out is NULL");
  refused(arx_broadcast(comm, at + 1, at, 8, job::box(), nullptr), "overlap");
  refused(arx_all_to_all(comm, at + 1, at, 8, nullptr), "overlap");
  arx_moe moe{at, nullptr, nullptr, nullptr, at, 1, 1, 1, 12, 1};
  refused(arx_moe_finalize(comm, &moe, at, nullptr), "hidden is 12");
  moe.hidden = 8;
  refused(arx_moe_finalize(comm, &moe, at, nullptr), "pos is NULL");
  moe.topk = 0;
  refused(arx_moe_finalize(comm, &moe, at + 2, nullptr), "out overlaps an input");
  refused(arx_moe_finalize_reduce_scatter(comm, &moe, at + 1024, nullptr), "padded_tokens");
  const arx_norm norm{at, at, at, at, at, 1, 8, 1e-5F};
  refused(arx_all_reduce_rms_norm(comm, &norm, ARX_BF16, nullptr), "out overlaps");
  const arx_norm shifted{at, at + 512, at + 1024, at + 2048, at + 2, 1, 8, 1e-5F};
  refused(arx_all_reduce_rms_norm(comm, &shifted, ARX_BF16, nullptr), "in and residual_out overlap");
  refused(arx_comm_create(2, 2, job::all_gather, nullptr, &comm), "rank is 2");
  Call(group, {Kind::kAllReduce, 8}).run();
}

TEST(Failure, OneRankFailsCreationForAll) {
  for (const char *value : {"lots", "8"}) {
    arx_comm *comm = nullptr;
    const arx_status status =
        Group::try_create({{"ARX_CHUNK_KB", is_last() ? value : ""}}, job::everyone(), &comm);
    expect_error(status, ARX_ERROR_USAGE, {"ARX_CHUNK_KB", "rank " + std::to_string(last_box())});
    EXPECT_EQ(comm, nullptr);
  }
}

TEST(Failure, ADamagedNoteGivesAKnownStatusAndPlainText) {
  const auto damaging = [](void *members, const void *mine, void *all, size_t bytes) {
    constexpr size_t kErrorAt = 3 * sizeof(int32_t);
    const int result = job::all_gather(members, mine, all, bytes);
    std::fill_n(static_cast<char *>(all) + kErrorAt, bytes - kErrorAt, '\x1b');  // rank 0's
    return result;
  };
  job::Members members = job::everyone();
  arx_comm *comm = nullptr;
  expect_error(arx_comm_create(job::box(), job::size(), damaging, &members, &comm), ARX_ERROR_REMOTE,
               {"rank 0 (???", "communicator: ???"});
  EXPECT_EQ(std::string(arx_last_error()).find('\x1b'), std::string::npos);
}

TEST(Failure, ALateRankIsWaitedFor) {
  const Group group(Settings{{"ARX_SPIN_TIMEOUT_S", "30"}});
  const Call call(group, {Kind::kAllReduce, 50000});
  if (is_last()) arx_sleep(400 * ARX_MS);
  call.run();
}

TEST(Failure, AMissingRankIsNamed) {
  const Group group(Settings{{"ARX_SPIN_TIMEOUT_S", "1"}, {"ARX_ONE_SHOT_KB", "0"}});
  const Call call(group, {Kind::kAllReduce, 300000});
  bool queued = false;  // on the CPU, the others' failure may come first
  const std::function<void()> replay = backend::capture([&] { queued = call.try_queue() == ARX_OK; });
  job::barrier();
  if (!is_last()) replay();
  if (!is_last() && queued) call.check_nan_filled();
  expect_error(await_failure(group), ARX_ERROR_TIMEOUT, {last_name() + " sent nothing", "scatter round 1,"});
  EXPECT_EQ(call.try_queue(), ARX_ERROR_TIMEOUT);
  if (backend::is_gpu()) {
    replay();
    call.check_nan_filled();
  }
}

TEST(Failure, AbortReleasesEveryone) {
  const Group group;
  const Buffer rows(8192);
  const Buffer residual(8192);
  const Buffer weight(4096);
  const arx_norm norm{rows.get(), residual.get(), weight.get(), rows.get(), residual.get(), 2, 2048, 1e-5F};
  std::thread aborter([&] {
    job::barrier();
    arx_sleep(200 * ARX_MS);
    if (job::box() == 0) arx_comm_abort(group.comm);
  });
  if (!is_last() && arx_all_reduce_rms_norm(group.comm, &norm, ARX_BF16, backend::stream()) == ARX_OK) {
    EXPECT_TRUE(rows.read() == Bytes(8192, 0xff));
    EXPECT_TRUE(residual.read() == Bytes(8192, 0xff));
  }
  aborter.join();
  expect_error(await_failure(group), job::box() == 0 ? ARX_ERROR_ABORTED : ARX_ERROR_REMOTE,
               {"rank 0", "aborted"});
}

TEST(Failure, CallsThatDifferAreNamed) {
  const Shape usual{Kind::kAllReduce, 1024};
  const std::pair<Shape, const char *> odd_ones[] = {
      {{Kind::kAllReduce, 1023}, "of 2046 bytes"},  {{Kind::kAllReduce, 1024, ARX_FP16}, "fp16"},
      {{Kind::kAllReduce, 8192}, "of 16384 bytes"}, {{Kind::kBroadcast, 2048}, "a broadcast from rank 0"},
      {{Kind::kAllToAll, 1024}, "an all-to-all"},   {{Kind::kReduceScatter, 1024}, "reduce-scatter"}};
  for (const auto &[odd, words] : odd_ones) {
    const Group group;
    expect_refused_or_nan(Call(group, is_last() ? odd : usual));
    expect_error(await_failure(group), ARX_ERROR_USAGE, {words, "(bf16 sum) of 2048 bytes"});
  }
}

// Along a chain, each rank would wait for the one before it.
TEST(Failure, BroadcastsFromDifferentRootsAreNamed) {
  for (const size_t bytes : {64, 300000}) {
    for (const int root : {job::box(), job::box() + 2}) {
      const Group group;
      expect_refused_or_nan(Call(group, {Kind::kBroadcast, bytes}, root));
      expect_error(await_failure(group), ARX_ERROR_USAGE, {"called a broadcast", "from rank"});
    }
  }
}

TEST(Failure, EveryRankHearsOfCallsThatDifferWhoeverComesLast) {
  for (int late = 0; late < job::size(); late++) {
    const Group group(Settings{{"ARX_ONE_SHOT_KB", "1024"}});
    const Call call(group, {Kind::kAllReduce, job::box() == 1 ? 16392U : 16384U});
    arx_sleep((job::box() + late) % job::size() * 2 * ARX_MS);
    expect_refused_or_nan(call);
    expect_error(await_failure(group), ARX_ERROR_USAGE, {"of 32784 bytes", "of 32768 bytes"});
  }
}

TEST(Failure, APosOutOfRangeIsNotRead) {
  const auto world = static_cast<size_t>(job::size());
  for (const int32_t bad : {-1, int32_t{data::Moe::kExpertRows}, INT32_MAX}) {
    const Group group;
    data::Moe host({world, world, 256, 4, bad == -1}, 0);
    if (is_last()) host.pos[2] = bad;
    const DeviceMoe device(host);
    const Buffer out(world * 512);
    const auto finalize = bad == INT32_MAX ? arx_moe_finalize : arx_moe_finalize_reduce_scatter;
    const bool queued = finalize(group.comm, &device.moe, out.get(), backend::stream()) == ARX_OK;
    if (is_last() || (queued && bad != INT32_MAX)) {
      EXPECT_EQ(data::repeat(out.read(), 0, 512), Bytes(512, 0xff));
    }
    expect_error(await_failure(group), ARX_ERROR_USAGE,
                 {last_name(), "element 2 of pos is " + std::to_string(bad)});
  }
}

TEST(Failure, LeavingIsNoErrorUntilTheRankIsNeeded) {
  Group group;
  const Call call(group, {Kind::kAllReduce, 4096});
  call.run();
  if (is_last()) group.destroy();
  job::barrier();
  arx_sleep(100 * ARX_MS);
  if (!is_last()) {
    EXPECT_OK(arx_comm_status(group.comm));
  }
  job::barrier();
  if (is_last()) return;
  expect_refused_or_nan(call);
  expect_error(await_failure(group), ARX_ERROR_REMOTE, {last_name() + " is gone", "destroyed"});
}

// Frameworks end by aborting their communicators, one rank before the others.
TEST(Failure, AnAbortIsAWarningOnlyOnceACallMeetsIt) {
  const Group group;
  const Call call(group, {Kind::kAllReduce, 8});
  testing::internal::CaptureStderr();
  job::barrier();
  if (is_last()) arx_comm_abort(group.comm);
  expect_error(await_failure(group), is_last() ? ARX_ERROR_ABORTED : ARX_ERROR_REMOTE, {last_name()});
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "warning: the communicator",
                      testing::internal::GetCapturedStderr());
  testing::internal::CaptureStderr();
  EXPECT_NE(call.try_queue(), ARX_OK);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(said.find("warning: the communicator ended on " + last_name()) != said.npos, !is_last()) << said;
}

// Box 0 times out in a call that the others never make. Its program polls for errors while it waits.
void expect_hold_until_abort(Settings settings) {
  settings.insert({{"ARX_SPIN_TIMEOUT_S", "1"}, {"ARX_HOLD_S", "60"}});
  const Group group(settings);
  job::barrier();
  if (job::box() != 0) return expect_error(await_failure(group), ARX_ERROR_TIMEOUT, {"ARX_SPIN_TIMEOUT_S"});
  const Call call(group, {Kind::kAllReduce, 300000});
  const Log log("holds back the work");
  std::atomic<bool> aborted{false};
  std::thread watchdog([&] {
    await(Log::heard);
    EXPECT_EQ(arx_comm_status(group.comm), ARX_ERROR_TIMEOUT);
    aborted = true;
    arx_comm_abort(group.comm);
  });
  call.queue();
  backend::wait();
  EXPECT_TRUE(aborted);
  watchdog.join();
  call.check_nan_filled();
}

TEST(Failure, AHeldCallEndsOnlyWithTheAbort) { expect_hold_until_abort({}); }
TEST(Failure, AHeldCallWithHelpersEndsOnlyWithTheAbort) { expect_hold_until_abort(kUnmeasured); }

// ---- Each of these leaves the job unfit for another case, so it runs only when named. ----

// Runs `fault` on box 1 while all ranks are well into a call, and goes on until they fail or are `over`.
void during_calls(const Group &group, const std::function<void()> &fault, const std::function<bool()> &over) {
  Call calls[] = {{group, {Kind::kAllReduce, 200000}}, {group, {Kind::kAllReduce, 4096}}};
  calls[0].run();
  job::barrier();
  std::thread saboteur([&] {
    arx_sleep(5 * ARX_MS);
    if (job::box() == 1) fault();
  });
  for (size_t turn = 0; !over(); turn++) {
    Call &call = calls[turn % 4 != 0];  // most are flagless
    call.refill(turn);
    if (call.try_queue()) break;
    backend::wait();
    if (arx_comm_status(group.comm) == ARX_OK) call.check();
  }
  saboteur.join();
}

TEST(Fault, APulledCableCostsNoData) {
  const Group group;
  const Buffer reroutes(sizeof(float));
  const auto anyone_rerouted = [&] {
    Bytes mine;
    reference::append(mine, ARX_FP32, static_cast<float>(arx_fabric_counters().reroutes));
    reroutes.write(mine);
    return arx_all_reduce(group.comm, reroutes.get(), reroutes.get(), 1, ARX_FP32, ARX_SUM,
                          backend::stream()) ||
           reference::get(reroutes.read(), ARX_FP32, 0) > 0;
  };
  // NOLINTNEXTLINE(cert-env33-c): a fixed command of the rig's
  const auto pull = [] { EXPECT_EQ(std::system("\"$CABLE\" 1 1 down"), 0); };
  during_calls(group, pull, anyone_rerouted);
  for (const Kind kind : kKinds) Call(group, {kind, 50000}).run();
  EXPECT_OK(arx_comm_status(group.comm));
  job::barrier();
}

// The context's end fails the other communicator too, or the peers would wait there for a rank with no GPU.
TEST(Fault, AHeldCallThatNobodyAbortsEndsInACudaError) {
  static auto *const other = new Group;
  static auto *const group = new Group(Settings{{"ARX_SPIN_TIMEOUT_S", "1"}, {"ARX_HOLD_S", "1"}});
  const Call call(*group, {Kind::kAllReduce, 8});
  job::barrier();
  if (job::box() == 0) {
    EXPECT_EQ(call.try_queue(), ARX_ERROR_CUDA) << "on the CPU, a launch waits for its kernel";
  }
  expect_error(await_failure(*other), job::box() ? ARX_ERROR_REMOTE : ARX_ERROR_CUDA,
               {"box0", "CUDA context"});
  job::barrier();
}

// One thread's call has failed unseen when another thread exits.
TEST(Fault, AnExitDoesNotReleaseAHeldCall) {
  static std::atomic<arx_status> result{ARX_AGAIN};
  const auto after_arxs_exit_handler = [] {
    await([] { return result != ARX_AGAIN; });
    if (result != ARX_ERROR_CUDA) _exit(1);  // on the CPU, a launch waits for its kernel
  };
  EXPECT_TRUE(job::box() != 0 || std::atexit(after_arxs_exit_handler) == 0);
  static auto *const group = new Group(Settings{{"ARX_SPIN_TIMEOUT_S", "1"}, {"ARX_HOLD_S", "2"}});
  job::barrier();
  if (job::box() != 0) return expect_error(await_failure(*group), ARX_ERROR_TIMEOUT, {"ARX_SPIN_TIMEOUT_S"});
  static auto *const call = new Call(*group, {Kind::kAllReduce, 8});
  const Log log("holds back the work");
  std::thread([] { result = call->try_queue(); }).detach();
  await(Log::heard);
}

TEST(Fault, AKilledRankIsNamed) {
  const Group group;
  // As abrupt as a kill. Through _exit, ThreadSanitizer would call the threads of the running launch leaked.
  during_calls(
      group, [] { syscall(SYS_exit_group, 0); }, [] { return false; });
  expect_error(await_failure(group), ARX_ERROR_REMOTE, {"box1"});
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "destroyed", arx_last_error());
}

bool set_faults(const char *faults) {
  void *wire = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  auto *set = reinterpret_cast<bool (*)(const char *)>(dlsym(wire, "wire_set_faults"));
  return set && set(faults);
}

// Rank 0 loses every packet on one lane, with no change of carrier, while a graph replays.
TEST(Fault, DroppedPacketsAndALateRankCostNoData) {
  const Group group(Settings{{"ARX_SPIN_TIMEOUT_S", "200"}});
  Call call(group, {Kind::kAllReduce, 4096});
  const std::function<void()> replay = backend::capture([&] { call.queue(); });
  for (size_t turn = 0; turn < 8; turn++) {
    call.refill(turn);
    if (turn == 0 && job::box() == 1) arx_sleep(2500 * ARX_MS);  // past ARX_LANE_TIMEOUT_MS
    EXPECT_TRUE(turn != 2 || job::box() != 0 || set_faults("rocep1s0f0:mute=1"));
    replay();
    call.check();
  }
  EXPECT_OK(arx_comm_status(group.comm));
  EXPECT_TRUE(job::box() != 0 || arx_fabric_counters().lanes_lost > 0);
  job::barrier();
}

TEST(Fault, RegistrationFailsOnOneRank) {
  arx_comm *comm = nullptr;
  Group().destroy();
  EXPECT_TRUE(!is_last() || set_faults("refuse_registrations_from=1"));
  expect_error(Group::try_create({}, job::everyone(), &comm), ARX_ERROR_SYSTEM, {last_name(), "memory"});
  EXPECT_TRUE(set_faults("refuse_registrations_from=0"));
  Call(Group(), {Kind::kAllReduce, 8}).run();
}

// Rank 2 has its result while its share for rank 1 is stuck in its devices, and that takes seconds to heal.
TEST(Fault, AnExitWaitsForAFailover) {
  static auto *const group = new Group;
  const Call call(*group, {Kind::kAllReduce, 8});
  call.run();
  job::barrier();
  arx_sleep(100 * ARX_MS);
  EXPECT_TRUE(job::box() != 2 || set_faults("rocep1s0f0:hang=1 roceP2p1s0f0:hang=1"));
  job::barrier();
  call.run();
  if (job::box() == 2) return;
  EXPECT_OK(arx_comm_status(group->comm));
  job::barrier({0, 1});  // box 0 is the way round, so it must stay
}

// The progress thread stalls throughout the creation, as on a busy host. No traffic may come of that later.
TEST(Fault, ARelayLeavesFromBesideAnIdleJob) {
  Group().destroy();  // starts the fabric on box 1, which only relays
  std::optional<Group> ends;
  if (job::box() != 1) {
    arx_poller stalls{[](arx_poller * /*self*/, uint64_t /*now*/) { return arx_sleep(3 * ARX_MS), false; }};
    arx_poller_add(&stalls);
    ends.emplace(Settings{}, job::Members{0, 2});
    arx_poller_remove(&stalls);
    Call(*ends, {Kind::kAllReduce, 8}).run();
  }
  job::barrier();
  if (job::box() == 1) return;  // its exit waits for ARX_LINGER_S without traffic
  const std::optional<uint64_t> when_idle = lane_bytes(&arx_lane_report::received_bytes);
  await([&] {
    const std::optional<uint64_t> now = lane_bytes(&arx_lane_report::received_bytes);
    EXPECT_LE(now, when_idle) << "traffic from an idle job keeps its relay alive";
    return !now || now > when_idle;
  });
  EXPECT_OK(arx_comm_status(ends->comm));
  job::barrier({0, 2});
}

TEST(Fault, ForkAndExitWithoutDestroy) {
  static auto *const group = new Group;
  const pid_t child = fork();
  if (child == 0) std::exit(arx_comm_destroy(group->comm));
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  Call(*group, {Kind::kAllReduce, 300000}).run();
}

}  // namespace
