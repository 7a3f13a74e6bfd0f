/* The state of a whole fabric: its four layers, and the services on top of them. */
#ifndef ARX_TRANSPORT_STATE_H
#define ARX_TRANSPORT_STATE_H

#include "transport/common/status_reply.h"
#include "transport/datagram.h"
#include "transport/flow/flow.h"
#include "transport/instance.h"

enum { ARX_QUEUED_DATAGRAMS = 256, ARX_PENDING_REQUESTS = 16 };

struct arx_datagram_queue {
  uint64_t taken, put; /* datagrams read, and queued, so far */
  struct arx_datagram {
    uint64_t from;
    size_t bytes;
    char data[ARX_DATAGRAM_BYTES];
  } slots[ARX_QUEUED_DATAGRAMS];
};

struct arx_fabric {
  arx_context context;      /* first, so that a callback finds the fabric from it */
  atomic_uint caller_polls; /* counts arx_progress calls; the progress thread yields to them */
  unsigned turn;            /* counts passes over the data path */
  uint64_t ticked_at;
  arx_forward forward;
  arx_links links;
  arx_wireup wireup;
  arx_flows flows;

  uint64_t scans_begun, scan_taken; /* port scans are numbered; see arx_fabric_rescan */
  int users;                        /* see arx_fabric_add_users */
  arx_attribute attributes[ARX_MAX_ATTRIBUTES];
  atomic_bool announced;                           /* the log has said that arx is active */
  struct arx_datagram_queue *queues[ARX_SERVICES]; /* NULL unless the service is open */
  uint64_t left_at;                                /* when the process began to exit */
  bool lingers, reported_lingering;                /* `lingers`: the exit may wait, to relay for others */

  /* For status replies */
  arx_status_callback *status_callbacks;
  size_t request_count, loss_count;
  arx_datagram_header requests[ARX_PENDING_REQUESTS];
  arx_loss_record losses[ARX_MAX_LOSSES];
  union {
    arx_status_reply start;
    char bytes[ARX_STATUS_REPLY_BYTES];
  } reply;
};

/* Declares `f`, the process's fabric, and holds its lock until the enclosing block ends. */
#define ARX_LOCK_FABRIC(f)                                                   \
  arx_fabric *f = arx_the_fabric(); /* NOLINT(bugprone-macro-parentheses) */ \
  ARX_LOCK_SCOPE(&(f)->context)

/* Notes for arx_progress_for that the passes so far are of no more use to `flow`. Returns whether any has run
 * since the last note. The lock need not be held. */
static inline bool arx_note_polls(arx_flow *flow) {
  unsigned polls = atomic_load_explicit(&((arx_fabric *)flow->context)->caller_polls, memory_order_relaxed);
  if (polls == atomic_load_explicit(&flow->polls_seen, memory_order_relaxed)) return false;
  atomic_store_explicit(&flow->polls_seen, polls, memory_order_relaxed);
  return true;
}

/* Queues a datagram for its service, or drops it if the queue is full. Call with the lock held. */
void arx_datagram_enqueue(arx_fabric *f, const arx_datagram_header *header, const void *data, size_t bytes);

/* status.c; call with the lock held. Only the progress thread replies, since status callbacks read that
 * thread's state. */
void arx_status_queue_request(arx_fabric *f, const arx_datagram_header *request);
void arx_status_send_replies(arx_fabric *f);
size_t arx_status_list_lanes(arx_fabric *f, arx_lane_report *lanes, size_t capacity);
void arx_status_record_loss(arx_fabric *f, const arx_lane *lane);

/* threads.c; call without the lock. Starting the threads does not change the caller's CPU affinity. */
arx_status arx_threads_start(arx_fabric *f, arx_error *error);
void arx_threads_stop(arx_fabric *f);

#endif
