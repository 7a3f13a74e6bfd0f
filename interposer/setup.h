/* Sets arx up for new communicators, between NCCL's creating call and the program's first use of them. */
#ifndef ARX_INTERPOSER_SETUP_H
#define ARX_INTERPOSER_SETUP_H

#include "interposer/shadow.h"

/* Sets up and releases the list of shadows `batch`, for which NCCL returned `result`. Non-blocking ones are
 * set up in the background. Returns the result for the program's call. */
nccl_result arx_set_up(arx_shadow *batch, nccl_result result);

/* Starts a thread with all signals blocked. */
nccl_result arx_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
