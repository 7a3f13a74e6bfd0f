// NCCL as the benchmark sees it: it loads a tuner, logs its ring, and rounds at every hop.
//
// Tree/LL is fastest when small and Ring/Simple when large, and NCCL's own model stays with LL too long.
// MOCK_RING gives the ring's order; then a ring's bytes also cross the real fabric.
// MOCK_ENVIRONMENT names a file for the variables that rank 0 sees.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <sstream>
#include <vector>

#include "bench/pattern.h"
#include "nccl/tuner_abi.h"
#include "tests/bench/mock/board.h"
#include "tests/bench/mock/stream.h"
#include "tuner_plugin/choice.h"

extern "C" {
#include "bench/libraries.h"
}

struct nccl_communicator : Board {
  using Board::Board;
  int channels = 2;
  std::vector<int> order;
  const nccl_tuner_v3 *tuner = nullptr;
  void *tuner_context = nullptr;
  arx_flow *to_next = nullptr, *from_previous = nullptr;
};

namespace {

std::string Variable(const char *name, const char *fallback = "") {
  const char *value = getenv(name);
  return value != nullptr ? value : fallback;
}

element Element(int type) { return type == 9 ? ELEMENT_BF16 : type == 6 ? ELEMENT_FP16 : ELEMENT_FP32; }
size_t Width(int type) { return type == 7 ? 4 : 2; }

double Cost(arx_choice choice, size_t bytes) {
  const double latency =
      (choice.algorithm == ARX_TREE ? 20 : 30) * (choice.protocol == ARX_LL ? 1 : 2) + choice.channels;
  const double slowdown = (choice.algorithm == ARX_RING ? 1 : 2) * (choice.protocol == ARX_LL ? 2 : 1) *
                          (choice.channels == 1 ? 2 : 1);
  return latency + slowdown * static_cast<double>(bytes) / 2000;
}

arx_choice Choose(nccl_comm comm, int collective, size_t bytes) {
  std::array<float, 21> costs{};
  for (int i = 0; i < 21; i++) {
    const arx_choice choice = {i / 3, i % 3, comm->channels};
    const bool live = arx_algorithm_serves(choice.algorithm, collective) && choice.algorithm != ARX_PAT &&
                      choice.protocol != ARX_LL128 &&
                      (Variable("NCCL_ALGO") != "allreduce:tree" || collective != ARX_ALL_REDUCE ||
                       i == ARX_TREE * 3 + ARX_SIMPLE);
    costs[i] = live ? static_cast<float>(Cost(choice, bytes / 16)) : -1;
  }
  int channels = 0;
  comm->tuner->choose(comm->tuner_context, collective, bytes, 1, costs.data(), 7, 3, &channels);
  const auto best = std::min_element(costs.begin(), costs.end(),
                                     [](float a, float b) { return a >= 0 && (b < 0 || a < b); }) -
                    costs.begin();
  return {static_cast<int>(best / 3), static_cast<int>(best % 3),
          channels > 0 ? std::min(channels, comm->channels) : comm->channels};
}

void Require(arx_status status) {
  if (status != ARX_OK) abort();
}

void Await(const std::function<arx_status()> &step) {
  arx_status status;
  while ((status = step()) == ARX_AGAIN) arx_progress(), usleep(100);
  Require(status);
}

void JoinFabric(nccl_comm comm) {
  arx_error error;
  std::array<char, ARX_HANDLE_BYTES> handle{};
  Require(arx_fabric_start(&error));
  Require(arx_listen(0, handle.data(), &comm->from_previous, &error));
  comm->Show(handle.data(), handle.size());
  const auto place = std::find(comm->order.begin(), comm->order.end(), comm->rank) - comm->order.begin();
  Require(arx_connect(comm->Of(comm->order[(place + 1) % comm->world]), &comm->to_next, &error));
  for (arx_flow *flow : {comm->to_next, comm->from_previous}) Await([=] { return arx_flow_ready(flow); });
}

void CrossFabric(nccl_comm comm, size_t bytes) {
  const size_t part = bytes / comm->world;
  std::vector<char> out(part), in(part);
  arx_error error;
  arx_region *out_region, *in_region;
  Require(arx_register(comm->to_next, out.data(), part, &out_region, &error));
  Require(arx_register(comm->from_previous, in.data(), part, &in_region, &error));
  for (int step = 0; step < 2 * (comm->world - 1); step++) {
    arx_request *sent, *received;
    size_t moved;
    Require(arx_recv(comm->from_previous, in.data(), part, in_region, &received));
    Require(arx_send(comm->to_next, out.data(), part, out_region, &sent));
    for (arx_request *request : {sent, received}) Await([&] { return arx_test(request, &moved); });
  }
  arx_deregister(comm->to_next, out_region);
  arx_deregister(comm->from_previous, in_region);
}

void Misbehave(nccl_comm comm, size_t bytes) {
  if (bytes < 4096 || Variable("NCCL_NET") == "arx") return;
  if (Suffers(comm->rank, "crash")) raise(SIGKILL);
  if (Suffers(comm->rank, "hang")) std::ofstream("hanging") << "see clock.c";
  while (Suffers(comm->rank, "hang") || Suffers(comm->rank, "lose-peer")) pause();
}

// On a ring the first rank of a sum follows the element's place in the buffer.
void Sum(nccl_comm comm, arx_choice choice, int type, size_t total, void *out, size_t first, size_t count) {
  static size_t calls = 0;
  const size_t drift = Suffers(comm->rank, "drift") ? calls++ : 0;
  for (size_t i = first; i < first + count; i++) {
    const size_t start = drift + (choice.algorithm == ARX_RING ? i * comm->world / total : 0);
    float sum = 0;
    for (size_t r = start; r < start + comm->world; r++)
      sum =
          rounded(Element(type),
                  sum + decode(Element(type),
                               load_element(Element(type), comm->Of(static_cast<int>(r % comm->world)), i)));
    if (i + 1 < first + count || !Suffers(comm->rank, "sloppy"))
      store_element(Element(type), out, i - first, encode(Element(type), sum));
  }
}

// NOLINTNEXTLINE(cert-dcl50-cpp): NCCL's logger is variadic
void Log(int /*level*/, unsigned long /*subsystems*/, const char * /*file*/, int /*line*/,
         const char * /*format*/, ...) {}

// A group's send and receive.
struct {
  nccl_comm comm;
  arx_stream stream;
  const void *in;
  void *out;
  size_t bytes;
  int from;
} group;

}  // namespace

