/* The process's one fabric, on the real system. It starts at first use, and ends when the process exits. */
#include <stdlib.h>
#include <unistd.h>

#include "transport/common/linux.h"
#include "transport/state.h"

static arx_fabric fabric; /* all zero, so that it takes no room in the library */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t owner; /* set once the fabric runs; a forked child has the state but not the thread */

static void init(void) { arx_fabric_init(&fabric, &arx_linux_host); }

arx_fabric *arx_the_fabric(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init);
  return &fabric;
}

arx_status arx_fabric_check_running(arx_error *error) {
  if (!owner) return arx_fail(error, ARX_ERROR_USAGE, "the fabric has not been started");
  if (owner == getpid()) return ARX_OK;
  return arx_fail(
      error, ARX_ERROR_USAGE,
      "this process was forked from one that uses arx; start workers with spawn, or fork earlier");
}

static bool can_be_locked(pthread_mutex_t *lock) {
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += 2;
  return !pthread_mutex_timedlock(lock, &limit) && !pthread_mutex_unlock(lock);
}

bool arx_fabric_is_interrupted(void) {
  static atomic_bool interrupted;
  fabric.context.waiters++; /* makes a spinning thread release the lock */
  if (!interrupted)
    interrupted = !can_be_locked(&fabric.context.lock) || !can_be_locked(&fabric.flows.copy_lock);
  fabric.context.waiters--;
  return interrupted;
}

static void at_exit(int status, void *argument) {
  arx_fabric *f = argument;
  if (owner != getpid() || arx_fabric_is_interrupted()) return;
  arx_fabric_leave(f, status != 0);
  for (uint64_t wait; (wait = arx_fabric_linger(f));) arx_sleep(wait);
  arx_threads_stop(f);
  arx_fabric_close(f);
}

static arx_link_choice link_choice = ARX_LINK_BEST;

void arx_fabric_use_open_lan(void) { link_choice = ARX_LINK_LAN; }

static arx_status start(arx_fabric *f, arx_error *error) {
  arx_config config = {.link = link_choice};
  if (!arx_config_read(&config, error) && !arx_linux_open(error) && !arx_fabric_open(f, &config, error)) {
    if (!arx_threads_start(f, error)) {
      owner = getpid();
      on_exit(at_exit, f); /* at_exit runs before any destructor, and this library is never unloaded */
      return ARX_OK;
    }
    arx_fabric_close(f);
  }
  arx_linux_close();
  return error->status;
}

arx_status arx_fabric_start(arx_error *error) {
  pthread_mutex_lock(&start_lock);
  arx_status status = !owner                            ? start(arx_the_fabric(), error)
                      : arx_fabric_check_running(error) ? error->status
                                                        : arx_fabric_rescan(&fabric, error);
  pthread_mutex_unlock(&start_lock);
  return status;
}

void arx_fabric_wake(void) {
  if (atomic_load_explicit(&fabric.context.thread_state, memory_order_relaxed) != ARX_SPINNING)
    arx_keep_spinning(&fabric.context, arx_now());
}

void arx_progress(void) {
  unsigned polls = atomic_load_explicit(&fabric.caller_polls, memory_order_relaxed);
  atomic_store_explicit(&fabric.caller_polls, polls + 1, memory_order_relaxed); /* only a change matters */
  if (owner) arx_fabric_try_work(&fabric, arx_now());
}

void arx_progress_for(arx_flow *flow) {
  if (arx_note_polls(flow)) return;
  arx_progress();
  arx_note_polls(flow);
}
