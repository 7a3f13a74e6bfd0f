#include "tests/fuzz/flows.h"

#include <cstring>

#include "transport/datagram.h"

struct arx_request {
  arx_flow *flow;
  char *data;  // of a receive
  size_t bytes;
  uint64_t number;
};

struct arx_flow {
  size_t set;
  uint64_t posted, completed;
  arx_error error;
  arx_request requests[ARX_FLOW_DEPTH];
};

namespace {

size_t sets, open_flows;
bool connecting;  // a set is its listeners, and the connections after them

arx_status Open(bool connects, arx_flow **flow) {
  sets += connecting && !connects;
  connecting = connects;
  open_flows++;
  *flow = new arx_flow{sets};
  return ARX_OK;
}

arx_status Post(arx_flow *flow, void *data, size_t bytes, arx_request **request) {
  if (flow->posted == flow->completed + ARX_FLOW_DEPTH) return ARX_AGAIN;
  *request = &flow->requests[flow->posted % ARX_FLOW_DEPTH];
  **request = {flow, static_cast<char *>(data), bytes, flow->posted++};
  return ARX_OK;
}

}  // namespace

void fuzz::RequireFlowsClosed() {
  Require(!open_flows, "a flow has leaked");
  sets = connecting = false;
}

arx_status arx_fabric_start(arx_error *) { return ARX_OK; }
void arx_fabric_use_open_lan() {}
void arx_progress() {}

arx_status arx_listen(unsigned, void *handle, arx_flow **flow, arx_error *) {
  memset(handle, 1, ARX_HANDLE_BYTES);
  return Open(false, flow);
}

arx_status arx_connect(const void *handle, arx_flow **flow, arx_error *error) {
  const std::string bytes(static_cast<const char *>(handle), ARX_HANDLE_BYTES);
  return bytes[0] == 2 ? arx_fail(error, ARX_ERROR_USAGE, "not a handle") : Open(true, flow);
}

arx_status arx_connect_over(const void *handle, int, arx_flow **flow, arx_error *error) {
  return arx_connect(handle, flow, error);
}

void arx_flow_close(arx_flow *flow, const arx_error *) {
  open_flows -= flow != nullptr;
  delete flow;
}

bool arx_fabric_is_interrupted() { return false; }
void arx_await(arx_request *) {}
void arx_flow_set_lane_offset(arx_flow *, unsigned) {}
arx_status arx_flow_ready(arx_flow *) { return ARX_OK; }
const arx_error *arx_flow_error(const arx_flow *flow) { return &flow->error; }
bool arx_flow_is_lost(const arx_flow *flow) { return flow->error.status == ARX_ERROR_REMOTE; }

arx_flow_ending arx_flow_how_ended(const arx_flow *flow) {
  return static_cast<arx_flow_ending>(flow->completed % (ARX_ENDED_WITH_REASON + 1));
}

arx_status arx_register(arx_flow *, void *, size_t, arx_region **, arx_error *) { return ARX_OK; }
void arx_deregister(arx_flow *, arx_region *) {}

arx_status arx_send(arx_flow *flow, const void *data, size_t bytes, arx_region *, arx_request **request) {
  fuzz::Sent(flow->set, flow->posted, {static_cast<const char *>(data), bytes});
  return Post(flow, nullptr, bytes, request);
}

arx_status arx_recv(arx_flow *flow, void *data, size_t capacity, arx_region *, arx_request **request) {
  return Post(flow, data, capacity, request);
}

arx_status arx_test(arx_request *request, size_t *bytes) {
  arx_flow *flow = request->flow;
  if (flow->error.status) return flow->error.status;
  if (request->data) {
    static std::string message;
    const arx_status status = fuzz::Receive(flow->set, request->number, message);
    if (status) return status == ARX_AGAIN ? status : arx_fail(&flow->error, status, "the flow has ended");
    request->bytes = message.copy(request->data, request->bytes);
  }
  *bytes = request->bytes;
  flow->completed++;
  return ARX_OK;
}
