/* The two tables that NCCL looks for. The adapters for v8 convert arguments and nothing else. */
#include "net_plugin/plugin.h"

#define COMMON_MEMBERS                                                                                    \
  .name = "arx", .devices = plugin_devices, .accept = plugin_accept, .reg_mr = plugin_register,           \
  .dereg_mr = plugin_deregister, .iflush = plugin_flush, .test = plugin_test, .close_send = plugin_close, \
  .close_recv = plugin_close, .close_listen = plugin_close

static nccl_result init_v8(nccl_logger logger) { return plugin_init(NULL, 0, NULL, logger, NULL); }

static nccl_result properties_v8(int device, nccl_properties_v8 *out) {
  nccl_properties_v11 p;
  nccl_result result = plugin_properties(device, &p);
  *out = (nccl_properties_v8){
      p.name,       p.pci_path,  p.guid,      p.memory_kinds, p.registration_is_global, p.megabits, p.port,
      p.latency_us, p.max_comms, p.max_recvs, p.device_type,  p.device_version};
  return result;
}

static nccl_result listen_v8(int device, void *handle, void **listener) {
  return plugin_listen(NULL, device, handle, listener);
}

static nccl_result connect_v8(int device, void *handle, void **sender, void **device_handle) {
  return plugin_connect(NULL, device, handle, sender, device_handle);
}

/* A negative size widens to one over the limit, which is refused. */
static nccl_result send_v8(void *comm, void *data, int bytes, int tag, void *mr, void **request) {
  return plugin_send(comm, data, (size_t)bytes, tag, mr, NULL, request);
}

static nccl_result recv_v8(void *comm, int count, void **data, int *sizes, int *tags, void **mrs,
                           void **request) {
  return plugin_recv(comm, count, data, &(size_t){(size_t)sizes[0]}, tags, mrs, NULL, request);
}

const nccl_net_v8 ncclNetPlugin_v8 = {
    COMMON_MEMBERS,      .init = init_v8,       .get_properties = properties_v8,
    .listen = listen_v8, .connect = connect_v8, .isend = send_v8,
    .irecv = recv_v8,
};

const nccl_net_v11 ncclNetPlugin_v11 = {
    COMMON_MEMBERS,          .init = plugin_init,         .get_properties = plugin_properties,
    .listen = plugin_listen, .connect = plugin_connect,   .isend = plugin_send,
    .irecv = plugin_recv,    .finalize = plugin_finalize,
};
