#include "interposer/shadow.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "interposer/libraries.h"
#include "interposer/real.h"
#include "interposer/report.h"

static _Atomic(arx_shadow *) table;
static _Atomic(pid_t) maker;

static arx_shadow *take(void) {
  for (arx_shadow *shadow = atomic_load(&table); shadow; shadow = shadow->next)
    if (!atomic_exchange(&shadow->taken, true)) return shadow;
  arx_shadow *shadow = calloc(1, sizeof *shadow);
  if (!shadow) return NULL;
  atomic_store(&shadow->taken, true);
  pthread_mutex_init(&shadow->lock, NULL);
  pthread_mutex_init(&shadow->background_poll_lock, NULL);
  shadow->next = atomic_load(&table);
  while (!atomic_compare_exchange_weak(&table, &shadow->next, shadow)) continue;
  return shadow;
}

arx_shadow *arx_shadow_new(void) {
  arx_shadow *shadow = take();
  if (!shadow) return NULL;
  memset((char *)shadow + offsetof(arx_shadow, real), 0, sizeof *shadow - offsetof(arx_shadow, real));
  atomic_store(&shadow->state, NCCL_IN_PROGRESS);
  atomic_store(&shadow->references, 1);
  atomic_store(&maker, getpid());
  return shadow;
}

bool arx_has_made_shadows(void) { return atomic_load(&maker) == getpid(); }

bool arx_is_creating(void) {
  arx_shadow *shadow = atomic_load(&table);
  while (shadow && atomic_load(&shadow->state) != NCCL_IN_PROGRESS) shadow = shadow->next;
  return shadow;
}

/* Returns a new reference. The handle is checked twice, since the shadow may be reused in between. */
static arx_shadow *look_up(nccl_comm comm) {
  for (arx_shadow *shadow = atomic_load(&table); shadow; shadow = shadow->next) {
    if (atomic_load(&shadow->handle) != comm) continue;
    int references = atomic_load(&shadow->references);
    while (references && !atomic_compare_exchange_weak(&shadow->references, &references, references + 1))
      continue;
    if (!references) continue;
    if (atomic_load(&shadow->handle) == comm) return shadow;
    arx_shadow_release(shadow);
  }
  return NULL;
}

arx_shadow *arx_shadow_find(nccl_comm comm) {
  arx_shadow *shadow = comm && !arx_real_depth ? look_up(comm) : NULL;
  if (!shadow || !atomic_load(&shadow->non_blocking)) return shadow;
  /* Wait for any poll by the watcher (watcher.h) that began before this thread had its reference. */
  pthread_mutex_lock(&shadow->background_poll_lock);
  pthread_mutex_unlock(&shadow->background_poll_lock);
  return shadow;
}

arx_shadow *arx_shadow_retain(arx_shadow *shadow) {
  atomic_fetch_add(&shadow->references, 1);
  return shadow;
}

void arx_shadow_list(arx_shadow *shadow) {
  nccl_comm comm = atomic_load(&shadow->real);
  /* An earlier communicator at this address left a stale shadow, if its destroy bypassed the interposer. */
  arx_shadow *stale = look_up(comm);
  if (stale) arx_shadow_unlist(stale);
  arx_shadow_release(stale);
  atomic_store(&arx_shadow_retain(shadow)->handle, comm);
}

void arx_shadow_unlist(arx_shadow *shadow) {
  if (atomic_exchange(&shadow->handle, NULL)) arx_shadow_release(shadow);
}

static void free_resources(arx_shadow *shadow) {
  if (shadow->watcher_pid == getpid()) {
    sem_post(&shadow->watcher_stop);
    pthread_join(shadow->watcher, NULL);
    sem_destroy(&shadow->watcher_stop);
  }
  cuda_context previous = arx_shadow_enter(shadow);
  arx_comm *arx = atomic_load(&shadow->arx);
  if (arx) arx_kernels.arx_comm_destroy(arx);
  arx_order_destroy(&shadow->order);
  if (shadow->bootstrap_memory) arx_driver.cuMemFree_v2(shadow->bootstrap_memory);
  if (shadow->bootstrap_stream) arx_driver.cuStreamDestroy_v2(shadow->bootstrap_stream);
  arx_shadow_leave(shadow, previous);
  arx_driver.cuDevicePrimaryCtxRelease_v2(shadow->device);
}

void arx_shadow_release(arx_shadow *shadow) {
  if (!shadow || atomic_fetch_sub(&shadow->references, 1) > 1) return;
  if (shadow->context) free_resources(shadow);
  atomic_store(&shadow->taken, false);
}

cuda_context arx_shadow_enter(const arx_shadow *shadow) {
  cuda_context previous = NULL;
  arx_driver.cuCtxGetCurrent(&previous);
  if (previous != shadow->context) arx_driver.cuCtxSetCurrent(shadow->context);
  return previous;
}

