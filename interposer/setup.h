/* Takes new communicators from where NCCL's call returns to where the program may use them. */
#ifndef ARX_INTERPOSER_SETUP_H
#define ARX_INTERPOSER_SETUP_H

#include "interposer/shadow.h"

/* Sets up the shadows that `next_to_set_up` links, for which NCCL returned `result`, and releases them.
 * Non-blocking ones are set up in the background. Returns what the program's call should. */
nccl_result arx_set_up(arx_shadow *batch, nccl_result result);

/* The thread gets none of the program's signals. */
nccl_result arx_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
