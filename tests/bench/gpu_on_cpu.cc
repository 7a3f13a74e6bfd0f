// The benchmark's GPU layer on the CPU, with the same patterns as its kernels.
#include <cstring>
#include <map>
#include <utility>

#include "tests/fakes/world.h"

extern "C" {
#include "bench/gpu.h"
}

struct gpu_graph : cuda_graph_object {};

namespace {

[[maybe_unused]] const int kKernelsCompute = setenv("MOCK_ARX", "computes", 1);
CUstream_st stream;
std::map<int, double> events;
}  // namespace

gpu_report gpu_open(int /*local_rank*/) { return {"Mock <GPU>", 48, 13000, 13000}; }
arx_stream gpu_stream() { return &stream; }
void gpu_wait() {}
void *gpu_allocate(size_t bytes) { return malloc(bytes); }
void gpu_free(void *data) { free(data); }

// 1000 GB/s, counting reads and writes.
void gpu_copy(void *to, const void *from, size_t bytes) {
  stream.Submit(2e-6 * static_cast<double>(bytes), [=] { memcpy(to, from, bytes); });
}

void gpu_upload(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }

void gpu_poison(void *data, size_t bytes) {
  stream.Submit(1, [=] { memset(data, 0xff, bytes); });
}

void gpu_fill(void *data, uint64_t count, const pattern *with) {
  stream.Submit(1, [=] {
    for (uint64_t i = 0; i < count; i++) pattern_fill(with, data, i);
  });
}

check_result gpu_check(const void *data, uint64_t count, const pattern *against) {
  check_result found = {};
  stream.Submit(1, [&] {
    for (uint64_t i = 0; i < count; i++) pattern_check(against, data, i, &found);
  });
  return found;
}

void gpu_record_event(int event) { events[event] = stream.now_us; }
double gpu_elapsed_us(int event) { return events.at(event + 1) - events.at(event); }

void gpu_begin_capture() { stream.graph = new gpu_graph(); }
gpu_graph *gpu_end_capture() { return static_cast<gpu_graph *>(std::exchange(stream.graph, nullptr)); }

void gpu_replay(gpu_graph *graph) {
  for (const auto &step : graph->steps) step();
}

void gpu_free_graph(gpu_graph *graph) { delete graph; }
