/* The fabric's two threads: the progress thread, and the scanner, which reads the ports. */
#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

#include "transport/common/linux.h"
#include "transport/state.h"

enum { SPINS_PER_YIELD = 64 };
#define SOCKET_CHECK_GAP (200 * ARX_US) /* how often a spinning thread checks the sockets */
#define POLL_NAP (200 * ARX_US)

static pthread_t progress, scanner;
static sem_t scan_wanted;
static atomic_bool stopping;

/* ---- The progress thread ---- */

static pthread_mutex_t poller_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int poller_waiters;
static _Atomic(arx_poller *) pollers;

/* Takes poller_lock. While it waits, poller_waiters makes run_pollers leave the lock alone. The spinning
 * progress thread could otherwise keep this caller out. */
static void lock_pollers(void) {
  atomic_fetch_add(&poller_waiters, 1);
  pthread_mutex_lock(&poller_lock);
  atomic_fetch_sub(&poller_waiters, 1);
}

void arx_poller_add(arx_poller *poller) {
  lock_pollers();
  poller->next = pollers;
  pollers = poller;
  pthread_mutex_unlock(&poller_lock);
  arx_fabric_wake();
}

void arx_poller_remove(arx_poller *poller) {
  lock_pollers();
  if (pollers == poller) pollers = poller->next;
  for (arx_poller *before = pollers; before; before = before->next)
    if (before->next == poller) before->next = poller->next;
  pthread_mutex_unlock(&poller_lock);
}

static bool run_pollers(uint64_t now) {
  if (!pollers || atomic_load_explicit(&poller_waiters, memory_order_relaxed)) return false;
  bool any = false;
  pthread_mutex_lock(&poller_lock);
  for (arx_poller *poller = pollers; poller; poller = poller->next) any |= poller->poll(poller, now);
  pthread_mutex_unlock(&poller_lock);
  return any;
}

/* Sleeps until a socket is ready, a wake-up comes or the next timer is due. common/context.c has the other
 * half of the wake-up protocol. */
static void wait_for_work(arx_context *c, uint64_t now) {
  bool naps = pollers || now < atomic_load(&c->poll_until);
  atomic_store(&c->thread_state, naps ? ARX_NAPPING : ARX_ASLEEP);
  uint64_t until = atomic_load(&c->due), nap = pollers ? c->config.nap : POLL_NAP;
  if ((pollers || now < atomic_load(&c->poll_until)) && now + nap < until) until = now + nap;
  if (until > now && now >= atomic_load(&c->spin_until)) arx_linux_wait(until - now);
  atomic_store(&c->thread_state, ARX_SPINNING);
}

static void *run_progress(void *fabric) {
  arx_fabric *f = fabric;
  arx_context *c = &f->context;
  uint64_t check_sockets_at = 0;
  unsigned caller_polls = 0, idle_spins = 0;
  for (bool busy = false; !atomic_load_explicit(&stopping, memory_order_relaxed);) {
    uint64_t now = arx_now();
    /* ARX_IDLE_NAP_US=0 means always spin. */
    bool spinning = !c->config.nap || now < atomic_load_explicit(&c->spin_until, memory_order_relaxed);
    if (!busy && !spinning) {
      wait_for_work(c, now);
      now = check_sockets_at = arx_now();
    }
    arx_watch ready[ARX_READY_AT_ONCE];
    size_t count = 0;
    if (now >= check_sockets_at) {
      count = arx_linux_ready(ready);
      check_sockets_at = now + SOCKET_CHECK_GAP;
      arx_log_flush();
    }
    unsigned polls = atomic_load_explicit(&f->caller_polls, memory_order_relaxed);
    /* While a caller runs the data path in arx_progress, this thread does not compete for the lock. */
    bool caller_is_polling = polls != caller_polls;
    caller_polls = polls;
    if (count > 0 || now >= atomic_load_explicit(&c->due, memory_order_relaxed))
      busy = arx_fabric_serve(f, ready, count) && !caller_is_polling;
    else
      busy = !caller_is_polling && arx_fabric_try_work(f, now);
    if (run_pollers(now)) arx_keep_spinning(c, now);
    idle_spins = busy ? 0 : idle_spins + 1;
    if (spinning && (caller_is_polling || idle_spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)) sched_yield();
  }
  return NULL;
}

