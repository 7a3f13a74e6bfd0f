/* Sets arx up for new communicators, between NCCL's creating call and the program's first use of them. */
#ifndef ARX_INTERPOSER_SETUP_H
#define ARX_INTERPOSER_SETUP_H

#include "interposer/shadow.h"

/* In bypass.c; called before a communicator is made. Tells the user, once, if NCCL is newer than arx knows,
 * or has reducing functions that arx does not wrap. Under --strict, such functions are an error every
 * time. */
arx_status arx_check_release(arx_error *error);

/* Sets up and releases the list of shadows (shadow.h) `batch`, for which NCCL returned `result`. Non-blocking
 * communicators are set up in the background. Returns the result for the program's call. */
nccl_result arx_set_up(arx_shadow *batch, nccl_result result);

/* In bootstrap.c. Creates shadow->arx on all ranks together, over NCCL's all-gather. On success, either every
 * rank has `arx` or every rank has `no_kernels`; a communicator of one rank gets neither. An error means that
 * the ranks could not agree, and then NCCL's communicator has been aborted. */
nccl_result arx_bootstrap(arx_shadow *shadow);

/* Starts a thread with all signals blocked. */
nccl_result arx_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
