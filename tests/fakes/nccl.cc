// libnccl.so.2. Like NCCL it queues a group until its end, works in the background for a non-blocking
// communicator (here: when it is polled), and calls its own public names. It lacks ncclCommGrow.
// It records each call as a launch or, where it is linked with peers.cc, carries it out with the other ranks.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>

#include "nccl/net_abi.h"
#include "tests/fakes/peers.h"

using mock::Call;
using mock::Guard;
using mock::world;
using Job = std::function<void()>;

struct nccl_communicator {
  int rank, ranks, device;
  bool blocking;
  std::vector<Job> background;
  Nodes tips;  // of its last call outside a capture
  std::unique_ptr<mock::Peers> peers;
  std::vector<Call> for_peers;
  std::atomic<std::thread::id> grouped_by{};  // the thread whose open group has a call on it
};

namespace {

thread_local int depth;
thread_local nccl_result group_error;
thread_local std::vector<std::pair<nccl_comm, Job>> queued;

nccl_result refuse(nccl_result result, const char *why) {
  const Guard guard(world().lock);
  world().nccl_error = why;
  if (depth) group_error = result;
  return result;
}

nccl_result flush() {
  std::unique_lock guard(world().lock);
  auto jobs = std::exchange(queued, {});
  nccl_result result = std::exchange(group_error, NCCL_SUCCESS);
  for (auto &queued_job : jobs) queued_job.first->grouped_by = std::thread::id();
  if (result) return result;
  for (auto &[comm, job] : jobs) {
    if (!comm->for_peers.empty()) {
      guard.unlock();  // another thread may poll while this one waits for them
      comm->peers->Run(std::exchange(comm->for_peers, {}));
      guard.lock();
    } else if (comm->blocking) {
      job();
    } else {
      comm->background.push_back(job);
      result = NCCL_IN_PROGRESS;
    }
  }
  return result;
}

nccl_result submit(nccl_comm comm, const Job &job) {
  queued.emplace_back(comm, job);
  if (depth && !comm->blocking) comm->grouped_by = std::this_thread::get_id();
  return depth ? NCCL_SUCCESS : flush();
}

nccl_result ensure_ready(nccl_comm comm) {
  nccl_result state = NCCL_INVALID_ARGUMENT;
  if (comm) ncclCommGetAsyncError(comm, &state);
  return state ? refuse(state == NCCL_IN_PROGRESS ? NCCL_INVALID_ARGUMENT : state,
                        "the communicator is not ready")
               : state;
}

nccl_result enqueue(nccl_comm comm, const Call &call, std::initializer_list<int> arguments = {}) {
  if (nccl_result result = ensure_ready(comm)) return result;
  if (nccl_result result = world().next_call.exchange(NCCL_SUCCESS)) return refuse(result, "a bad call");
  if (comm->peers) {
    comm->for_peers.push_back(call);
    return submit(comm, [] {});
  }
  const std::string name = "nccl " + call.function + " " + std::to_string(call.count);
  std::string details = std::to_string(call.type);
  for (const int argument : arguments) details += " " + std::to_string(argument);
  return submit(comm, [name, details, comm, stream = call.stream] {
    if (!stream->graph) stream->tips.insert(stream->tips.end(), comm->tips.begin(), comm->tips.end());
    cuda_node node = mock::launch(stream, name, details);
    if (!stream->graph) comm->tips = {node};
  });
}

nccl_comm make(int rank, int ranks, int device, const void *config, bool blocking = true) {
  world().live_objects++;
  return new nccl_communicator{rank, ranks, device,
                               config ? static_cast<const mock::Config *>(config)->blocking != 0 : blocking};
}

void log_nothing(int, unsigned long, const char *, int, const char *, ...) {}  // NOLINT(cert-dcl50-cpp)

// Only if a test asks, since the plugin then opens sockets.
nccl_result start_net_plugin() {
  if (!std::getenv("MOCK_LOADS_NET_PLUGIN")) return NCCL_SUCCESS;
  void *plugin = dlopen(std::getenv("NCCL_NET_PLUGIN"), RTLD_NOW);
  const auto *table = static_cast<const nccl_net_v11 *>(dlsym(plugin, "ncclNetPlugin_v11"));
  void *context = nullptr;
  const nccl_result result = table->init(&context, 0, nullptr, log_nothing, nullptr);
  return result ? result : table->finalize(context);
}

nccl_result init(nccl_comm *made, int ranks, const nccl_id &id, int rank, int device, const void *config) {
  if (nccl_result result = world().next_creation.exchange(NCCL_SUCCESS)) return refuse(result, "no network");
  if (nccl_result result = start_net_plugin()) return refuse(result, "the net plugin failed");
  *made = make(rank, ranks, device, config);
  if (mock::join_peers)
    return mock::join_peers(id, rank, ranks, static_cast<const mock::Config *>(config), &(*made)->peers);
  return submit(*made, [] {});
}

nccl_result make_child(nccl_comm comm, int rank, int ranks, nccl_comm *made, const void *config) {
  if (nccl_result result = ensure_ready(comm)) return result;
  *made = nullptr;
  const nccl_result result = submit(comm, [comm, rank, ranks, made, config] {
    if (ranks)
      __atomic_store_n(made, make(rank, ranks, comm->device, config, comm->blocking), __ATOMIC_RELEASE);
  });
  return result == NCCL_IN_PROGRESS ? NCCL_SUCCESS : result;
}

nccl_result discard(nccl_comm comm, const char *event) {
  if (!comm) return NCCL_SUCCESS;
  mock::note(event);
  const Guard guard(world().lock);
  world().live_objects--;
  delete comm;
  return NCCL_SUCCESS;
}

}  // namespace

