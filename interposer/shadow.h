/* A shadow is what the interposer keeps for each of NCCL's communicators. The program holds NCCL's own
 * ncclComm_t, called the handle here.
 *
 * One thread at a time makes calls on a communicator, but any thread may poll or abort it. So a shadow is
 * reference-counted, and the last release frees what the shadow owns. */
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
  atomic_bool taken; /* in use; arx_shadow_new reuses a shadow that is not */
  atomic_int references;
  _Atomic(nccl_comm) handle; /* the key of the look-up; NULL while the shadow is not in the table */
  pthread_mutex_t lock;      /* guards order.deferred, and polls of `real`, for which NCCL has no lock */
  pthread_mutex_t background_poll_lock; /* held while watcher.c decides to poll, and polls */
  /* NCCL_IN_PROGRESS, and then the set-up's nccl_result. Storing the result publishes the fields below. */
  atomic_int state;

  /* The fields from here on are zero in a new shadow. */
  _Atomic(nccl_comm) real; /* NCCL's communicator; set before the shadow is in the table */
  _Atomic(arx_phase) phase;
  atomic_int last_polled; /* an nccl_result: the state that NCCL reported last */
  atomic_int launching;   /* references whose holders are launching arx's kernels, outside NCCL */
  atomic_int children;    /* communicators that are being split off in the background */

  int rank, world, device;
  cuda_context context;
  uint64_t launch_order; /* orders a group's communicators; equal on all ranks */
  bool strict;           /* ARX_STRICT is set on some rank */
  unsigned max_blocks;   /* NCCL's maxCTAs for this communicator; 0 for no limit */
  atomic_bool non_blocking;
  _Atomic(arx_comm *) arx; /* arx's communicator; if NULL, NCCL gets every call */
  arx_error no_kernels;    /* why `arx` is NULL; empty for a communicator of one rank */
  arx_order order;
  arx_stream bootstrap_stream; /* for the set-up's all-gathers; later for the watcher's failed kernel */
  void *bootstrap_memory;

  pid_t watcher_pid; /* the process that started the watcher (watcher.h), or 0 */
  pthread_t watcher;
  sem_t watcher_stop;

  /* The communicator's part in the open NCCL group. */
  arx_stream group_stream;
  bool in_group, spans_streams; /* `spans_streams`: its calls in the group are on several streams */

  /* These fields are used until the set-up ends. */
  struct arx_shadow *parent, *next_to_set_up;
  nccl_comm *destination; /* where the program expects the handle; NULL if that memory may be gone */
} arx_shadow;

/* Returns a shadow with one reference, in progress and not in the table; or NULL when out of memory. */
arx_shadow *arx_shadow_new(void);
bool arx_has_made_shadows(void); /* whether this process, and not a parent before a fork, made any */
bool arx_is_creating(void);      /* whether some shadow's set-up has not ended */

/* Adds a shadow to the look-up table, or removes it. The table has a reference of its own. */
void arx_shadow_list(arx_shadow *shadow);
void arx_shadow_unlist(arx_shadow *shadow);

/* Returns a new reference to the shadow of `comm`; NULL if `comm` is unknown, or if the caller is NCCL. */
arx_shadow *arx_shadow_find(nccl_comm comm);
arx_shadow *arx_shadow_retain(arx_shadow *shadow);

/* Drops a reference. The last release waits for arx's queued calls. NULL is allowed. */
void arx_shadow_release(arx_shadow *shadow);

/* Makes the communicator's CUDA context current, and returns the previous one, for arx_shadow_leave. */
cuda_context arx_shadow_enter(const arx_shadow *shadow);
void arx_shadow_leave(const arx_shadow *shadow, cuda_context previous);

/* Returns the error for a call on a communicator whose set-up has failed or is still running. */
nccl_result arx_shadow_check_ready(const arx_shadow *shadow);

/* Applies `event` to the shadow's phase (phase.h), and returns the previous phase. */
arx_phase arx_shadow_advance(arx_shadow *shadow, arx_phase_event event);

static inline bool arx_shadow_is_closed(const arx_shadow *shadow) {
  return atomic_load(&shadow->phase) == ARX_PHASE_CLOSED;
}

/* Passes `event` to the state machine of fused_kernels/api/hold.h. Does nothing if `shadow` or its `arx` is
 * NULL. */
void arx_shadow_notify(arx_shadow *shadow, arx_hold_event event);

/* Aborts arx's communicator, which releases its kernels. Call this before NCCL waits for its own kernels,
 * because they may be queued behind arx's. */
void arx_shadow_stop_kernels(arx_shadow *shadow);

/* Returns the state of NCCL's communicator, from the real ncclCommGetAsyncError. */
nccl_result arx_shadow_poll(arx_shadow *shadow);

/* Polls until NCCL's communicator is no longer in progress, and returns its state. */
nccl_result arx_shadow_await(arx_shadow *shadow);

/* Makes `stream` wait for the communicator's earlier calls. */
nccl_result arx_begin_ordered_call(arx_shadow *shadow, arx_stream stream, arx_stream_info *stream_info);

/* Makes the communicator's next call wait for this call, for which NCCL or arx returned `result`. If NCCL is
 * still launching this call in the background, a later poll records it. Returns `result` or an error. */
nccl_result arx_end_ordered_call(arx_shadow *shadow, const arx_stream_info *stream_info, nccl_result result);

/* Closes the shadow, after which the interposer's threads stop calling NCCL on it. Returns the old phase. */
arx_phase arx_shadow_close(arx_shadow *shadow);

#endif
