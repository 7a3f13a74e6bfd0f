#include "interposer/watcher.h"

#include <unistd.h>

#include "base/clock.h"
#include "interposer/libraries.h"
#include "interposer/report.h"
#include "interposer/setup.h"

#define CHECK_PERIOD (250 * ARX_MS)

enum { CHECKS_UNTIL_HUNG = 2 }; /* a single check could catch a call that is just ending */

/* Polls NCCL's communicator if that is safe now, and returns its latest known state. A poll of a non-blocking
 * communicator frees NCCL's job for the last call, so it must not overlap the program's next call to NCCL.
 * Every call holds a reference until it, or its group, has ended. So a poll is safe when the look-up table's
 * reference is the only one. References held only to launch arx's kernels are ignored, because such a launch
 * can block behind the hung kernel. */
static nccl_result poll_in_background(arx_shadow *shadow) {
  if (!shadow->non_blocking) return arx_shadow_poll(shadow);
  pthread_mutex_lock(&shadow->background_poll_lock);
  int references = atomic_load(&shadow->references); /* read first: `launching` falls before a release */
  if (references - atomic_load(&shadow->launching) == 1) arx_shadow_poll(shadow);
  pthread_mutex_unlock(&shadow->background_poll_lock);
  return (nccl_result)atomic_load(&shadow->last_polled);
}

/* Whether a call is unfinished on a communicator that has failed. A failure of arx's communicator is enough:
 * a peer whose CUDA context has ended makes no more calls, but NCCL reports no error for such a peer. */
static bool looks_hung(arx_shadow *shadow) {
  const arx_order *order = &shadow->order;
  bool event_misses_a_call = atomic_load(&order->has_untracked_graph) || atomic_load(&order->has_deferred);
  return (event_misses_a_call || arx_order_busy(order)) &&
         (arx_nccl_failed(poll_in_background(shadow)) ||
          arx_kernels.arx_comm_is_broken(atomic_load(&shadow->arx)));
}

/* The watcher's thread. When a call looks hung, it queues a failed kernel, which ends the CUDA context unless
 * the program reacts (fused_kernels/api/hold.h). The hung call may be a failed call of arx's, which a
 * teardown releases. So a teardown also releases the first kernel that the watcher queues. If the call still
 * hangs after that teardown, it is NCCL's, and only ending the context stops it. The watcher then queues a
 * second kernel, which ignores teardowns. */
static void *watch(void *argument) {
  arx_shadow *shadow = argument;
  arx_comm *arx = atomic_load(&shadow->arx);
  int mode = CUDA_CAPTURE_RELAXED; /* otherwise a query here would break another thread's capture */
  arx_shadow_enter(shadow);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  bool queued_failure = false;
  for (int hung_checks = 0;;) {
    struct timespec until = arx_timespec(arx_now() + CHECK_PERIOD);
    if (!sem_clockwait(&shadow->watcher_stop, CLOCK_MONOTONIC, &until)) return NULL;
    if (arx_shadow_is_closed(shadow)) continue;
    if (!looks_hung(shadow)) {
      if (queued_failure) arx_kernels.arx_comm_enforce_hold(arx, false);
      queued_failure = false;
      hung_checks = 0;
    } else if (!arx_driver.cuStreamQuery(shadow->bootstrap_stream) && ++hung_checks == CHECKS_UNTIL_HUNG) {
      arx_error why;
      arx_fail(&why, ARX_ERROR_REMOTE, "a call of NCCL's own cannot finish: %s", ncclGetLastError(NULL));
      arx_kernels.arx_comm_enforce_hold(arx, queued_failure);
      if (arx_kernels.arx_comm_queue_failure(arx, why.text, shadow->bootstrap_stream))
        arx_report(NCCL_CUDA_ERROR, "%s", arx_kernels.arx_last_error());
      queued_failure = true;
      hung_checks = 0;
    }
  }
}

nccl_result arx_watch(arx_shadow *shadow) {
  if (shadow->watcher_pid) return NCCL_SUCCESS;
  sem_init(&shadow->watcher_stop, 0, 0);
  nccl_result result = arx_start_thread(&shadow->watcher, watch, shadow);
  if (!result) shadow->watcher_pid = getpid();
  return result;
}
