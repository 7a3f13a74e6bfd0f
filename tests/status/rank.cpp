// A rank with the kernels' code on the CPU, which does what each line of its input says, and then says
// "done".
#include <atomic>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "fused_kernels/api/framework.h"
#include "fused_kernels/schedule/thresholds.h"
#include "tests/collectives/job.h"
#include "transport/fabric.h"

namespace {

std::atomic<bool> has_voted;

arx_status call(arx_comm *comm, const std::string &name, size_t count) {
  const std::vector<float> in(count * job::size());
  std::vector<float> out(in.size());
  if (name == "sum") return arx_all_reduce(comm, in.data(), out.data(), count, ARX_FP32, ARX_SUM, nullptr);
  if (name == "scatter")
    return arx_reduce_scatter(comm, in.data(), out.data(), count, ARX_FP32, ARX_SUM, nullptr);
  if (name == "gather") return arx_all_gather(comm, in.data(), out.data(), count, nullptr);
  if (name == "vote") {
    while (!has_voted) arx_sleep(ARX_MS);
    return ARX_OK;
  }
  const arx_reduction reduction = {in.data(), out.data(), count, 0};
  if (name == "reduce") return arx_reduce_each(comm, &reduction, 1, ARX_FP32, ARX_SUM, nullptr);
  arx_comm_count_nccl_call(comm);  // as the interposer does
  return ARX_OK;
}

}  // namespace

// The linker lets this file spoil every measurement of the links, and keep the last rank from voting on the
// second.
extern "C" {
bool __real_arx_probe_advance(void *probe, arx_sample *sample);
void __real_arx_ring_from_host(void *proxy, arx_exchange exchange, uint64_t rounds, uint64_t length);
decltype(arx_await) __real_arx_await;

arx_speed __wrap_arx_judge_speed(const arx_network *, const arx_sample *) { return {8000, 100000, false}; }

bool __wrap_arx_probe_advance(void *probe, arx_sample *sample) {
  static bool measured;
  measured = measured || __real_arx_probe_advance(probe, sample);
  return measured && job::box() != job::size() - 1;
}

void __wrap_arx_ring_from_host(void *proxy, arx_exchange exchange, uint64_t rounds, uint64_t length) {
  __real_arx_ring_from_host(proxy, exchange, rounds, length);
  has_voted = true;
}

// The vote has a receive from each peer. Any more are the communicator's own.
void __wrap_arx_await(arx_request *request) {
  static auto &awaited = *new std::set<arx_flow *>;  // the progress thread outlives static objects
  __real_arx_await(request);
  if (has_voted && awaited.insert(arx_request_flow(request)).second &&
      static_cast<int>(awaited.size()) == job::size())
    std::cout << "its time limit runs\n" << std::flush;
}
}

int main() try {
  job::join();
  job::Members members = job::everyone();
  arx_comm *comm = nullptr;
  std::string name;
  size_t count = 0;
  for (int times = 0; std::cin >> name >> count >> times;) {
    arx_status status = ARX_OK;
    while (times-- > 0 && status == ARX_OK) {
      if (name == "create") {
        status = arx_comm_create(job::box(), job::size(), job::all_gather, &members, &comm);
      } else {
        status = name == "destroy" ? arx_comm_destroy(comm) : call(comm, name, count);
      }
    }
    std::cout << (status == ARX_OK ? "done" : arx_last_error()) << '\n' << std::flush;
  }
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
