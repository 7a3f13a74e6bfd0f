#include "fused_kernels/api/comm.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "fused_kernels/api/budget.h"

/* A process that exits with a nonzero status waits at most this long for its remaining transfers. */
#define FAILED_EXIT_DRAIN (2 * ARX_SECOND)

static pthread_mutex_t live_comms_lock = PTHREAD_MUTEX_INITIALIZER;
static arx_comm *live_comms;
static _Atomic pid_t exit_handler_owner;

arx_error *arx_thread_error(void) {
  static _Thread_local arx_error error;
  return &error;
}

const char *arx_last_error(void) { return arx_thread_error()->text; }

const char *arx_version(void) { return ARX_VERSION; }

arx_hold_state arx_comm_notify(arx_comm *comm, arx_hold_event event) {
  return arx_hold_notify(&comm->hold, event);
}

void arx_comm_enforce_hold(arx_comm *comm, bool enforced) { arx_hold_enforce(&comm->hold, enforced); }

bool arx_comm_is_broken(const arx_comm *comm) { return arx_comm_peek_status(comm) && !comm->proxy.aborted; }

arx_status arx_comm_queue_failure(arx_comm *comm, const char *why, arx_stream stream) {
  arx_proxy_fail(&comm->proxy, ARX_ERROR_REMOTE, "%s", why);
  arx_launch launch = {.dev_comm = comm->proxy.dev_comm, .kernel = ARX_KERNEL_HOLD, .blocks = 1};
  return arx_device_launch(&comm->device, &launch, stream, NULL, arx_thread_error());
}

void arx_comm_set_call_options(arx_comm *comm, arx_call_options options) { comm->options = options; }

/* Stops the proxy (proxy/proxy.h). May be called twice. The status callback is removed first, because the
 * progress thread runs that callback, which reads the proxy. */
static arx_status stop_proxy(arx_comm *comm, uint64_t drain_ns) {
  if (comm->status_callback.fill) arx_status_callback_remove(&comm->status_callback);
  comm->status_callback.fill = NULL;
  arx_status status = arx_proxy_stop(&comm->proxy, drain_ns);
  if (comm->proxy.stages) arx_stages_report(comm->proxy.stages, comm->info.rank);
  return status;
}

/* Stops every proxy before CUDA's own exit handler frees the pinned memory under the progress thread. It does
 * nothing in a forked child, which has no progress thread and cannot trust the lock. */
static void stop_at_exit(int status, void *unused) {
  (void)unused;
  if (exit_handler_owner != getpid()) return;
  bool can_stop = !arx_fabric_is_interrupted();
  uint64_t began = arx_now();
  pthread_mutex_lock(&live_comms_lock);
  for (arx_comm *comm = live_comms; comm && can_stop; comm = comm->next) {
    uint64_t now = arx_now(), deadline = began + (status ? FAILED_EXIT_DRAIN : comm->drain_ns);
    stop_proxy(comm, arx_max(deadline, now + 20 * ARX_MS) - now);
    arx_proxy_fail(&comm->proxy, ARX_ERROR_ABORTED, "the process is exiting");
  }
  /* Let failed kernels return only now, so that no work queued behind them runs during the drains above. A
   * failure that the program has not seen keeps its stream blocked, because other threads and later exit
   * handlers could otherwise read the failed call's output. */
  for (arx_comm *comm = live_comms; comm; comm = comm->next)
    arx_hold_notify(&comm->hold, ARX_TEARDOWN_BEGINS);
  live_comms = NULL;
  pthread_mutex_unlock(&live_comms_lock);
}

void arx_comm_register(arx_comm *comm) {
  pthread_mutex_lock(&live_comms_lock);
  if (!exit_handler_owner && on_exit(stop_at_exit, NULL) == 0) exit_handler_owner = getpid();
  if (comm->info.world > 1) {
    comm->status_callback = (arx_status_callback){arx_comm_fill_status, sizeof(arx_rank_record)};
    arx_status_callback_add(&comm->status_callback);
  }
  arx_hold_start(&comm->hold, &comm->proxy.dev_comm.signals->hold_ns.word);
  comm->next = live_comms;
  live_comms = comm;
  pthread_mutex_unlock(&live_comms_lock);
}

static void unregister(const arx_comm *comm) {
  pthread_mutex_lock(&live_comms_lock);
  arx_comm **at = &live_comms;
  while (*at && *at != comm) at = &(*at)->next;
  if (*at) *at = comm->next;
  pthread_mutex_unlock(&live_comms_lock);
}

arx_status arx_comm_free(arx_comm *comm) {
  arx_proxy *proxy = &comm->proxy;
  unregister(comm);
  arx_status status = stop_proxy(comm, comm->drain_ns);
  if (status) *arx_thread_error() = proxy->failure;
  free(proxy->stages);
  arx_hold_stop(&comm->hold);
  arx_device_close(&comm->device);
  arx_budget_resize(&comm->budgeted_bytes, 0, arx_thread_error());
  for (int exchange = 0; exchange < ARX_EXCHANGES; exchange++) free(proxy->exchanges[exchange].transfers);
  pthread_mutex_destroy(&proxy->failure_lock);
  free(comm);
  return status;
}

arx_status arx_comm_destroy(arx_comm *comm) {
  if (!comm || comm->owner != getpid()) return ARX_OK;
  arx_error error;
  arx_hold_enforce(&comm->hold, false);
  arx_hold_notify(&comm->hold, ARX_TEARDOWN_BEGINS);
  if (arx_device_wait(&comm->device, &error) == ARX_OK) return arx_comm_free(comm);
  arx_proxy_fail(&comm->proxy, error.status, "%s", error.text);
  arx_comm_free(comm);
  *arx_thread_error() = error;
  return error.status;
}

void arx_comm_abort(arx_comm *comm) {
  if (!comm || comm->owner != getpid()) return;
  arx_proxy_fail(&comm->proxy, ARX_ERROR_ABORTED, "it was aborted");
  arx_hold_release(&comm->hold);
}

arx_status arx_comm_peek_status(const arx_comm *comm) {
  if (!comm) return arx_fail(arx_thread_error(), ARX_ERROR_ARGUMENT, "the communicator is NULL");
  arx_status status = arx_proxy_status((arx_proxy *)&comm->proxy);
  if (status) *arx_thread_error() = comm->proxy.failure;
  return status;
}

arx_status arx_comm_status(const arx_comm *comm) {
  arx_status status = arx_comm_peek_status(comm);
  if (comm) arx_comm_notify((arx_comm *)comm, status ? ARX_CHECK_FAILED : ARX_CHECK_PASSED);
  return status;
}

arx_status arx_comm_get_info(const arx_comm *comm, arx_comm_info *info) {
  if (!comm || !info) {
    return arx_fail(arx_thread_error(), ARX_ERROR_ARGUMENT, "%s is NULL", comm ? "info" : "the communicator");
  }
  *info = comm->info;
  return ARX_OK;
}
