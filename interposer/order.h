/* Keeps one communicator's calls in order across streams and graphs, as NCCL does for its own.
 *
 * An event is recorded after each call, and the next call waits for it if it is on another stream. Recording
 * cannot be put off until that next call: the first stream may be gone by then. It may also hold later work
 * that depends on the next call, and waiting for that work would deadlock. Unless NCCL_GRAPH_MIXING_SUPPORT
 * is 0, a graph waits for the same event before its first call, and records it after its last. */
#ifndef ARX_INTERPOSER_ORDER_H
#define ARX_INTERPOSER_ORDER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "interposer/cuda_api.h"

enum { ARX_CAPTURES = 8 }; /* captures that one communicator can be part of at a time */

typedef struct arx_capture {
  cuda_id id;
  unsigned long last_use; /* 0 for an entry never used */
  bool recorded;          /* `event` and `stream` belong to this capture */
  cuda_event event;
  arx_stream stream;
  cuda_node record, record_after; /* the graph's node that records arx_order.event, and its one dependency */
} arx_capture;

/* What arx_order_wait found out about a stream. */
typedef struct arx_stream_info {
  arx_stream stream;
  cuda_id id;           /* the capture's id if the stream is being captured, and otherwise the stream's id */
  arx_capture *capture; /* NULL for a stream that is not being captured */
} arx_stream_info;

/* One communicator's ordering state. It starts as zeros, except for `event` and `mixes_graphs`. */
typedef struct arx_order {
  cuda_event event;
  cuda_id stream;                  /* the stream on which `event` was last recorded; ids are never reused */
  bool recorded;                   /* `event` has been recorded */
  bool mixes_graphs;               /* NCCL_GRAPH_MIXING_SUPPORT */
  bool in_a_graph;                 /* a graph records `event`, so any replay may record it unseen by arx */
  atomic_bool has_untracked_graph; /* a graph has calls but does not record `event` */
  atomic_bool has_deferred;        /* NCCL is still launching on `deferred`; record `event` afterwards */
  arx_stream_info deferred;
  unsigned long uses; /* counts captured calls; the clock of arx_capture.last_use */
  arx_capture captures[ARX_CAPTURES];
} arx_order;

/* The functions below need the communicator's CUDA context to be current. */
void arx_order_destroy(arx_order *order);

/* Makes `stream` wait for the last recorded call. */
cuda_result arx_order_wait(arx_order *order, arx_stream stream, arx_stream_info *stream_info);

/* Records the event behind the work that the stream now holds. */
cuda_result arx_order_record(arx_order *order, const arx_stream_info *stream_info);

/* Whether the last recorded call is unfinished. */
bool arx_order_busy(const arx_order *order);

#endif
