#include "interposer/watch.h"

#include <unistd.h>

#include "base/clock.h"
#include "interposer/libraries.h"
#include "interposer/report.h"
#include "interposer/setup.h"

#define LOOK_EVERY (250 * ARX_MS)

static bool is_stuck(arx_shadow *shadow) {
  return arx_nccl_failed(arx_shadow_poll(shadow)) && !atomic_load(&shadow->closed) &&
         (atomic_load(&shadow->order.blind) || arx_order_busy(&shadow->order));
}

static void *watch(void *argument) {
  arx_shadow *shadow = argument;
  int mode = CUDA_CAPTURE_RELAXED; /* or a query here would break a capture on another thread */
  arx_shadow_enter(shadow);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  do {
    struct timespec until = arx_timespec(arx_now() + LOOK_EVERY);
    if (!sem_clockwait(&shadow->watcher_stop, CLOCK_MONOTONIC, &until)) return NULL;
  } while (!is_stuck(shadow));
  arx_error why;
  arx_fail(&why, ARX_ERROR_REMOTE, "a call of NCCL's own cannot finish: %s", ncclGetLastError(NULL));
  if (arx_kernels.arx_comm_give_up(atomic_load(&shadow->arx), why.text, shadow->bootstrap_stream))
    arx_report(NCCL_CUDA_ERROR, "%s", arx_kernels.arx_last_error());
  return NULL;
}

/* A program must ask a non-blocking communicator anyway, and NCCL lets only the calling thread do that. */
nccl_result arx_watch_start(arx_shadow *shadow) {
  if (shadow->watcher_pid || shadow->non_blocking) return NCCL_SUCCESS;
  sem_init(&shadow->watcher_stop, 0, 0);
  nccl_result result = arx_start_thread(&shadow->watcher, watch, shadow);
  if (!result) shadow->watcher_pid = getpid();
  return result;
}
