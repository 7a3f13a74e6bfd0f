/* Starting the fabric's threads, and putting them on cores. */
#ifndef ARX_TRANSPORT_THREADS_H
#define ARX_TRANSPORT_THREADS_H

#include <pthread.h>

#include "transport/common/config.h"

arx_status arx_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                             arx_error *error);

/* For the thread that has made these two. Its own cores stay as they are. */
void arx_threads_place(const arx_config *config, pthread_t progress, pthread_t scanner);

#endif
