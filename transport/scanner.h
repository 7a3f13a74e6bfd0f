/* The thread that reads the ports again. That takes milliseconds, for which no traffic may wait. */
#ifndef ARX_TRANSPORT_SCANNER_H
#define ARX_TRANSPORT_SCANNER_H

#include <pthread.h>

#include "transport/instance.h"

arx_status arx_scanner_start(arx_fabric *f, pthread_t *made, arx_error *error);

/* The host's `ask_for_scan`. */
void arx_scanner_ask(void);

/* Called without the lock. It waits for a reading that has begun. */
void arx_scanner_stop(void);

#endif
