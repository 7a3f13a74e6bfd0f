#include "bench/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/calls.h"
#include "bench/fatal.h"

static const worker *this_worker;
static pthread_t thread;
static atomic_bool exiting, stopping;
static _Atomic uint64_t allowed_until;

static _Noreturn void wait_for_exit(void) {
  for (;;) pause();
}

static void abort_worker(const char *message) {
  if (atomic_exchange(&exiting, true)) wait_for_exit();
  snprintf(this_worker->run->message, sizeof this_worker->run->message, "%s", message);
  atomic_store(&this_worker->results->lost_rank, atomic_load(&team_lost_rank));
  if (message[0]) atomic_store(&this_worker->results->failed_at, arx_now());
  fflush(stdout);
  if (!atomic_load(&stopping)) calls_abort();
  _exit(EXIT_FAILURE);
}

static void *watch(void *unused) {
  while (!atomic_load(&stopping)) {
    if (atomic_load(&this_worker->results->stop)) abort_worker("");
    if (arx_now() < atomic_load(&allowed_until)) watchdog_heartbeat();
    calls_check_health();
    arx_sleep(50 * ARX_MS);
  }
  return unused;
}

void watchdog_catch(const worker *self) {
  this_worker = self;
  die_through(abort_worker);
}

void watchdog_start(void) {
  if (pthread_create(&thread, NULL, watch, NULL)) die("cannot start a thread");
}

void watchdog_heartbeat(void) {
  if (atomic_load_explicit(&exiting, memory_order_relaxed)) wait_for_exit();
  atomic_fetch_add_explicit(&this_worker->results->heartbeats, 1, memory_order_relaxed);
}

void watchdog_allow(double microseconds) {
  atomic_store(&allowed_until, arx_now() + (uint64_t)(microseconds * ARX_US));
}

void watchdog_stop(void) {
  atomic_store(&stopping, true);
  pthread_join(thread, NULL);
}