/* ---- The scanner: reading the ports takes milliseconds, which no traffic may wait for ---- */

static void *run_scanner(void *fabric) {
  for (;;) {
    if (sem_wait(&scan_wanted)) continue;
    while (!sem_trywait(&scan_wanted)) continue; /* one scan serves all requests so far */
    if (atomic_load(&stopping)) return NULL;
    arx_error ignored; /* a rescan fails only when the process is exiting */
    arx_fabric_rescan(fabric, &ignored);
  }
}

static void wake_scanner(void) { sem_post(&scan_wanted); }

/* ---- Starting and stopping ---- */

static arx_status create(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                         arx_error *error) {
  sigset_t all, before; /* the program's signals must go to its own threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  errno = pthread_create(thread, NULL, run, argument);
  arx_status status =
      errno ? arx_fail(error, ARX_ERROR_SYSTEM, "cannot start the thread %s: %m", name) : ARX_OK;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!status) pthread_setname_np(*thread, name);
  return status;
}

/* Finds the process's cpuset, by allowing the thread on every core: the kernel trims that to the cpuset. */
static bool allow_everywhere(pthread_t thread, cpu_set_t *allowed) {
  memset(allowed, 0xff, sizeof *allowed);
  return !pthread_setaffinity_np(thread, sizeof *allowed, allowed) &&
         !pthread_getaffinity_np(thread, sizeof *allowed, allowed);
}

static void choose_cores(const arx_config *config) {
  cpu_set_t own, allowed, cores;
  char list[ARX_ERROR_BYTES / 2] = "";
  if (config->inherits_cores || sched_getaffinity(0, sizeof own, &own) ||
      !allow_everywhere(progress, &allowed))
    return;
  CPU_AND(&cores, &config->cores, &allowed);
  if (!CPU_COUNT(&cores) && CPU_COUNT(&config->cores)) {
    arx_cores_describe(&allowed, list, sizeof list);
    arx_emit(ARX_EVENT(CORES_NOT_ALLOWED, .allowed = list));
  }
  if (!CPU_COUNT(&cores)) cores = arx_cores_choose("/sys/devices/system/cpu", &allowed, &own);
  if (!CPU_EQUAL(&cores, &allowed) && pthread_setaffinity_np(progress, sizeof cores, &cores)) return;
  if (CPU_EQUAL(&cores, &own)) return;
  list[0] = '\0';
  arx_cores_describe(&cores, list, sizeof list);
  arx_emit(ARX_EVENT(THREAD_PLACED, .cores = list));
  CPU_OR(&cores, &cores, &own); /* so that the scanner can find a core on which nothing spins */
  pthread_setaffinity_np(scanner, sizeof cores, &cores);
}

/* Stops the scanner, after any scan that has begun. */
static void stop_scanner(void) {
  atomic_store(&stopping, true);
  wake_scanner();
  pthread_join(scanner, NULL);
}

arx_status arx_threads_start(arx_fabric *f, arx_error *error) {
  atomic_store(&stopping, false);
  sem_init(&scan_wanted, 0, 0);
  f->context.host.ask_for_scan = wake_scanner;
  if (create(&scanner, "arx-ports", run_scanner, f, error)) return error->status;
  if (create(&progress, "arx-fabric", run_progress, f, error)) {
    stop_scanner();
    return error->status;
  }
  choose_cores(&f->context.config);
  return ARX_OK;
}

void arx_threads_stop(arx_fabric *f) {
  stop_scanner();
  f->context.host.wake();
  pthread_join(progress, NULL);
}
