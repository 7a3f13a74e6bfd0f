/* For how long failed calls hold their streams. That depends on what the whole program is known to do, since
 * it must wait for the whole GPU to be rid of one communicator. */
#ifndef ARX_INTERPOSER_HOLDS_H
#define ARX_INTERPOSER_HOLDS_H

#include "interposer/shadow.h"

/* The program has asked for the state of `shadow`, and is given `state`. */
void arx_holds_asked(arx_shadow *shadow, nccl_result state);

/* Around anything that frees `shadow` or waits for its calls. If the program knows that it has failed, no
 * failed call stands in the way. Give arx_holds_resume what arx_holds_lift has returned. */
bool arx_holds_lift(arx_shadow *shadow);
void arx_holds_resume(bool lifted);

/* Before each call that goes to NCCL, on a shadow that has `arx`. Refuses it if the communicator is broken.
 *
 * After a fault, NCCL's own kernels wait for an abort that a program which never asks will never make. So a
 * thread asks in its place, until the shadow ends, and has such a call end as a failed call of arx's does. */
nccl_result arx_holds_watch(arx_shadow *shadow);

#endif
