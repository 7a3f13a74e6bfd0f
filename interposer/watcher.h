/* Watches the calls that NCCL itself carries out.
 *
 * After a fault, NCCL's kernels wait for an abort, which a program that never asks for errors will never
 * make. So a thread asks in its place, and makes such a call end as a failed call of arx's does. */
#ifndef ARX_INTERPOSER_WATCHER_H
#define ARX_INTERPOSER_WATCHER_H

#include "interposer/shadow.h"

/* Call it before each call that goes to NCCL, on a shadow that has `arx`. The first call starts the thread,
 * which lives as long as the shadow. */
nccl_result arx_watch(arx_shadow *shadow);

#endif
