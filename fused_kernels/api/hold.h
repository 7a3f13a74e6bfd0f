/* Decides how long a failed call blocks ("holds") its stream, for the C API, Python and the interposer.
 *
 * A failed kernel does not return, so no later work on its stream can use its invalid output. The kernel
 * polls a time limit in pinned memory. It returns if the limit becomes 0, and ends the CUDA context if the
 * limit runs out. The limit depends on how the program treats errors. Each communicator tracks that in a
 * state machine:
 *
 *   UNUSED --call--> UNCHECKED --call refused--> REFUSED ------teardown-----+
 *      |                 |                          |                       v
 *      +-----check----> CHECKED --error seen--> REPORTED --teardown--> TEARING_DOWN <--> TORN_DOWN
 *
 * A teardown waits for the whole GPU, so the limit takes all of the process's communicators into account:
 *
 *   if some communicator is       the limit is       because the program
 *   UNCHECKED or REFUSED          ARX_HOLD_S         would not notice that communicator's failure
 *   otherwise, TEARING_DOWN       0                  is recovering, and waits for the GPU
 *   otherwise, REPORTED or later  ARX_HOLD_ASKED_S   may be about to recover
 *   otherwise                     ARX_HOLD_S
 *
 * A teardown changes the state only if the program has been given the failure. From such a teardown on, that
 * communicator's own limit is 0, except under arx_hold_enforce. Any thread may call these functions. */
#ifndef ARX_FUSED_KERNELS_API_HOLD_H
#define ARX_FUSED_KERNELS_API_HOLD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum arx_hold_state {
  ARX_HOLD_UNUSED,
  ARX_HOLD_UNCHECKED, /* the program makes calls, and has never asked for errors (arx_comm_status) */
  ARX_HOLD_CHECKED,   /* the program asks for errors, and has seen none */
  ARX_HOLD_REFUSED,   /* a call has returned the failure, but the program has never asked for errors */
  ARX_HOLD_REPORTED,  /* the program asks for errors, and has been given the failure */
  ARX_HOLD_TEARING_DOWN,
  ARX_HOLD_TORN_DOWN,
  ARX_HOLD_STATES
} arx_hold_state;

typedef enum arx_hold_event {
  ARX_CALL_QUEUED,
  ARX_CALL_REFUSED,    /* a call returned an error, because the communicator has failed */
  ARX_CHECK_PASSED,    /* the program asked for errors, and got none */
  ARX_CHECK_FAILED,    /* the program asked for errors, and got the failure */
  ARX_TEARDOWN_BEGINS, /* a destroy, finalize, shrink, exit or NCCL's abort: each waits for the GPU */
  ARX_TEARDOWN_ENDS,
  ARX_HOLD_EVENTS
} arx_hold_event;

typedef struct arx_hold {
  uint64_t short_ns, long_ns; /* from ARX_HOLD_S and ARX_HOLD_ASKED_S; set before arx_hold_start */
  /* Only hold.c uses the remaining fields. */
  uint64_t *limit_ns;
  arx_hold_state state;
  bool enforced;
  pid_t owner;
  struct arx_hold *next;
} arx_hold;

/* From now until arx_hold_stop, `*limit_ns` is kept up to date. */
void arx_hold_start(arx_hold *hold, uint64_t *limit_ns);
void arx_hold_stop(arx_hold *hold);

/* Applies `event`, and returns the new state. An event that changes nothing costs one atomic load. */
arx_hold_state arx_hold_notify(arx_hold *hold, arx_hold_event event);

/* While `enforced` is true, no teardown sets this communicator's limit to 0. A hung NCCL kernel ends only
 * with the CUDA context, so the teardown would otherwise wait for ever. */
void arx_hold_enforce(arx_hold *hold, bool enforced);

/* Sets the limit to 0 for good, so that failed kernels return at once. An abort calls this. */
void arx_hold_release(arx_hold *hold);

#ifdef __cplusplus
}
#endif
#endif
