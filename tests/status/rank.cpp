// A rank with the kernels' code on the CPU, which does what each line of its input says, and then says
// "done".
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "fused_kernels/api/framework.h"
#include "tests/collectives/job.h"

namespace {

arx_status call(arx_comm *comm, const std::string &name, size_t count) {
  const std::vector<float> in(count * job::size());
  std::vector<float> out(in.size());
  if (name == "sum") return arx_all_reduce(comm, in.data(), out.data(), count, ARX_FP32, ARX_SUM, nullptr);
  if (name == "scatter")
    return arx_reduce_scatter(comm, in.data(), out.data(), count, ARX_FP32, ARX_SUM, nullptr);
  if (name == "gather") return arx_all_gather(comm, in.data(), out.data(), count, nullptr);
  if (name == "broadcast") return arx_broadcast(comm, in.data(), out.data(), count, 1, nullptr);
  if (name == "all-to-all") return arx_all_to_all(comm, in.data(), out.data(), count, nullptr);
  if (name == "title") {  // as setproctitle does, over argv[0]
    snprintf(program_invocation_name, strlen(program_invocation_name) + 1, "VLLM::Worker --key x");
    return ARX_OK;
  }
  const arx_reduction reduction = {in.data(), out.data(), count, 0};
  if (name == "reduce") return arx_reduce_each(comm, &reduction, 1, ARX_FP32, ARX_SUM, nullptr);
  arx_comm_count_nccl_call(comm);  // as the interposer does
  return ARX_OK;
}

}  // namespace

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