extern "C" {

// Three words out and eleven in, to show that a name whose signature the interposer does not know gets all.
struct Team {
  int ranks, rank, stride;
};

Team ncclTeamWorld(nccl_comm comm) { return {comm->ranks, comm->rank, 1}; }

nccl_result ncclPutSignal(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j,
                          long *digits) {
  *digits = 0;
  for (const long digit : {a, b, c, d, e, f, g, h, i, j}) *digits = *digits * 10 + digit;
  return NCCL_SUCCESS;
}
}

const char *ncclGetErrorString(nccl_result) { return "a mock's error (see the log)"; }
const char *ncclGetLastError(nccl_comm) { return world().nccl_error.c_str(); }

nccl_result ncclGroupStart() {
  depth++;
  return NCCL_SUCCESS;
}

nccl_result ncclGroupEnd() {
  if (!depth) return refuse(NCCL_INVALID_USAGE, "not in a group");
  return --depth ? NCCL_SUCCESS : flush();
}

nccl_result ncclGroupSimulateEnd(void *estimate) {
  if (--depth == 0) *static_cast<size_t *>(estimate) = std::exchange(queued, {}).size();
  return NCCL_SUCCESS;
}

nccl_result ncclAllGather(const void *in, void *out, size_t count, int type, nccl_comm comm,
                          arx_stream stream) {
  const bool bootstrap =
      comm && type == NCCL_TYPE_U8 && in == static_cast<char *>(out) + comm->rank * count && count >= 512;
  if (!bootstrap) return enqueue(comm, {"AllGather", in, out, count, type, stream});
  if (nccl_result result = ensure_ready(comm)) return result;
  if (depth) mock::fault("the bootstrap ran inside a group");
  return submit(comm, [in, out, count, comm] {
    for (int rank = 0; rank < comm->ranks; rank++)
      std::memmove(static_cast<char *>(out) + rank * count, in, count);
    if (world().from_peers) world().from_peers(static_cast<char *>(out), count);
  });
}

nccl_result ncclAllReduce(const void *in, void *out, size_t count, int type, int op, nccl_comm comm,
                          arx_stream stream) {
  return enqueue(comm, {"AllReduce", in, out, count, type, stream}, {op});
}

nccl_result ncclAllReduceConfig(const void *in, void *out, size_t count, int type, int op, nccl_comm comm,
                                arx_stream stream, const nccl_call_config *config) {
  return enqueue(comm, {"AllReduceConfig", in, out, count, type, stream},
                 {op, config ? config->max_blocks : 0});
}

nccl_result ncclReduceScatter(const void *in, void *out, size_t count, int type, int op, nccl_comm comm,
                              arx_stream stream) {
  return enqueue(comm, {"ReduceScatter", in, out, count, type, stream}, {op});
}

