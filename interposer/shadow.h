/* A shadow is what the interposer keeps for each of NCCL's communicators. The program holds NCCL's own
 * handle.
 *
 * One thread at a time makes calls on a communicator, but any thread may poll or abort it. So a shadow is
 * reference-counted, and the last release frees what it owns. */
#ifndef ARX_INTERPOSER_SHADOW_H
#define ARX_INTERPOSER_SHADOW_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/error.h"
#include "fused_kernels/api/hold.h"
#include "interposer/order.h"
#include "interposer/phase.h"
#include "nccl/api.h"

typedef struct arx_shadow {
  /* The look-up table's fields. Shadows are reused but never freed, so a look-up takes no lock. */
  struct arx_shadow *next;
  atomic_bool taken;
  atomic_int references;
  _Atomic(nccl_comm) handle; /* the key of the look-up; NULL if it is not listed */
  pthread_mutex_t lock;      /* serialises polls of `real`, which NCCL does not, and guards order.deferred */
  pthread_mutex_t background_poll_lock; /* held while the watcher decides to poll, and polls */
  /* An nccl_result: in progress, then the set-up's result. Storing it publishes the fields below. */
  atomic_int state;

  /* From here on, zero in a new shadow. */
  _Atomic(nccl_comm) real;
  _Atomic(arx_phase) phase;
  atomic_int last_polled; /* an nccl_result: the state that NCCL reported last */
  atomic_int launching;   /* references whose holders are launching arx's kernels, and so not calling NCCL */
  atomic_int children;    /* communicators that are being split off in the background */

  int rank, world, device;
  cuda_context context;
  uint64_t launch_order; /* equal on all ranks */
  bool strict;
  atomic_bool non_blocking;
  _Atomic(arx_comm *) arx; /* NULL: every call goes to NCCL, because of `no_kernels` */
  arx_error no_kernels;
  arx_order order;
  arx_stream bootstrap_stream;
  void *bootstrap_memory;

  pid_t watcher_pid; /* of the process that started the watcher, or 0 */
  pthread_t watcher;
  sem_t watcher_stop;

  /* For the group that is open. */
  arx_stream group_stream;
  bool in_group, spans_streams;

  /* Until the set-up ends. */
  struct arx_shadow *parent, *next_to_set_up;
  nccl_comm *destination; /* where the program expects the handle; NULL if that memory may be gone */
} arx_shadow;

/* A new shadow has one reference, is in progress, and is not listed. NULL when out of memory. */
arx_shadow *arx_shadow_new(void);
bool arx_has_made_shadows(void); /* in this process, and not before a fork */
bool arx_is_creating(void);      /* whether some shadow's set-up has not ended */

/* Adds it to the look-up table, or removes it. The table has a reference of its own. */
void arx_shadow_list(arx_shadow *shadow);
void arx_shadow_unlist(arx_shadow *shadow);

/* Returns a new reference; or NULL for an unknown communicator, and for a call that NCCL itself makes. */
arx_shadow *arx_shadow_find(nccl_comm comm);
arx_shadow *arx_shadow_retain(arx_shadow *shadow);

/* The last release waits for arx's queued calls. NULL is allowed. */
void arx_shadow_release(arx_shadow *shadow);

/* Makes the communicator's context current, and returns the one to give to arx_shadow_leave. */
cuda_context arx_shadow_enter(const arx_shadow *shadow);
void arx_shadow_leave(const arx_shadow *shadow, cuda_context previous);

/* Returns the error for a call on a communicator whose set-up has failed or is still running. */
nccl_result arx_shadow_check_ready(const arx_shadow *shadow);

/* Moves to the next phase, and returns the one before. */
arx_phase arx_shadow_advance(arx_shadow *shadow, arx_phase_event event);

static inline bool arx_shadow_is_closed(const arx_shadow *shadow) {
  return atomic_load(&shadow->phase) == ARX_PHASE_CLOSED;
}

/* Tells the hold of arx's communicator, if there is one, what the program does. NULL is allowed. */
void arx_shadow_notify(arx_shadow *shadow, arx_hold_event event);

/* Aborts arx's communicator, which releases its kernels. Call it before NCCL waits for its own kernels, which
 * may be queued behind them. */
void arx_shadow_stop_kernels(arx_shadow *shadow);

/* The state of NCCL's communicator. */
nccl_result arx_shadow_poll(arx_shadow *shadow);

/* Polls until it is not in progress. */
nccl_result arx_shadow_await(arx_shadow *shadow);

/* Makes `stream` wait for the communicator's earlier calls. */
nccl_result arx_begin_ordered_call(arx_shadow *shadow, arx_stream stream, arx_stream_info *stream_info);

/* Makes the communicator's next call wait for this one, for which NCCL or arx returned `result`. If NCCL is
 * still launching it in the background, that happens at a later poll. Returns `result` or an error. */
nccl_result arx_end_ordered_call(arx_shadow *shadow, const arx_stream_info *stream_info, nccl_result result);

/* Closes the shadow, after which no thread of the interposer calls NCCL on it. Returns the phase before. */
arx_phase arx_shadow_close(arx_shadow *shadow);

#endif
