/* The net plugin. Its calls have the signatures of NCCL's table v11; the last section adapts v8 to them. */
#include "net_plugin/plugin.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/launcher.h"
#include "nccl/net_abi.h"
#include "nccl/release.h"
#include "net_plugin/events.def"
#include "net_plugin/interposed.h"
#include "transport/fabric.h"

/* What NCCL gets as a send comm, a receive comm or a listen comm. */
typedef struct connection {
  arx_flow *flow;             /* NULL in a listener that has accepted its connection */
  void *context;              /* its communicator: see last_context */
  bool established, reported; /* `established`: not a listener; `reported`: its failure has been logged */
  LIST_ENTRY(connection) in_list;
} connection;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) connections;
static atomic_int contexts; /* how many communicators use the plugin now */

/* A context stands for a communicator. It is a number that is never used again, and is odd if the interposer
 * made the communicator. */
static uintptr_t last_context;
static atomic_bool first_was_interposed; /* for table v8, which is initialised once and has no contexts */

static bool is_interposed(const void *context) {
  return context ? (uintptr_t)context % 2 : atomic_load(&first_was_interposed);
}

static nccl_result report(const arx_error *error) {
  arx_tell_launcher(ARX_NEWS_FAULT, error->text);
  arx_emit(ARX_EVENT(FAILED, .error = error));
  return arx_to_nccl_result(error->status);
}

/* Reports an error, and fails all connections of its communicator. That spreads the error to every rank; NCCL
 * alone would just stop serving the communicator. `lost` means that the cause is the loss of a process. Table
 * v8 does not say which communicator a connection is for, so v8 spreads an error only if `lost` is set, and
 * then fails every connection. */
static nccl_result fail_communicator(const void *context, const arx_error *error, bool lost) {
  if (!context && !lost) return report(error);
  arx_error passed_on;
  arx_fail(&passed_on, ARX_ERROR_REMOTE, "passed on by %.71s: %.680s", arx_box_name(), error->text);
  pthread_mutex_lock(&lock);
  for (connection *c = LIST_FIRST(&connections); c; c = LIST_NEXT(c, in_list)) {
    if (c->context != context) continue;
    c->reported = true;
    if (c->flow) arx_flow_abort(c->flow, &passed_on, lost);
  }
  pthread_mutex_unlock(&lock);
  arx_connect_abort(context, &passed_on, lost);
  return report(error);
}

static nccl_result report_failed(const arx_flow *flow) {
  pthread_mutex_lock(&lock);
  connection *c = LIST_FIRST(&connections);
  while (c && c->flow != flow) c = LIST_NEXT(c, in_list);
  bool first = c && !c->reported;
  const void *context = c ? c->context : NULL;
  if (c) c->reported = true;
  pthread_mutex_unlock(&lock);
  const arx_error *error = arx_flow_error(flow);
  return first ? fail_communicator(context, error, arx_flow_is_lost(flow))
               : arx_to_nccl_result(error->status);
}

static nccl_result result_of(const arx_flow *flow, arx_status status) {
  return status == ARX_OK || status == ARX_AGAIN ? NCCL_SUCCESS : report_failed(flow);
}

/* Makes a connection of `flow`, and returns it in `comm`. Closes the flow on failure. */
static nccl_result new_connection(arx_flow *flow, void *context, bool established, void **comm) {
  connection *made = *comm = calloc(1, sizeof *made);
  if (!made) {
    arx_flow_close(flow, NULL);
    return report(&(arx_error){ARX_ERROR_SYSTEM, "out of memory"});
  }
  *made = (connection){.flow = flow, .context = context, .established = established};
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&connections, made, in_list);
  pthread_mutex_unlock(&lock);
  return NCCL_SUCCESS;
}

static nccl_result plugin_close(void *comm) {
  connection *c = comm;
  if (!c) return NCCL_SUCCESS;
  pthread_mutex_lock(&lock);
  LIST_REMOVE(c, in_list);
  pthread_mutex_unlock(&lock);
  arx_flow_close(c->flow, NULL);
  free(c);
  return NCCL_SUCCESS;
}

/* Checks the calling NCCL library, which the address of its logger identifies. A loaded interposer does the
 * check (nccl/common.h). Without one, this function only warns of an NCCL release that can deadlock. */