nccl_result ncclReduce(const void *in, void *out, size_t count, int type, int op, int root, nccl_comm comm,
                       arx_stream stream) {
  return enqueue(comm, {"Reduce", in, out, count, type, stream}, {op, root});
}

nccl_result ncclBroadcast(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                          arx_stream stream) {
  return enqueue(comm, {"Broadcast", in, out, count, type, stream, root}, {root, in == out});
}

nccl_result ncclAlltoAll(const void *in, void *out, size_t count, int type, nccl_comm comm,
                         arx_stream stream) {
  return enqueue(comm, {"AlltoAll", in, out, count, type, stream});
}

nccl_result ncclGather(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                       arx_stream stream) {
  return enqueue(comm, {"Gather", in, out, count, type, stream}, {root});
}

nccl_result ncclScatter(const void *in, void *out, size_t count, int type, int root, nccl_comm comm,
                        arx_stream stream) {
  return enqueue(comm, {"Scatter", in, out, count, type, stream}, {root});
}

nccl_result ncclSend(const void *in, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return enqueue(comm, {"Send", in, nullptr, count, type, stream, peer}, {peer, in != nullptr});
}

nccl_result ncclRecv(void *out, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  return enqueue(comm, {"Recv", nullptr, out, count, type, stream, peer}, {peer, out != nullptr});
}

nccl_result ncclCommInitRank(nccl_comm *made, int ranks, nccl_id id, int rank) {
  return init(made, ranks, id, rank, mock::current_device(), nullptr);
}

nccl_result ncclCommInitRankConfig(nccl_comm *made, int ranks, nccl_id id, int rank, void *config) {
  return init(made, ranks, id, rank, mock::current_device(), config);
}

nccl_result ncclCommInitRankScalable(nccl_comm *made, int ranks, int rank, int, nccl_id *ids, void *config) {
  return init(made, ranks, ids[0], rank, mock::current_device(), config);
}

nccl_result ncclCommInitAll(nccl_comm *made, int count, const int *devices) {
  ncclGroupStart();
  for (int i = 0; i < count; i++) init(made + i, count, {}, i, devices ? devices[i] : i, nullptr);
  return ncclGroupEnd();
}

// The child has half the ranks, and `key` is this one's.
nccl_result ncclCommSplit(nccl_comm comm, int color, int key, nccl_comm *made, void *config) {
  return make_child(comm, key, color == NCCL_NO_COLOR ? 0 : comm->ranks / 2, made, config);
}

nccl_result ncclCommShrink(nccl_comm comm, int *, int count, nccl_comm *made, void *config, int) {
  mock::note("nccl shrink");
  return make_child(comm, comm->rank, comm->ranks - count, made, config);
}

// One with peers stays, since another thread may be waiting for them.
nccl_result ncclCommAbort(nccl_comm comm) {
  return comm && comm->peers ? NCCL_SUCCESS : discard(comm, "nccl abort");
}

nccl_result ncclCommDestroy(nccl_comm comm) { return discard(comm, "nccl destroy"); }

nccl_result ncclCommFinalize(nccl_comm comm) {
  return submit(comm, [] { mock::note("nccl finalize"); });
}

nccl_result ncclCommRevoke(nccl_comm comm, int) {
  return submit(comm, [] { mock::note("nccl revoke"); });
}

nccl_result ncclCommGetAsyncError(nccl_comm comm, nccl_result *state) {
  if (!comm || !state) return NCCL_INVALID_ARGUMENT;
  const Guard guard(world().lock);
  if (!comm->blocking && comm->grouped_by != std::thread::id() &&
      comm->grouped_by != std::this_thread::get_id())
    mock::fault("a poll of a non-blocking communicator overlaps another thread's call");
  if (!world().nccl_stalls)
    for (const Job &job : std::exchange(comm->background, {})) job();
  *state = comm->background.empty() ? world().nccl_state.load() : NCCL_IN_PROGRESS;
  return NCCL_SUCCESS;
}

nccl_result ncclCommCount(nccl_comm comm, int *ranks) {
  *ranks = comm->ranks;
  return ensure_ready(comm);
}

nccl_result ncclCommCuDevice(nccl_comm comm, int *device) {
  *device = comm->device;
  return ensure_ready(comm);
}

nccl_result ncclCommUserRank(nccl_comm comm, int *rank) {
  *rank = comm->rank;
  return ensure_ready(comm);
}
