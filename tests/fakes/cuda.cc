// libcuda.so.1, on the model in world.h. Device memory is host memory.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/fakes/world.h"

using mock::Guard;
using mock::world;

struct cuda_context_object {
  int device;
};

namespace {

enum { NO_DEVICE = 100, CAPABILITY_MAJOR = 75 };

cuda_context_object contexts[] = {{0}, {1}, {2}, {3}};

cuda_result refuse(const char *what) {
  mock::fault(what);
  return 1;
}

cuda_result count_objects(int change) {
  world().live_objects += change;
  return mock::current_device() < 0 ? refuse("there is no current context") : 0;
}

cuda_result copy(void *to, const void *from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return 0;
}

}  // namespace

extern "C" {

// MOCK_DRIVER_FAULT is "absent" or "hang".
cuda_result cuInit(unsigned flags) {
  const char *fault = std::getenv("MOCK_DRIVER_FAULT");
  while (fault && !std::strcmp(fault, "hang")) pause();
  return fault || flags ? NO_DEVICE : 0;
}

cuda_result cuDriverGetVersion(int *version) { return *version = 13020, 0; }
cuda_result cuDeviceGetCount(int *count) { return *count = 1, 0; }
cuda_result cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
cuda_result cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = size_t{120} << 30, device; }
cuda_result cuDeviceGetName(char *name, int room, int device) {
  return std::snprintf(name, room, "NVIDIA GB10"), device;
}

cuda_result cuDeviceGetAttribute(int *value, int attribute, int device) {
  return *value = attribute == CAPABILITY_MAJOR ? 12 : 1, device;
}
}

cuda_result cuGetErrorString(cuda_result, const char **text) {
  *text = "mock error";
  return 0;
}

cuda_result cuDevicePrimaryCtxRetain(cuda_context *context, int device) {
  *context = &contexts[device];
  world().live_objects++;
  return 0;
}

cuda_result cuDevicePrimaryCtxRelease_v2(int) {
  world().live_objects--;
  return 0;
}

cuda_result cuCtxGetCurrent(cuda_context *context) {
  *context = mock::current_device() < 0 ? nullptr : &contexts[mock::current_device()];
  return 0;
}

cuda_result cuCtxSetCurrent(cuda_context context) {
  mock::current_device() = context ? context->device : -1;
  return 0;
}

cuda_result cuCtxGetDevice(int *device) {
  *device = mock::current_device();
  return 0;
}

cuda_result cuThreadExchangeStreamCaptureMode(int *) { return 0; }

cuda_result cuMemAlloc_v2(void **memory, size_t bytes) {
  *memory = std::malloc(bytes);
  return count_objects(1);
}

cuda_result cuMemFree_v2(void *memory) {
  std::free(memory);
  return count_objects(-1);
}

cuda_result cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, arx_stream) {
  return copy(to, from, bytes);
}
cuda_result cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, arx_stream) {
  return copy(to, from, bytes);
}

cuda_result cuStreamCreateWithPriority(arx_stream *stream, unsigned, int) {
  *stream = mock::new_stream();
  return count_objects(1);
}

cuda_result cuStreamDestroy_v2(arx_stream stream) {
  stream->destroyed = true;
  return count_objects(-1);
}

cuda_result cuStreamQuery(arx_stream) { return world().gpu_stalls ? CUDA_NOT_READY : 0; }
cuda_result cuStreamSynchronize(arx_stream) { return 0; }

cuda_result cuEventQuery(cuda_event) {
  world().event_queries++;
  return world().calls_stall ? CUDA_NOT_READY : cuStreamQuery(nullptr);
}

cuda_result cuStreamGetId(arx_stream stream, cuda_id *id) {
  *id = mock::use(stream).id;
  return stream->graph ? refuse("cuStreamGetId during capture") : 0;
}

cuda_result cuStreamWaitEvent(arx_stream stream, cuda_event event, unsigned flags) {
  const Guard guard(world().lock);
  world().stream_waits++;
  if (flags & CUDA_WAIT_EXTERNAL) {
    if (!mock::use(stream).graph) return refuse("an external wait outside capture");
    stream->tips = {mock::new_node(stream->graph, {"wait", stream->tips, event})};
    return 0;
  }
  if (event->graph != mock::use(stream).graph) return refuse("a wait across the edge of a capture");
  for (cuda_node tip : event->tips)
    if (!std::count(stream->tips.begin(), stream->tips.end(), tip)) stream->tips.push_back(tip);
  return 0;
}

cuda_result cuStreamGetCaptureInfo_v2(arx_stream stream, int *status, cuda_id *id, cuda_graph *graph,
                                      const cuda_node **tips, size_t *tip_count) {
  *status = mock::use(stream).graph != nullptr;
  if (!*status) return 0;
  if (id) *id = stream->graph->id;
  if (graph) *graph = stream->graph;
  if (tips) *tips = stream->tips.data();
  if (tip_count) *tip_count = stream->tips.size();
  return 0;
}

cuda_result cuEventCreate(cuda_event *event, unsigned) {
  *event = new cuda_event_object;
  return count_objects(1);
}

cuda_result cuEventDestroy_v2(cuda_event event) {
  delete event;
  return count_objects(-1);
}

cuda_result cuEventRecord(cuda_event event, arx_stream stream) {
  const Guard guard(world().lock);
  *event = {mock::use(stream).tips, stream->graph};
  return 0;
}

cuda_result cuGraphAddEventRecordNode(cuda_node *node, cuda_graph graph, const cuda_node *after, size_t count,
                                      cuda_event event) {
  *node = mock::new_node(graph, {"record", Nodes(after, after + count), nullptr, event});
  return 0;
}

cuda_result cuGraphAddDependencies(cuda_graph, const cuda_node *from, const cuda_node *to, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (std::count(to[i]->after.begin(), to[i]->after.end(), from[i]))
      return refuse("an edge was added twice");
    to[i]->after.push_back(from[i]);
  }
  return 0;
}

cuda_result cuGraphRemoveDependencies(cuda_graph, const cuda_node *from, const cuda_node *to, size_t count) {
  for (size_t i = 0; i < count; i++) {
    auto edge = std::find(to[i]->after.begin(), to[i]->after.end(), from[i]);
    if (edge == to[i]->after.end()) return refuse("there is no such edge");
    to[i]->after.erase(edge);
  }
  return 0;
}
