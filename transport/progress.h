/* The progress thread, with which the scanner starts and stops. These are called without the lock. */
#ifndef ARX_TRANSPORT_PROGRESS_H
#define ARX_TRANSPORT_PROGRESS_H

#include "transport/instance.h"

arx_status arx_thread_start(arx_fabric *f, arx_error *error);
void arx_thread_stop(arx_fabric *f);
void arx_thread_add_poller(arx_poller *poller);

#endif
