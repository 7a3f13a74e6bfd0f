/* The watchdog: a thread that checks the communicators for errors while the worker waits for the GPU. */
#include <pthread.h>
#include <unistd.h>

#include "bench/worker.h"

static pthread_t thread;
static atomic_bool exiting, stopping;  /* set by watchdog_fail and by watchdog_stop */
static _Atomic uint64_t allowed_until; /* until then, the watchdog sends heartbeats for the worker */

/* Blocks for good. Once the main thread or the watchdog has begun to end the process, the other must make no
 * more calls. */
static _Noreturn void wait_for_exit(void) {
  for (;;) pause();
}

void watchdog_fail(const char *message) {
  if (atomic_exchange(&exiting, true)) wait_for_exit();
  snprintf(worker.run->message, sizeof worker.run->message, "%s", message);
  atomic_store(&worker.run->lost_rank, atomic_load(&team_lost_rank));
  if (message[0]) atomic_store(&worker.run->failed_at, arx_now());
  fflush(stdout);
  if (!atomic_load(&stopping)) calls_abort();
  _exit(EXIT_FAILURE);
}

static void *watch(void *unused) {
  while (!atomic_load(&stopping)) {
    if (atomic_load(&worker.run->stop)) watchdog_fail(""); /* no message: the supervisor finds the cause */
    if (arx_now() < atomic_load(&allowed_until)) watchdog_heartbeat();
    calls_check_health();
    arx_sleep(50 * ARX_MS);
  }
  return unused;
}

void watchdog_start(void) {
  if (pthread_create(&thread, NULL, watch, NULL)) die("cannot start a thread");
}

void watchdog_heartbeat(void) {
  if (atomic_load_explicit(&exiting, memory_order_relaxed)) wait_for_exit();
  atomic_fetch_add_explicit(&worker.run->heartbeats, 1, memory_order_relaxed);
}

void watchdog_keep_alive(double microseconds) {
  atomic_store(&allowed_until, arx_now() + (uint64_t)(microseconds * ARX_US));
}

void watchdog_stop(void) {
  atomic_store(&stopping, true);
  pthread_join(thread, NULL);
}
