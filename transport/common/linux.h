/* The real host, and how its progress thread waits. */
#ifndef ARX_TRANSPORT_COMMON_LINUX_H
#define ARX_TRANSPORT_COMMON_LINUX_H

#include "transport/common/host.h"

enum { ARX_READY_AT_ONCE = 64 };

extern const arx_host arx_linux_host; /* without `ask_for_scan`, which threads.c sets */

arx_status arx_linux_open(arx_error *error);
void arx_linux_close(void);

/* Returns early when a watched socket is ready, or the host's `wake` is called. */
void arx_linux_wait(uint64_t nanoseconds);

/* Lists the sockets that are ready, and returns how many. */
size_t arx_linux_ready(arx_watch ready[ARX_READY_AT_ONCE]);

#endif
