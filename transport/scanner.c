#include "transport/scanner.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "transport/threads.h"

static pthread_t thread;
static sem_t asked;
static atomic_bool stopping;

static void *run(void *fabric) {
  for (;;) {
    if (sem_wait(&asked)) continue;
    while (!sem_trywait(&asked)) continue; /* one reading serves all that have asked */
    if (atomic_load(&stopping)) return NULL;
    arx_error exiting;
    arx_fabric_rescan(fabric, &exiting);
  }
}

arx_status arx_scanner_start(arx_fabric *f, pthread_t *made, arx_error *error) {
  atomic_store(&stopping, false);
  sem_init(&asked, 0, 0);
  if (arx_thread_create(&thread, "arx-ports", run, f, error)) return error->status;
  *made = thread;
  return ARX_OK;
}

void arx_scanner_ask(void) { sem_post(&asked); }

void arx_scanner_stop(void) {
  atomic_store(&stopping, true);
  sem_post(&asked);
  pthread_join(thread, NULL);
}
