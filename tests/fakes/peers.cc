// What the mock NCCL does among real processes: it loads a tuner, logs its ring, and rounds at every hop.
//
// Tree/LL is fastest when small and Ring/Simple when large, and NCCL's own model stays with LL too long.
// MOCK_RING gives the ring's order; then a ring's bytes also cross the real fabric.
// MOCK_ENVIRONMENT names a file for the variables that rank 0 sees.
#include "tests/fakes/peers.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <numeric>
#include <sstream>
#include <vector>

#include "bench/pattern.h"
#include "nccl/tuner_abi.h"
#include "tests/fakes/arithmetic.h"
#include "tuner_plugin/choice.h"

extern "C" {
#include "nccl/api.h"
#include "transport/fabric.h"
}

namespace {

struct Ring : mock::Peers, Board {
  using Board::Board;
  ~Ring() override { tuner->destroy(tuner_context); }
  void Run(const std::vector<mock::Call> &calls) override;

  int channels = 2;
  std::vector<int> order;
  const nccl_tuner_v3 *tuner = nullptr;
  void *tuner_context = nullptr;
  arx_flow *to_next = nullptr, *from_previous = nullptr;
};

std::string Variable(const char *name, const char *fallback = "") {
  const char *value = getenv(name);
  return value != nullptr ? value : fallback;
}

element Element(int type) {
  return type == NCCL_TYPE_BF16 ? ELEMENT_BF16 : type == NCCL_TYPE_F16 ? ELEMENT_FP16 : ELEMENT_FP32;
}
size_t Width(int type) { return type == NCCL_TYPE_F32 ? 4 : 2; }

double Cost(arx_choice choice, size_t bytes) {
  const double latency =
      (choice.algorithm == ARX_TREE ? 20 : 30) * (choice.protocol == ARX_LL ? 1 : 2) + choice.channels;
  const double slowdown = (choice.algorithm == ARX_RING ? 1 : 2) * (choice.protocol == ARX_LL ? 2 : 1) *
                          (choice.channels == 1 ? 2 : 1);
  return latency + slowdown * static_cast<double>(bytes) / 2000;
}

arx_choice Choose(Ring *comm, int collective, size_t bytes) {
  std::array<float, 21> costs{};
  for (int i = 0; i < 21; i++) {
    const arx_choice choice = {i / 3, i % 3, comm->channels};
    const bool live = arx_algorithm_serves(choice.algorithm, collective) && choice.algorithm != ARX_PAT &&
                      choice.protocol != ARX_LL128 &&
                      (Variable("NCCL_ALGO") != "ring,tree;allreduce:tree" || collective != ARX_ALL_REDUCE ||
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

void JoinFabric(Ring *comm) {
  arx_error error;
  std::array<char, ARX_HANDLE_BYTES> handle{};
  Require(arx_fabric_start(&error));
  Require(arx_listen(0, handle.data(), &comm->from_previous, &error));
  comm->Show(handle.data(), handle.size());
  const auto place = std::find(comm->order.begin(), comm->order.end(), comm->rank) - comm->order.begin();
  Require(arx_connect(comm->Of(comm->order[(place + 1) % comm->world]), &comm->to_next, &error));
  for (arx_flow *flow : {comm->to_next, comm->from_previous}) Await([=] { return arx_flow_ready(flow); });
}

void CrossFabric(Ring *comm, size_t bytes) {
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

void Misbehave(Ring *comm, size_t bytes) {
  if (bytes < 4096 || Variable("NCCL_NET") == "arx") return;
  if (Suffers(comm->rank, "crash")) raise(SIGKILL);
  if (Suffers(comm->rank, "hang")) std::ofstream("hanging") << "see tests/bench/clock.c";
  if (Suffers(comm->rank, "lose-peer")) {
    mock::world().nccl_error = "the mock lost its peer";
    mock::world().nccl_state = NCCL_REMOTE_ERROR;
  }
  while (Suffers(comm->rank, "hang") || Suffers(comm->rank, "lose-peer")) pause();
}

// On a ring the first rank of a sum follows the element's place in the buffer. Under ARX_STRICT this library
// stands for the interposer, and follows the sum rule.
void Sum(Ring *comm, arx_choice choice, int type, size_t total, void *out, size_t first, size_t count) {
  static size_t calls = 0;
  const size_t drift = Suffers(comm->rank, "drift") ? calls++ : 0;
  const bool exact = Variable("ARX_STRICT") == "1";
  for (size_t i = first; i < first + count; i++) {
    const size_t start = drift + (choice.algorithm == ARX_RING && !exact ? i * comm->world / total : 0);
    float sum = 0;
    for (size_t r = start; r < start + comm->world; r++) {
      sum +=
          decode(Element(type), load_element(Element(type), comm->Of(static_cast<int>(r % comm->world)), i));
      if (!exact) sum = rounded(Element(type), sum);
    }
    if (i + 1 < first + count || !Suffers(comm->rank, "sloppy"))
      store_element(Element(type), out, i - first, encode(Element(type), sum));
  }
}

// NOLINTNEXTLINE(cert-dcl50-cpp): NCCL's logger is variadic
void Log(int /*level*/, unsigned long /*subsystems*/, const char * /*file*/, int /*line*/,
         const char * /*format*/, ...) {}

// All ranks must take part, so a lone send works on two ranks only. A sender is done sooner than a receiver.
void Exchange(Ring *comm, const std::vector<mock::Call> &calls) {
  const size_t bytes = calls[0].count * Width(calls[0].type);
  mock::Call send{}, receive{};
  for (const mock::Call &call : calls) (call.function == "Send" ? send : receive) = call;
  calls[0].stream->Submit(receive.out == nullptr ? 1 : 5 + static_cast<double>(bytes) / 3000,
                          [comm, bytes, in = send.in, out = receive.out, from = receive.peer] {
                            comm->Show(in != nullptr ? in : "", in != nullptr ? bytes : 0);
                            if (out != nullptr) memcpy(out, comm->Of(from), bytes);
                          });
}

void Ring::Run(const std::vector<mock::Call> &calls) {
  const mock::Call &call = calls[0];
  const size_t count = call.count, part = count * Width(call.type), whole = part * world;
  if (call.function == "AllReduce") {
    const arx_choice choice = Choose(this, ARX_ALL_REDUCE, part);
    call.stream->Submit(Cost(choice, part), [=, in = call.in, out = call.out, type = call.type] {
      if (to_next != nullptr) CrossFabric(this, part);
      Show(in, part);
      Misbehave(this, part);  // once all ranks are in this call, and so have reported the sizes before it
      Sum(this, choice, type, count, out, 0, count);
    });
  } else if (call.function == "ReduceScatter") {
    const arx_choice choice = Choose(this, ARX_REDUCE_SCATTER, whole);
    call.stream->Submit(Cost(choice, whole) / 2, [=, in = call.in, out = call.out, type = call.type] {
      Show(in, whole);
      Sum(this, choice, type, count * world, out, count * rank, count);
    });
  } else if (call.function == "AllGather") {
    call.stream->Submit(Cost(Choose(this, ARX_ALL_GATHER, whole), whole) / 2,
                        [=, in = call.in, out = call.out] {
                          Show(in, part);
                          for (int r = 0; r < world; r++)
                            memcpy(static_cast<char *>(out) + part * r, Of(r), part);
                        });
  } else if (call.function == "Broadcast") {
    call.stream->Submit(Cost(Choose(this, ARX_BROADCAST, part), part),
                        [=] { arithmetic::Broadcast(*this, call.in, call.out, part, call.peer); });
  } else if (call.function == "AlltoAll" || calls.size() == 2 * static_cast<size_t>(world)) {
    void *out =
        call.out != nullptr ? call.out : calls[1].out;  // a group has a send and a receive for each rank
    call.stream->Submit(20 + static_cast<double>(whole) / 3000,
                        [=] { arithmetic::AllToAll(*this, call.in, out, part); });
  } else if (call.function == "Send" || call.function == "Recv") {
    Exchange(this, calls);
  } else {
    abort();
  }
}

}  // namespace

extern "C" nccl_result ncclGetUniqueId(nccl_id *id) {
  Board::NewName().copy(reinterpret_cast<char *>(id->bytes), sizeof id->bytes - 1);
  return NCCL_SUCCESS;
}

nccl_result mock::join_peers(const nccl_id &id, int rank, int ranks, const Config *config,
                             std::unique_ptr<Peers> *peers) {
  auto *comm = new Ring(reinterpret_cast<const char *>(id.bytes), rank, ranks);
  peers->reset(comm);
  comm->channels = config != nullptr ? config->least_blocks : std::stoi(Variable("NCCL_MIN_NCHANNELS", "2"));
  comm->order.resize(ranks);
  std::iota(comm->order.begin(), comm->order.end(), 0);
  std::istringstream order(Variable("MOCK_RING"));
  for (int i = 0, next; i < ranks && order >> next; i++) comm->order[i] = next;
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
  return comm->tuner->init(ranks, ranks, Log, &comm->tuner_context);
}
