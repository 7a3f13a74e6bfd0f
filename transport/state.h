/* The state of a whole fabric: its four layers, and the services on top of them. */
#ifndef ARX_TRANSPORT_STATE_H
#define ARX_TRANSPORT_STATE_H

#include "transport/datagram.h"
#include "transport/flow/flow.h"
#include "transport/instance.h"
#include "transport/status.h"

enum { ARX_QUEUED_DATAGRAMS = 256 };

struct arx_datagram_queue {
  uint64_t taken, put;
  struct arx_datagram {
    uint64_t from;
    size_t bytes;
    char data[ARX_DATAGRAM_BYTES];
  } slots[ARX_QUEUED_DATAGRAMS];
};

struct arx_fabric {
  arx_context context;      /* first, so that a callback finds the fabric from it */
  atomic_uint caller_polls; /* counts arx_progress calls; the progress thread yields to them */
  unsigned turn;
  uint64_t ticked_at;
  arx_forward forward;
  arx_links links;
  arx_wireup wireup;
  arx_flows flows;

  uint64_t scans_begun, scan_taken;
  int users;
  arx_attribute attributes[ARX_MAX_ATTRIBUTES];
  atomic_bool announced;
  struct arx_datagram_queue *queues[ARX_SERVICES]; /* NULL unless the service is open */
  uint64_t left_at;
  bool lingers, reported_lingering;
  arx_status_service status;
};

/* Declares `f`, the process's fabric, and holds its lock until the enclosing block ends. */
#define ARX_LOCK_FABRIC(f)                                                   \
  arx_fabric *f = arx_the_fabric(); /* NOLINT(bugprone-macro-parentheses) */ \
  ARX_LOCK_SCOPE(&(f)->context)

/* Both are called with the lock held. arx_datagram_enqueue drops a datagram if its queue is full. */
arx_status arx_fabric_check_not_exiting(const arx_fabric *f, arx_error *error);
void arx_datagram_enqueue(arx_fabric *f, const arx_datagram_header *header, const void *data, size_t bytes);

#endif
