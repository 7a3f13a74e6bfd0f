// What the mock NCCL, CUDA driver and kernel library share: a model of the GPU, and a record of calls.
//
// A launch is a named node of a graph. It does not run, so a test asks what is ordered, not what happened to
// be. Work that is submitted does run, at once, on a clock that it advances: its timings are exact.
#ifndef ARX_TESTS_FAKES_WORLD_H
#define ARX_TESTS_FAKES_WORLD_H

#include <atomic>
#include <cstdlib>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "interposer/cuda_api.h"
#include "nccl/api.h"

using Nodes = std::vector<cuda_node>;

struct cuda_node_object {
  std::string name;
  Nodes after;
  cuda_event waits = nullptr, records = nullptr;  // in a graph
};

struct cuda_graph_object {
  cuda_id id;
  Nodes nodes;
  bool capturing = true;
  std::vector<std::function<void()>> steps;  // what was submitted
};

struct cuda_event_object {
  Nodes tips;
  cuda_graph graph = nullptr;  // of the capture in which it was recorded
};

struct CUstream_st {
  cuda_id id = 0;
  Nodes tips, tips_before_capture;
  cuda_graph graph = nullptr;
  bool destroyed = false;
  double now_us = 0;

  // With MOCK_NO_DATA only the clock runs, so that large sizes cost nothing.
  void Submit(double us, const std::function<void()> &work) {
    static const bool has_data = getenv("MOCK_NO_DATA") == nullptr;
    auto step = [this, us, work] {
      if (has_data) work();
      now_us += us;
    };
    if (graph != nullptr)
      graph->steps.emplace_back(step);
    else
      step();
  }
};

namespace mock {

using Config = nccl_comm_config;

constexpr uint64_t kShortHold = 5, kLongHold = 120;
constexpr int kHoldLimits = 4;

// A test's side of the mock libarx.so. tests/python/mock_libarx.py has the same layout.
struct Kernels {
  std::atomic<arx_status> creation{ARX_OK}, state{ARX_OK};  // what creation, and all else, returns
  std::atomic<int> blocks{0};    // 1: the next collective waits for an abort. 2 while it does
  std::atomic<int> is_timed{0};  // collectives do nothing
  std::atomic<unsigned> created{0};
  uint64_t hold_limits[kHoldLimits] = {};  // of the communicators, in the order of their creation
  char last_call[512] = {};
};

struct World {
  std::recursive_mutex lock;
  std::vector<std::string> launches;  // "arx all_reduce 8 ...", "nccl Send 4 ..."
  std::vector<std::string> events;    // in the lives of communicators
  std::vector<std::string> faults;    // what CUDA or NCCL would not have allowed
  std::string nccl_error;
  std::atomic<int> live_objects{0};  // communicators, events, streams, allocations and holds on contexts
  std::atomic<int> stream_waits{0}, event_queries{0};
  std::atomic<int> counted_nccl_calls{0};  // for `arx status`

  // What a test can change.
  std::atomic<bool> nccl_stalls{false};  // its background work makes no progress
  std::atomic<bool> gpu_stalls{false};   // every stream and event is busy
  std::atomic<bool> calls_stall{false};  // every event is, but other streams run
  std::atomic<nccl_result> nccl_state{NCCL_SUCCESS}, next_call{NCCL_SUCCESS}, next_creation{NCCL_SUCCESS};
  Kernels arx;
  std::function<void(char *gathered, size_t bytes)> from_peers;  // peers send this rank's bytes otherwise
  std::function<void()> during_arx_creation;

  std::deque<cuda_node_object> nodes;
  std::deque<cuda_graph_object> graphs;
  std::deque<CUstream_st> streams;
  cuda_id last_id = 0;
};

World &world();
void reset();
using Guard = std::lock_guard<std::recursive_mutex>;

void fault(const std::string &what);
void note(const std::string &event);

int &current_device();  // -1 without a context
arx_stream new_stream();
CUstream_st &use(arx_stream stream);
cuda_node new_node(cuda_graph graph, const cuda_node_object &node);

// Queues a kernel, which `follows` knows by `name`.
cuda_node launch(arx_stream stream, const std::string &name, const std::string &details = "");

// Destroys `stream`, and makes another with the same handle.
void recycle(arx_stream stream);

cuda_graph begin_capture(arx_stream stream);
void fork_capture(arx_stream from, arx_stream to);
void end_capture(cuda_graph graph);
void launch_graph(cuda_graph graph, arx_stream stream);

// Whether the last launch of `later` cannot start before the last launch of `earlier` has ended.
bool follows(const std::string &later, const std::string &earlier);

}  // namespace mock

#endif
