#include "interposer/setup.h"

#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "interposer/report.h"

/* Waits until NCCL has made its communicator. For the child of a split or a shrink, NCCL writes shadow->real
 * when it succeeds, and reports a failure through the parent. */
static nccl_result await_nccl(arx_shadow *shadow) {
  while (shadow->parent) {
    nccl_result state = shadow->non_blocking ? arx_shadow_await(shadow->parent) : NCCL_SUCCESS;
    if (state) return state;
    if (atomic_load(&shadow->real)) break;
    arx_sleep(100 * ARX_US);
  }
  return arx_shadow_await(shadow);
}

/* Ends the set-up with the result `state`, and hands the communicator to the program. */
static void finish(arx_shadow *shadow, nccl_result state) {
  arx_shadow *parent = shadow->parent;
  nccl_comm real = atomic_load(&shadow->real);
  atomic_store(&shadow->state, state);
  if (!shadow->non_blocking && shadow->destination && arx_shadow_is_closed(shadow)) {
    arx_shadow_unlist(shadow); /* as in NCCL, a failed blocking call leaves no communicator */
    *shadow->destination = NULL;
  } else if (parent && real && !arx_shadow_is_closed(parent)) {
    /* The parent must be open: after closing the parent, the program may have freed `destination`. */
    arx_shadow_list(shadow);
    __atomic_store_n(shadow->destination, real, __ATOMIC_RELEASE); /* pairs with a program that polls it */
  }
  if (parent && shadow->non_blocking) atomic_fetch_sub(&parent->children, 1);
  arx_shadow_release(parent);
  arx_shadow_release(shadow);
}

/* Sets up the shadows of `list` in turn, or fails them if `result` is an error. Returns the first error. */
static nccl_result set_up_each(arx_shadow *list, nccl_result result) {
  nccl_result first = result;
  while (list) {
    arx_shadow *shadow = list;
    list = shadow->next_to_set_up;
    nccl_result state = result ? result : await_nccl(shadow);
    if (!state) state = arx_bootstrap(shadow);
    if (!first) first = state;
    finish(shadow, state);
  }
  return first;
}

static void *worker(void *list) { return (void *)(intptr_t)set_up_each(list, NCCL_SUCCESS); }

/* Removes and returns the shadows that are on the same GPU as the first. They are set up one by one, because
 * a kernel that waits in one set-up can block an allocation in another. All ranks must therefore take them in
 * the same order, so they are sorted by launch_order. */
static arx_shadow *take_one_gpu(arx_shadow **batch) {
  arx_shadow *sorted = NULL;
  int device = (*batch)->device;
  while (*batch) {
    arx_shadow *shadow = *batch, **place = &sorted;
    if (shadow->device != device) {
      batch = &shadow->next_to_set_up;
      continue;
    }
    *batch = shadow->next_to_set_up;
    while (*place && (*place)->launch_order <= shadow->launch_order) place = &(*place)->next_to_set_up;
    shadow->next_to_set_up = *place;
    *place = shadow;
  }
  return sorted;
}

nccl_result arx_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure ? arx_report(NCCL_SYSTEM_ERROR, "cannot start a thread: %s", strerror(failure))
                 : NCCL_SUCCESS;
}

/* Sets up `list` on a new thread. If the thread cannot be started, every shadow on the list fails. */
static nccl_result start_worker(arx_shadow *list, pthread_t *thread) {
  nccl_result result = arx_start_thread(thread, worker, list);
  return result ? set_up_each(list, result) : NCCL_SUCCESS;
}

static nccl_result in_background(arx_shadow *batch, nccl_result result) {
  for (arx_shadow *shadow = batch; shadow; shadow = shadow->next_to_set_up) {
    shadow->non_blocking = true;
    if (shadow->parent) atomic_fetch_add(&shadow->parent->children, 1);
  }
  while (batch) {
    pthread_t thread;
    nccl_result started = start_worker(take_one_gpu(&batch), &thread);
    if (started)
      result = started;
    else
      pthread_detach(thread);
  }
  return result;
}

/* Sets up each GPU's communicators on a thread of its own, since the GPUs may be ranks of one communicator.
 * The last GPU uses this thread. */
static nccl_result in_foreground(arx_shadow *batch) {
  arx_shadow *list = take_one_gpu(&batch);
  if (!batch) return set_up_each(list, NCCL_SUCCESS);
  pthread_t thread;
  nccl_result result = start_worker(list, &thread);
  if (result) return set_up_each(batch, result);
  result = in_foreground(batch);
  void *theirs = NULL;
  pthread_join(thread, &theirs);
  return result ? result : (nccl_result)(intptr_t)theirs;
}

/* Whether NCCL is still making any communicator of `batch`. A non-blocking split returns success at once, and
 * its progress shows only in the parent's state. */
static bool still_being_made(arx_shadow *batch) {
  for (arx_shadow *shadow = batch; shadow; shadow = shadow->next_to_set_up)
    if (!atomic_load(&shadow->real) ||
        arx_shadow_poll(shadow->parent ? shadow->parent : shadow) == NCCL_IN_PROGRESS)
      return true;
  return false;
}

nccl_result arx_set_up(arx_shadow *batch, nccl_result result) {
  if (!batch) return result;
  if (arx_nccl_failed(result)) return set_up_each(batch, result);
  return result || still_being_made(batch) ? in_background(batch, result) : in_foreground(batch);
}
