/* The arx_host (host.h) for Linux, and how the progress thread waits there. */
#ifndef ARX_TRANSPORT_COMMON_LINUX_H
#define ARX_TRANSPORT_COMMON_LINUX_H

#include "transport/common/host.h"

enum { ARX_READY_AT_ONCE = 64 };

extern const arx_host arx_linux_host; /* without `ask_for_scan`, which threads.c sets */

arx_status arx_linux_open(arx_error *error);
void arx_linux_close(void);

/* Sleeps, but returns early when a watched socket is ready or arx_linux_host.wake is called. */
void arx_linux_wait(uint64_t nanoseconds);

/* Lists the sockets that are ready, and returns how many. */
size_t arx_linux_ready(arx_watch ready[ARX_READY_AT_ONCE]);

#endif
