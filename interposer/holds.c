#include "interposer/holds.h"

#include <unistd.h>

#include "base/clock.h"
#include "interposer/libraries.h"
#include "interposer/report.h"
#include "interposer/setup.h"

#define LOOK_EVERY (250 * ARX_MS)

static atomic_int lifts;
static atomic_uint changes;

typedef struct program {
  bool told;  /* of some communicator's failure */
  bool blind; /* it uses one that it never asks, and so cannot recover */
  bool lifting;
} program;

static void learn(arx_shadow *shadow, void *argument) {
  program *known = argument;
  known->told |= atomic_load(&shadow->told);
  known->blind |= atomic_load(&shadow->used) && !atomic_load(&shadow->polled);
}

/* Only the end of the context frees the GPU of a call that has been given up. */
static void apply(arx_shadow *shadow, void *argument) {
  const program *known = argument;
  arx_patience patience = known->told || known->lifting ? ARX_ASKED : ARX_UNASKED;
  if (known->lifting && !atomic_load(&shadow->given_up)) patience = ARX_UNHELD;
  arx_kernels.arx_comm_hold_failures(atomic_load(&shadow->arx), known->blind ? ARX_UNASKED : patience);
}

/* After any change. It takes no lock, because letting go of a shadow can wait for the GPU; a thread that may
 * have overwritten a later result goes round again. */
static void update(void) {
  atomic_fetch_add(&changes, 1);
  for (unsigned seen = 0, now; (now = atomic_load(&changes)) != seen; seen = now) {
    program known = {.lifting = atomic_load(&lifts) > 0};
    arx_each_shadow(learn, &known);
    arx_each_shadow(apply, &known);
  }
}

void arx_holds_asked(arx_shadow *shadow, nccl_result state) {
  atomic_store(&shadow->polled, true);
  if (!arx_nccl_failed(state)) return;
  atomic_store(&shadow->told, true);
  update();
}

bool arx_holds_lift(arx_shadow *shadow) {
  if (!shadow || !atomic_load(&shadow->told)) return false;
  if (!atomic_load(&shadow->given_up) && arx_shadow_poll(shadow) == NCCL_SUCCESS)
    arx_shadow_stop_kernels(shadow);
  atomic_fetch_add(&lifts, 1);
  update();
  return true;
}

void arx_holds_resume(bool lifted) {
  if (!lifted) return;
  atomic_fetch_sub(&lifts, 1);
  update();
}

/* ---- NCCL's own calls ---- */

/* A peer whose context has ended makes no more calls, and NCCL sees no fault in that. */
static bool is_stuck(arx_shadow *shadow) {
  return (arx_nccl_failed(arx_shadow_poll(shadow)) ||
          arx_kernels.arx_comm_is_broken(atomic_load(&shadow->arx))) &&
         !atomic_load(&shadow->closed) &&
         (atomic_load(&shadow->order.blind) || arx_order_busy(&shadow->order));
}

static void *watch(void *argument) {
  arx_shadow *shadow = argument;
  arx_comm *arx = atomic_load(&shadow->arx);
  int mode = CUDA_CAPTURE_RELAXED; /* or a query here would break a capture on another thread */
  arx_shadow_enter(shadow);
  arx_driver.cuThreadExchangeStreamCaptureMode(&mode);
  for (int looks = 0; looks < 2;
       looks = is_stuck(shadow) ? looks + 1 : 0) { /* not a call that is just ending */
    struct timespec until = arx_timespec(arx_now() + LOOK_EVERY);
    if (!sem_clockwait(&shadow->watcher_stop, CLOCK_MONOTONIC, &until)) return NULL;
  }
  arx_error why;
  arx_fail(&why, ARX_ERROR_REMOTE, "a call of NCCL's own cannot finish: %s", ncclGetLastError(NULL));
  if (arx_nccl_failed(arx_shadow_poll(shadow))) {
    atomic_store(&shadow->given_up, true);
    if (atomic_load(&lifts)) arx_kernels.arx_comm_hold_failures(arx, ARX_ASKED);
  }
  if (arx_kernels.arx_comm_give_up(arx, why.text, shadow->bootstrap_stream))
    arx_report(NCCL_CUDA_ERROR, "%s", arx_kernels.arx_last_error());
  return NULL;
}

/* A program must ask a non-blocking communicator anyway, and NCCL lets only the calling thread do that. */
nccl_result arx_holds_watch(arx_shadow *shadow) {
  arx_comm *arx = atomic_load(&shadow->arx);
  if (!atomic_load(&shadow->excused) && arx_kernels.arx_comm_is_broken(arx) &&
      !arx_nccl_failed(arx_shadow_poll(shadow))) { /* or NCCL refuses it, in its own words */
    atomic_store(&shadow->told, true);
    return arx_report_kernels(arx_kernels.arx_comm_status(arx));
  }
  if (shadow->watcher_pid || shadow->non_blocking) return NCCL_SUCCESS;
  sem_init(&shadow->watcher_stop, 0, 0);
  nccl_result result = arx_start_thread(&shadow->watcher, watch, shadow);
  if (!result) shadow->watcher_pid = getpid();
  return result;
}
