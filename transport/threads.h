/* The fabric's two threads. These are called without the lock. */
#ifndef ARX_TRANSPORT_THREADS_H
#define ARX_TRANSPORT_THREADS_H

#include "transport/instance.h"

/* ---- threads.c ---- */

/* Starts both, and chooses their cores. The caller's own cores do not change. */
arx_status arx_threads_start(arx_fabric *f, arx_error *error);
void arx_threads_stop(arx_fabric *f);

/* Has the scanner thread read the ports again. That takes milliseconds, which no traffic may wait for. */
void arx_scanner_wake(void);

/* ---- progress.c ---- */

/* The progress thread's loop. It returns once `stopping` is set and the host's `wake` is called. */
void arx_progress_loop(arx_fabric *f, const _Atomic bool *stopping);
void arx_progress_add_poller(arx_poller *poller);

#endif
