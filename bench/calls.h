/* The worker's communicator, whether NCCL's or arx's, and the calls on it. On a failure these call die(). */
#ifndef ARX_BENCH_CALLS_H
#define ARX_BENCH_CALLS_H

#include "bench/workload.h"
#include "nccl/log.h"

/* Collective. */
void calls_open(const worker *self);
void calls_close(void);

/* Collective: makes the following calls with `choice`. Returns their communicator's set-up, from NCCL's log.
 */
const nccl_setup *calls_choose(arx_choice choice);

/* From any thread. */
void calls_check_health(void);
void calls_abort(void);

void calls_make(const workload *load);

#endif