static arx_status check_caller(nccl_logger logger, bool *interposed) {
  void *interposer = logger ? dlopen(ARX_INTERPOSER_SONAME, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!interposer) {
    arx_warn_of_nccl((const void *)logger);
    return ARX_OK;
  }
  __typeof__(arx_interposer_check_caller) *check = dlsym(interposer, "arx_interposer_check_caller");
  arx_status status = check ? check((const void *)logger, interposed) : ARX_OK;
  dlclose(interposer);
  return status;
}

/* `context` groups a communicator's connections. It is NULL with table v8, which has no contexts. */
static nccl_result plugin_init(void **context, uint64_t comm_id, void *config, nccl_logger logger,
                               void *profiler) {
  (void)config, (void)profiler;
  arx_error error;
  bool interposed = false;
  if (context) *context = NULL;
  if (check_caller(logger, &interposed)) return NCCL_INVALID_USAGE;
  if (arx_rule_out_ll128(&error)) return report(&error);
  arx_log_to_nccl(logger);
  if (arx_fabric_start(&error)) {
    arx_emit(ARX_EVENT(PLUGIN_NOT_STARTED, .error = &error));
    arx_log_to_nccl(NULL);
    return arx_to_nccl_result(error.status);
  }
  if (!context) {
    atomic_store(&first_was_interposed, interposed);
    return NCCL_SUCCESS;
  }
  plugin_load_alias();
  arx_fabric_add_users(+1);
  pthread_mutex_lock(&lock);
  contexts++;
  *context = (void *)(2 * ++last_context + interposed); /* NOLINT(performance-no-int-to-ptr) */
  pthread_mutex_unlock(&lock);
  arx_interposed_publish(*context, comm_id, interposed);
  return NCCL_SUCCESS;
}

static nccl_result plugin_finalize(void *context) {
  if (!context) return NCCL_SUCCESS;
  arx_error gone;
  arx_fail(&gone, ARX_ERROR_REMOTE, "%.64s destroyed the communicator", arx_box_name());
  pthread_mutex_lock(&lock);
  for (connection *c = LIST_FIRST(&connections); c; c = LIST_NEXT(c, in_list)) {
    if (c->context != context || c->established) continue;
    arx_flow_close(c->flow, &gone); /* NCCL's abort leaves its listeners open */
    c->flow = NULL;
  }
  if (!--contexts) arx_log_to_nccl(NULL); /* NCCL, and so its logger, may now be unloaded */
  pthread_mutex_unlock(&lock);
  arx_interposed_withdraw(context);
  arx_connect_abandon(context, &gone);
  arx_fabric_add_users(-1);
  return NCCL_SUCCESS;
}

bool plugin_in_use(void) { return contexts > 0; }

/* NCCL sees a single device. Given several, it would assign them to channels regardless of which one reaches
 * the peer. */
static nccl_result plugin_devices(int *count) {
  *count = 1;
  return NCCL_SUCCESS;
}

static nccl_result check_device(int device) {
  arx_error error;
  if (device == 0) return NCCL_SUCCESS;
  arx_fail(&error, ARX_ERROR_ARGUMENT, "there is no device %d: arx shows NCCL one, number 0", device);
  return report(&error);
}

static nccl_result plugin_properties(int device, nccl_properties_v11 *properties) {
  /* With no PCI path, NCCL does not cap the device at the rate of one PCIe root. */
  *properties = (nccl_properties_v11){.name = "arx",
                                      .guid = 1,
                                      .memory_kinds = NCCL_HOST_MEMORY,
                                      .megabits = arx_fabric_counters().megabits,
                                      .port = 1,
                                      .max_comms = ARX_MAX_FLOWS,
                                      .max_recvs = 1,
                                      .member_count = 1,
                                      .max_p2p_bytes = ARX_MAX_MESSAGE,
                                      .max_collective_bytes = ARX_MAX_MESSAGE,
                                      .max_multi_request = 1};
  return check_device(device);
}

