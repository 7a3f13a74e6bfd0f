/* The life of a communicator once it is set up, as a state machine. A second state machine, in
 * fused_kernels/api/hold.h, handles its failed calls, for the C API and Python as well. */
#ifndef ARX_INTERPOSER_PHASE_H
#define ARX_INTERPOSER_PHASE_H

#include <stdbool.h>

typedef enum arx_phase {
  ARX_PHASE_OPEN,
  ARX_PHASE_SHRUNK,    /* a lost peer is not reported; a call for arx's kernels returns to OPEN */
  ARX_PHASE_FINALIZED, /* no more calls; ncclInProgress until the GPU has finished */
  ARX_PHASE_REVOKED,   /* both SHRUNK and FINALIZED */
  ARX_PHASE_CLOSED,    /* NCCL's communicator is, or is about to be, freed */
  ARX_PHASES
} arx_phase;

typedef enum arx_phase_event {
  ARX_NEEDS_PEERS,    /* a call for arx's kernels */
  ARX_GIVES_UP_PEERS, /* a shrink, a revoke, or a teardown after a failure */
  ARX_ENDS_CALLS,     /* a finalize or a revoke, once NCCL has accepted it */
  ARX_CLOSES,         /* an abort, a destroy, or a failed set-up */
  ARX_PHASE_EVENTS
} arx_phase_event;

static inline arx_phase arx_next_phase(arx_phase phase, arx_phase_event event) {
  // clang-format off
  static const arx_phase transitions[ARX_PHASES][ARX_PHASE_EVENTS] = {
      /*               needs peers          gives them up      ends calls           closes */
      /* OPEN */      {ARX_PHASE_OPEN,      ARX_PHASE_SHRUNK,  ARX_PHASE_FINALIZED, ARX_PHASE_CLOSED},
      /* SHRUNK */    {ARX_PHASE_OPEN,      ARX_PHASE_SHRUNK,  ARX_PHASE_REVOKED,   ARX_PHASE_CLOSED},
      /* FINALIZED */ {ARX_PHASE_FINALIZED, ARX_PHASE_REVOKED, ARX_PHASE_FINALIZED, ARX_PHASE_CLOSED},
      /* REVOKED */   {ARX_PHASE_REVOKED,   ARX_PHASE_REVOKED, ARX_PHASE_REVOKED,   ARX_PHASE_CLOSED},
      /* CLOSED */    {ARX_PHASE_CLOSED,    ARX_PHASE_CLOSED,  ARX_PHASE_CLOSED,    ARX_PHASE_CLOSED},
  };
  // clang-format on
  return transitions[phase][event];
}

static inline bool arx_has_given_up_peers(arx_phase phase) {
  return phase == ARX_PHASE_SHRUNK || phase == ARX_PHASE_REVOKED;
}

static inline bool arx_has_ended_calls(arx_phase phase) {
  return phase == ARX_PHASE_FINALIZED || phase == ARX_PHASE_REVOKED;
}

#endif
