/* Watches the calls that NCCL itself carries out.
 *
 * After a fault, NCCL's kernels wait for an abort, and a program that never asks for errors never aborts. So
 * a thread asks in the program's place, and ends a hung call in the same way as a failed call of arx's. */
#ifndef ARX_INTERPOSER_WATCHER_H
#define ARX_INTERPOSER_WATCHER_H

#include "interposer/shadow.h"

/* Starts the watcher's thread, unless it runs already. The thread lives as long as the shadow (shadow.h).
 * Call this before each call that goes to NCCL, on a shadow that has `arx`. */
nccl_result arx_watch(arx_shadow *shadow);

#endif
