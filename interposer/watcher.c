#include "interposer/watcher.h"

#include <unistd.h>

#include "base/clock.h"
#include "interposer/libraries.h"
#include "interposer/report.h"
#include "interposer/setup.h"

#define LOOK_EVERY (250 * ARX_MS)

enum { LOOKS_UNTIL_HUNG = 2 }; /* one look could catch a call that is just ending */

/* Whether a call is unfinished on a communicator that has failed. arx's own state counts too: a peer whose
 * CUDA context has ended makes no more calls, and NCCL sees no fault in that. */
static bool looks_hung(arx_shadow *shadow) {
  return arx_order_may_be_busy(&shadow->order) && (arx_nccl_failed(arx_shadow_poll_in_background(shadow)) ||
                                                   arx_kernels.arx_comm_is_broken(atomic_load(&shadow->arx)));
}

/* The unfinished call may be a failed one of arx's, which a teardown is allowed to release. So the hold is
 * pinned only if the call has outlasted one that was released. */
static void *watch(void *argument) {
  arx_shadow *shadow = argument;
  arx_comm *arx = atomic_load(&shadow->arx);
  int mode = CUDA_CAPTURE_RELAXED; /* or a query here would break a capture on another thread */
  arx_shadow_enter(shadow);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  bool has_held = false;
  for (int looks = 0;;) {
    struct timespec until = arx_timespec(arx_now() + LOOK_EVERY);
    if (!sem_clockwait(&shadow->watcher_stop, CLOCK_MONOTONIC, &until)) return NULL;
    if (arx_shadow_is_closed(shadow)) continue;
    if (!looks_hung(shadow)) {
      if (has_held) arx_kernels.arx_comm_pin_hold(arx, false);
      has_held = false;
      looks = 0;
    } else if (!arx_driver.cuStreamQuery(shadow->bootstrap_stream) && ++looks == LOOKS_UNTIL_HUNG) {
      arx_error why;
      arx_fail(&why, ARX_ERROR_REMOTE, "a call of NCCL's own cannot finish: %s", ncclGetLastError(NULL));
      arx_kernels.arx_comm_pin_hold(arx, has_held);
      if (arx_kernels.arx_comm_queue_failure(arx, why.text, shadow->bootstrap_stream))
        arx_report(NCCL_CUDA_ERROR, "%s", arx_kernels.arx_last_error());
      has_held = true;
      looks = 0;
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
