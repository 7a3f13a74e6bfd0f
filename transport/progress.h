/* The progress thread, and the fabric's life from its start to the end of the process. */
#ifndef ARX_TRANSPORT_PROGRESS_H
#define ARX_TRANSPORT_PROGRESS_H

#include "transport/state.h"

/* One pass over the data path. Returns whether anything happened. */
bool arx_work(arx_fabric *f);

/* The same for a thread without the lock, if that is free and nobody waits for it. */
bool arx_try_work(arx_fabric *f, uint64_t now);

/* One pass over the timers. */
void arx_tick(arx_fabric *f);

arx_status arx_thread_start(arx_fabric *f, arx_error *error);

/* Without the lock. */
void arx_thread_stop(arx_fabric *f);

/* The process's fabric, without its lock (lifetime.c). */
arx_fabric *arx_the_fabric(void);

/* ARX_OK if the fabric runs in this process (lifetime.c). */
arx_status arx_fabric_running(const arx_fabric *f, arx_error *error);

#endif