static nccl_result plugin_listen(void *context, int device, void *handle, void **listener) {
  arx_error error;
  arx_flow *flow;
  *listener = NULL;
  if (check_device(device)) return NCCL_INVALID_ARGUMENT;
  if (arx_interposed_check_published(context, &error)) return fail_communicator(context, &error, false);
  if (arx_listen(0, handle, &flow, &error)) return report(&error);
  arx_interposed_stamp_handle(handle, is_interposed(context));
  return new_connection(flow, context, false, listener);
}

static nccl_result plugin_connect(void *context, int device, void *handle, void **sender,
                                  void **device_handle) {
  (void)device_handle;
  arx_error error;
  arx_flow *flow;
  *sender = NULL;
  if (check_device(device)) return NCCL_INVALID_ARGUMENT;
  if (arx_interposed_check_handle(handle, is_interposed(context), &error))
    return fail_communicator(context, &error, false);
  bool lost;
  arx_status status = arx_connect_poll(handle, context, &flow, &lost, &error);
  if (status == ARX_AGAIN) return NCCL_SUCCESS;
  return status ? fail_communicator(context, &error, lost) : new_connection(flow, context, true, sender);
}

static nccl_result plugin_accept(void *listener, void **receiver, void **device_handle) {
  (void)device_handle;
  connection *c = listener;
  arx_flow *flow = c->flow;
  *receiver = NULL;
  if (!flow) return report(&(arx_error){ARX_ERROR_USAGE, "a listener accepts one connection only"});
  arx_status status = arx_flow_ready(flow);
  if (status) return result_of(flow, status);
  pthread_mutex_lock(&lock);
  c->flow = NULL;
  pthread_mutex_unlock(&lock);
  return new_connection(flow, c->context, true, receiver);
}

static nccl_result plugin_register(void *comm, void *data, size_t bytes, int memory_kind, void **mr) {
  connection *c = comm;
  arx_error error;
  arx_region *region;
  *mr = NULL;
  if (memory_kind != NCCL_HOST_MEMORY)
    return report(
        &(arx_error){ARX_ERROR_ARGUMENT, "arx registers host memory only: a GB10 has no GPUDirect RDMA"});
  if (arx_register(c->flow, data, bytes, &region, &error))
    return fail_communicator(c->context, &error, false);
  *mr = region;
  return NCCL_SUCCESS;
}

static nccl_result plugin_deregister(void *comm, void *mr) {
  arx_deregister(((connection *)comm)->flow, mr);
  return NCCL_SUCCESS;
}

static nccl_result plugin_send(void *comm, void *data, size_t bytes, int tag, void *mr, void *profile,
                               void **request) {
  (void)tag, (void)profile;
  arx_flow *flow = ((connection *)comm)->flow;
  arx_request *posted;
  arx_status status = arx_send(flow, data, bytes, mr, &posted);
  *request = posted;
  return result_of(flow, status);
}

static nccl_result plugin_recv(void *comm, int count, void **data, size_t *sizes, int *tags, void **mrs,
                               void **profiles, void **request) {
  (void)tags, (void)profiles;
  arx_flow *flow = ((connection *)comm)->flow;
  arx_request *posted;
  *request = NULL;
  if (count != 1)
    return report(&(arx_error){ARX_ERROR_ARGUMENT, "arx takes one buffer per receive, as maxRecvs says"});
  arx_status status = arx_recv(flow, data[0], sizes[0], mrs[0], &posted);
  *request = posted;
  return result_of(flow, status);
}

static nccl_result plugin_flush(void *comm, int count, void **data, int *sizes, void **mrs, void **request) {
  (void)comm, (void)count, (void)data, (void)sizes, (void)mrs;
  *request = NULL; /* host memory needs no flush */
  return NCCL_SUCCESS;
}

static nccl_result plugin_test(void *request, int *done, int *bytes) {
  arx_flow *flow = arx_request_flow(request);
  size_t moved = 0;
  arx_status status = arx_test(request, &moved);
  if (status == ARX_AGAIN) {
    arx_progress_for(flow);
    status = arx_test(request, &moved);
  }
  *done = status == ARX_OK;
  if (*done && bytes) *bytes = (int)moved; /* at most ARX_MAX_MESSAGE */
  return result_of(flow, status);
}

/* ---- The two tables that NCCL looks for. The adapters convert arguments and nothing else. ---- */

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

/* A negative size becomes a size_t above ARX_MAX_MESSAGE, which is refused. */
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
