#include "transport/threads.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

#include "transport/state.h"

static pthread_t progress, scanner;
static sem_t scan_wanted;
static atomic_bool stopping;

static void *run_progress(void *fabric) {
  arx_progress_loop(fabric, &stopping);
  return NULL;
}

static void *run_scanner(void *fabric) {
  for (;;) {
    if (sem_wait(&scan_wanted)) continue;
    while (!sem_trywait(&scan_wanted)) continue; /* one scan serves all requests so far */
    if (atomic_load(&stopping)) return NULL;
    arx_error exiting;
    arx_fabric_rescan(fabric, &exiting);
  }
}

void arx_scanner_wake(void) { sem_post(&scan_wanted); }

static arx_status create(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                         arx_error *error) {
  sigset_t all, before; /* the host's signals are for the host's threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  errno = pthread_create(thread, NULL, run, argument);
  arx_status status =
      errno ? arx_fail(error, ARX_ERROR_SYSTEM, "cannot start the thread %s: %m", name) : ARX_OK;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!status) pthread_setname_np(*thread, name);
  return status;
}

/* Finds the process's cpuset: the kernel trims a thread's affinity to it. */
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
  CPU_OR(&cores, &cores, &own); /* the scanner then finds a core on which nothing spins */
  pthread_setaffinity_np(scanner, sizeof cores, &cores);
}

/* Waits for a scan that has begun. */
static void stop_scanner(void) {
  atomic_store(&stopping, true);
  arx_scanner_wake();
  pthread_join(scanner, NULL);
}

arx_status arx_threads_start(arx_fabric *f, arx_error *error) {
  atomic_store(&stopping, false);
  sem_init(&scan_wanted, 0, 0);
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
