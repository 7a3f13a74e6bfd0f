/* The service that replies to status requests. Each function is called with the lock held. */
#ifndef ARX_TRANSPORT_STATUS_H
#define ARX_TRANSPORT_STATUS_H

#include "transport/common/status_reply.h"
#include "transport/fabric.h"
#include "transport/forward/forward.h"

enum { ARX_PENDING_REQUESTS = 16 };

typedef struct arx_status_service {
  arx_forward *forward;
  arx_status_callback *callbacks;
  size_t request_count, loss_count;
  arx_datagram_header requests[ARX_PENDING_REQUESTS];
  arx_loss_record losses[ARX_MAX_LOSSES];
  union {
    arx_status_reply start;
    char bytes[ARX_STATUS_REPLY_BYTES];
  } reply;
} arx_status_service;

/* Queues a request, or drops it if too many are pending. */
void arx_status_service_request(arx_status_service *s, const arx_datagram_header *request);

/* Replies to the pending requests. Only on the progress thread, whose state the callbacks read. */
void arx_status_service_reply(arx_status_service *s);

void arx_status_service_lane_closed(arx_status_service *s, const arx_lane *lane);

#endif
