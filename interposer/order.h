/* Keeps one communicator's calls in order across streams and graphs, as NCCL does for its own.
 *
 * Each call is followed by an event, for which the next call waits if it is on another stream. The event
 * cannot be left until then: the stream may be gone, or hold later work that depends on that next call.
 * A graph waits for the same event before its first call, and records it after its last. */
#ifndef ARX_INTERPOSER_ORDER_H
#define ARX_INTERPOSER_ORDER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"
#include "interposer/cuda_api.h"

enum { ARX_CAPTURES = 8 }; /* that one communicator can be part of at a time */

typedef struct arx_capture {
  cuda_id id;
  unsigned long last_use; /* 0 for an entry never used */
  bool marked;            /* whether `event` and `stream` are of this capture yet */
  cuda_event event;
  arx_stream stream;
  cuda_node record, record_after; /* the graph's record of arx_order's event, and its one dependency */
} arx_capture;

/* What arx_order_wait found out about a stream. */
typedef struct arx_turn {
  arx_stream stream;
  cuda_id id;
  arx_capture *capture; /* NULL for a stream that is not being captured */
} arx_turn;

typedef struct arx_order {
  cuda_event event;
  cuda_id stream;    /* where it was last recorded; unlike a handle, an id is never used again */
  bool marked;       /* whether it has been */
  bool mixes_graphs; /* NCCL_GRAPH_MIXING_SUPPORT */
  bool in_a_graph;   /* so that any launch may record it again, unseen */
  atomic_bool blind; /* a graph has calls but no record */
  atomic_bool
      has_deferred; /* NCCL launches a call in the background, after which `deferred` is to be marked */
  arx_turn deferred;
  unsigned long uses;
  arx_capture captures[ARX_CAPTURES];
} arx_order;

/* The communicator's context must be current in all of these. */
arx_status arx_order_create(arx_order *order, arx_error *error);
void arx_order_destroy(arx_order *order);

/* What is queued on `stream` from now on follows the last mark. */
arx_status arx_order_wait(arx_order *order, arx_stream stream, arx_turn *turn, arx_error *error);

/* Marks the end of what the turn's stream now holds. */
arx_status arx_order_mark(arx_order *order, const arx_turn *turn, arx_error *error);

/* Whether the GPU has yet to reach the last mark. */
bool arx_order_busy(const arx_order *order);

/* The same, but also true if some call has no mark to tell by. */
bool arx_order_may_be_busy(const arx_order *order);

#endif
