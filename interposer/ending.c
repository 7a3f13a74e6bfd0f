/* NCCL's functions that poll, stop and free communicators. shadow.h defines a communicator's shadow. */
#include <unistd.h>

#include "base/clock.h"
#include "interposer/group.h"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"

/* Returns what ncclCommGetAsyncError reports: the set-up's state, then NCCL's errors, then arx's. */
static nccl_result state_of(arx_shadow *shadow) {
  nccl_result state = (nccl_result)atomic_load(&shadow->state);
  if (state) return state;
  if (atomic_load(&shadow->children)) return NCCL_IN_PROGRESS;
  state = arx_shadow_poll(shadow);
  arx_comm *arx = atomic_load(&shadow->arx);
  if (!arx || arx_nccl_failed(state)) return state;
  arx_phase phase = atomic_load(&shadow->phase);
  arx_status status = arx_has_given_up_peers(phase) ? ARX_OK : arx_kernels.arx_comm_peek_status(arx);
  if (status) return arx_report_kernels(status);
  bool draining = shadow->non_blocking && arx_has_ended_calls(phase);
  return draining && arx_order_busy(&shadow->order) ? NCCL_IN_PROGRESS : state;
}

nccl_result ncclCommGetAsyncError(nccl_comm comm, nccl_result *state) {
  arx_shadow *shadow = state ? arx_shadow_find(comm) : NULL;
  if (!shadow) return ARX_REAL(ncclCommGetAsyncError, (comm, state));
  *state = state_of(shadow);
  arx_shadow_notify(shadow, arx_nccl_failed(*state) ? ARX_CHECK_FAILED : ARX_CHECK_PASSED);
  arx_shadow_release(shadow);
  return NCCL_SUCCESS;
}

/* Completes a finalize or a revoke, for which NCCL returned `result`, by waiting for arx's queued calls. */
static nccl_result drain(arx_shadow *shadow, nccl_result result) {
  if (shadow && !arx_nccl_failed(result) && !atomic_load(&shadow->state) && atomic_load(&shadow->arx)) {
    arx_shadow_advance(shadow, ARX_ENDS_CALLS);
    while (!result && !arx_in_group() && arx_order_busy(&shadow->order)) {
      if (shadow->non_blocking) result = NCCL_IN_PROGRESS;
      arx_sleep(100 * ARX_US);
    }
  }
  arx_shadow_notify(shadow, ARX_TEARDOWN_ENDS);
  arx_shadow_release(shadow);
  return result;
}

/* Whether NCCL's own communicator has been freed already, as it is after a failed set-up. */
static bool is_gone(const arx_shadow *shadow) { return shadow && arx_shadow_is_closed(shadow); }

nccl_result ncclCommFinalize(nccl_comm comm) {
  arx_shadow *shadow = arx_shadow_find(comm);
  arx_shadow_notify(shadow, ARX_TEARDOWN_BEGINS);
  return drain(shadow, is_gone(shadow) ? NCCL_INVALID_USAGE : ARX_REAL(ncclCommFinalize, (comm)));
}

nccl_result ncclCommRevoke(nccl_comm comm, int flags) {
  arx_shadow *shadow = flags ? NULL : arx_shadow_find(comm);
  if (shadow && arx_real()->ncclCommRevoke) arx_shadow_stop_kernels(shadow);
  return drain(shadow, is_gone(shadow) ? NCCL_INVALID_USAGE : ARX_REAL(ncclCommRevoke, (comm, flags)));
}

nccl_result ncclCommAbort(nccl_comm comm) {
  arx_shadow *shadow = arx_shadow_find(comm);
  if (!shadow) return ARX_REAL(ncclCommAbort, (comm));
  arx_shadow_stop_kernels(shadow);
  bool was_open = arx_shadow_close(shadow) != ARX_PHASE_CLOSED;
  arx_shadow_notify(shadow, ARX_TEARDOWN_BEGINS);
  nccl_result result = was_open ? ARX_REAL(ncclCommAbort, (comm)) : NCCL_SUCCESS;
  arx_group_discard(shadow);
  return result;
}

nccl_result ncclCommDestroy(nccl_comm comm) {
  arx_shadow *shadow = arx_shadow_find(comm);
  if (!shadow) return ARX_REAL(ncclCommDestroy, (comm));
  if (!is_gone(shadow) &&
      (atomic_load(&shadow->state) == NCCL_IN_PROGRESS || arx_shadow_poll(shadow) == NCCL_IN_PROGRESS)) {
    arx_shadow_release(shadow);
    return arx_report(NCCL_INVALID_ARGUMENT, "the communicator is busy; wait for it, or use ncclCommAbort");
  }
  arx_shadow_notify(shadow, ARX_TEARDOWN_BEGINS);
  /* Wait for the queued calls here. NCCL's destroy would wait too, but by then the shadow is closed, and the
   * watcher (watcher.h) could no longer end a call that hangs. */
  while (shadow->watcher_pid == getpid() && !arx_in_group() && arx_order_busy(&shadow->order)) {
    arx_shadow_poll(shadow);
    arx_sleep(100 * ARX_US);
  }
  arx_phase before = arx_shadow_close(shadow);
  nccl_result result = before == ARX_PHASE_CLOSED ? NCCL_SUCCESS : ARX_REAL(ncclCommDestroy, (comm));
  if (arx_nccl_failed(result)) {
    atomic_store(&shadow->phase, before); /* NCCL refused, and ncclCommAbort is still to come */
    arx_shadow_notify(shadow, ARX_TEARDOWN_ENDS);
    arx_shadow_release(shadow);
    return result;
  }
  arx_group_discard(shadow);
  return result;
}