extern "C" {

nccl_result ncclGetVersion(int *version) { return *version = 22809, NCCL_SUCCESS; }
const char *ncclGetErrorString(nccl_result /*status*/) { return "remote process exited (see the log)"; }
const char *ncclGetLastError(nccl_comm /*comm*/) { return "the mock lost its peer"; }
nccl_result ncclCommAbort(nccl_comm /*comm*/) { return NCCL_SUCCESS; }

nccl_result ncclGetUniqueId(nccl_id *id) {
  Board::NewName().copy(reinterpret_cast<char *>(id->bytes), sizeof id->bytes - 1);
  return NCCL_SUCCESS;
}

nccl_result ncclCommInitRankConfig(nccl_comm *made, int world, nccl_id id, int rank, void *config) {
  auto *comm = *made = new nccl_communicator(reinterpret_cast<char *>(id.bytes), rank, world);
  comm->channels = config != nullptr ? static_cast<int *>(config)[6] /* minCTAs */
                                     : std::stoi(Variable("NCCL_MIN_NCHANNELS", "2"));
  comm->order.resize(world);
  std::iota(comm->order.begin(), comm->order.end(), 0);
  std::istringstream order(Variable("MOCK_RING"));
  for (int i = 0, next; i < world && order >> next; i++) comm->order[i] = next;
  const std::string tuner = Variable("NCCL_TUNER_PLUGIN");
  comm->tuner = static_cast<const nccl_tuner_v3 *>(
      dlsym(dlopen(tuner == "STATIC_PLUGIN" ? nullptr : tuner.c_str(), RTLD_NOW), "ncclTunerPlugin_v3"));
  std::ofstream log(Variable("NCCL_DEBUG_FILE"), std::ios::app);
  log << "box:1:1 [0] NCCL INFO Using network " << Variable("NCCL_NET", "IB") << "\n";
  if (rank == 0) {
    log << "box:1:1 [0] NCCL INFO Channel 00/0" << comm->channels << " :";
    for (int member : comm->order) log << " " << member;
  }
  log << "\nbox:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0\n";
  if (rank == 0 && !Variable("MOCK_ENVIRONMENT").empty()) {
    std::ofstream seen(Variable("MOCK_ENVIRONMENT"));
    for (char **entry = environ; *entry != nullptr; entry++) seen << *entry << "\n";
  }
  if (!Variable("MOCK_RING").empty()) JoinFabric(comm);
  return comm->tuner->init(world, world, Log, &comm->tuner_context);
}

nccl_result ncclCommInitRank(nccl_comm *comm, int world, nccl_id id, int rank) {
  return ncclCommInitRankConfig(comm, world, id, rank, nullptr);
}

nccl_result ncclCommDestroy(nccl_comm comm) {
  comm->tuner->destroy(comm->tuner_context);
  delete comm;
  return NCCL_SUCCESS;
}

nccl_result ncclCommGetAsyncError(nccl_comm comm, nccl_result *status) {
  *status =
      Suffers(comm->rank, "lose-peer") && Variable("NCCL_NET") != "arx" ? NCCL_REMOTE_ERROR : NCCL_SUCCESS;
  return NCCL_SUCCESS;
}

nccl_result ncclAllReduce(const void *in, void *out, size_t count, int type, int /*op*/, nccl_comm comm,
                          arx_stream stream) {
  const size_t bytes = count * Width(type);
  const arx_choice choice = Choose(comm, ARX_ALL_REDUCE, bytes);
  stream->Submit(Cost(choice, bytes), [=] {
    if (comm->to_next != nullptr) CrossFabric(comm, bytes);
    comm->Show(in, bytes);
    Misbehave(comm, bytes);  // once all ranks are in this call, and so have reported the sizes before it
    Sum(comm, choice, type, count, out, 0, count);
  });
  return NCCL_SUCCESS;
}

nccl_result ncclReduceScatter(const void *in, void *out, size_t count, int type, int /*op*/, nccl_comm comm,
                              arx_stream stream) {
  const size_t total = count * comm->world;
  const arx_choice choice = Choose(comm, ARX_REDUCE_SCATTER, total * Width(type));
  stream->Submit(Cost(choice, total * Width(type)) / 2, [=] {
    comm->Show(in, total * Width(type));
    Sum(comm, choice, type, total, out, count * comm->rank, count);
  });
  return NCCL_SUCCESS;
}

nccl_result ncclAllGather(const void *in, void *out, size_t count, int type, nccl_comm comm,
                          arx_stream stream) {
  const size_t part = count * Width(type), bytes = part * comm->world;
  stream->Submit(Cost(Choose(comm, ARX_ALL_GATHER, bytes), bytes) / 2, [=] {
    comm->Show(in, part);
    for (size_t at = 0; at < bytes; at += part)
      memcpy(static_cast<char *>(out) + at, comm->Of(static_cast<int>(at / part)), part);
  });
  return NCCL_SUCCESS;
}

nccl_result ncclGroupStart() { return group = {}, NCCL_SUCCESS; }

nccl_result ncclSend(const void *in, size_t count, int type, int /*peer*/, nccl_comm comm,
                     arx_stream stream) {
  group = {comm, stream, in, group.out, count * Width(type), group.from};
  return NCCL_SUCCESS;
}

nccl_result ncclRecv(void *out, size_t count, int type, int peer, nccl_comm comm, arx_stream stream) {
  group = {comm, stream, group.in, out, count * Width(type), peer};
  return NCCL_SUCCESS;
}

// All ranks must take part, so a lone send works on two ranks only. A sender is done sooner than a receiver.
nccl_result ncclGroupEnd() {
  group.stream->Submit(
      group.out == nullptr ? 1 : 5 + static_cast<double>(group.bytes) / 3000, [calls = group] {
        calls.comm->Show(calls.in != nullptr ? calls.in : "", calls.in != nullptr ? calls.bytes : 0);
        if (calls.out != nullptr) memcpy(calls.out, calls.comm->Of(calls.from), calls.bytes);
      });
  return NCCL_SUCCESS;
}
}