void arx_shadow_leave(const arx_shadow *shadow, cuda_context previous) {
  if (previous != shadow->context) arx_driver.cuCtxSetCurrent(previous);
}

nccl_result arx_shadow_check_ready(const arx_shadow *shadow) {
  nccl_result state = (nccl_result)atomic_load(&shadow->state);
  if (state != NCCL_IN_PROGRESS) return state;
  return arx_report(NCCL_INVALID_ARGUMENT,
                    "the communicator is still being made; wait until ncclCommGetAsyncError reports success");
}

arx_phase arx_shadow_advance(arx_shadow *shadow, arx_phase_event event) {
  arx_phase phase = atomic_load(&shadow->phase);
  while (arx_next_phase(phase, event) != phase &&
         !atomic_compare_exchange_weak(&shadow->phase, &phase, arx_next_phase(phase, event)))
    continue;
  return phase;
}

void arx_shadow_notify(arx_shadow *shadow, arx_hold_event event) {
  arx_comm *arx = shadow ? atomic_load(&shadow->arx) : NULL;
  if (arx && arx_kernels.arx_comm_notify(arx, event) == ARX_HOLD_TEARING_DOWN)
    arx_shadow_advance(shadow, ARX_GIVES_UP_PEERS);
}

void arx_shadow_stop_kernels(arx_shadow *shadow) {
  arx_shadow_advance(shadow, ARX_GIVES_UP_PEERS);
  arx_comm *arx = atomic_load(&shadow->arx);
  if (arx) arx_kernels.arx_comm_abort(arx);
}

static nccl_result check_ordering(cuda_result result) {
  arx_error error;
  if (!arx_driver_check(result, "order this call with the communicator's others", &error))
    return NCCL_SUCCESS;
  return arx_report_error(&error);
}

nccl_result arx_begin_ordered_call(arx_shadow *shadow, arx_stream stream, arx_stream_info *stream_info) {
  nccl_result result = atomic_load(&shadow->order.has_deferred) ? arx_shadow_await(shadow) : NCCL_SUCCESS;
  if (result) return result;
  cuda_context previous = arx_shadow_enter(shadow);
  result = check_ordering(arx_order_wait(&shadow->order, stream, stream_info));
  arx_shadow_leave(shadow, previous);
  return result;
}

static nccl_result record(arx_shadow *shadow, const arx_stream_info *stream_info) {
  cuda_context previous = arx_shadow_enter(shadow);
  nccl_result result = check_ordering(arx_order_record(&shadow->order, stream_info));
  arx_shadow_leave(shadow, previous);
  return result;
}

nccl_result arx_end_ordered_call(arx_shadow *shadow, const arx_stream_info *stream_info, nccl_result result) {
  if (result == NCCL_IN_PROGRESS) {
    pthread_mutex_lock(&shadow->lock);
    shadow->order.deferred = *stream_info;
    atomic_store(&shadow->order.has_deferred, true);
    pthread_mutex_unlock(&shadow->lock);
  }
  return result ? result : record(shadow, stream_info);
}

nccl_result arx_shadow_poll(arx_shadow *shadow) {
  nccl_result state = NCCL_INVALID_USAGE;
  pthread_mutex_lock(&shadow->lock);
  if (!arx_shadow_is_closed(shadow)) {
    /* Read the flag before polling, so that `state` is never older than the deferred call (order.h). */
    bool has_deferred = atomic_load(&shadow->order.has_deferred);
    nccl_result result = ARX_REAL(ncclCommGetAsyncError, (atomic_load(&shadow->real), &state));
    if (result) state = result;
    if (has_deferred && state == NCCL_SUCCESS) {
      /* The stream still exists: the program may not touch it before it has seen this poll's result. */
      state = record(shadow, &shadow->order.deferred);
      atomic_store(&shadow->order.has_deferred, false);
    }
    atomic_store(&shadow->last_polled, state);
  }
  pthread_mutex_unlock(&shadow->lock);
  return state;
}

nccl_result arx_shadow_await(arx_shadow *shadow) {
  for (;;) {
    nccl_result state = arx_shadow_poll(shadow);
    if (state != NCCL_IN_PROGRESS) return state;
    arx_sleep(100 * ARX_US);
  }
}

arx_phase arx_shadow_close(arx_shadow *shadow) {
  arx_phase before = arx_shadow_advance(shadow, ARX_CLOSES);
  /* Wait for threads that are inside NCCL, but not for ever: a thread that stays there is in a blocking call,
   * which only NCCL's abort will end. */
  uint64_t deadline = arx_now() + 2 * ARX_SECOND;
  while (pthread_mutex_trylock(&shadow->lock)) {
    if (arx_now() > deadline) return before;
    arx_sleep(100 * ARX_US);
  }
  pthread_mutex_unlock(&shadow->lock);
  return before;
}
