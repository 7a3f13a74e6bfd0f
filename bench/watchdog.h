/* Ends a worker that failed or was told to stop. It aborts the communicators first: a process that is
 * killed with kernels still waiting can take others on the same GPU with it. */
#ifndef ARX_BENCH_WATCHDOG_H
#define ARX_BENCH_WATCHDOG_H

#include "bench/worker.h"

/* From now on, die() writes its message to the worker's run. */
void watchdog_catch(const worker *self);

/* Starts the thread that looks for errors while the worker waits for the GPU. */
void watchdog_start(void);

/* Tells the supervisor that the worker is not stuck. */
void watchdog_heartbeat(void);

/* Keeps the heartbeat going for this long, while the GPU runs queued work. 0 cancels that. */
void watchdog_allow(double microseconds);

/* Call before the communicators are destroyed. */
void watchdog_stop(void);

#endif
