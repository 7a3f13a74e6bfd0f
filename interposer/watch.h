/* After a fault, NCCL's own kernels wait for an abort that a program which never asks will never make. So
 * a thread asks in its place, and has such a call end as a failed call of arx's does. */
#ifndef ARX_INTERPOSER_WATCH_H
#define ARX_INTERPOSER_WATCH_H

#include "interposer/shadow.h"

/* Before each call that goes to NCCL, on a shadow that has `arx`. The thread ends with the shadow. */
nccl_result arx_watch_start(arx_shadow *shadow);

#endif
