/* What the link layer's files share. */
#ifndef ARX_TRANSPORT_LINK_INTERNAL_H
#define ARX_TRANSPORT_LINK_INTERNAL_H

#include "transport/link/link.h"

extern const arx_link_ops arx_stream_ops, arx_verbs_ops, arx_mixed_ops;

/* ---- memory.c ---- */

/* A buffer of the fabric's own, which counts against ARX_PINNED_LIMIT once it is attached. */
arx_memory *arx_memory_allocate(arx_links *links, size_t bytes);
void arx_memory_detach_all(const arx_lane *lane);

/* ---- lane.c ---- */

static inline uint32_t arx_slot_bytes(arx_queue queue) {
  return queue == ARX_BULK ? ARX_BULK_BYTES : ARX_SMALL_BYTES;
}

/* Call after any use of the socket. It watches for room if there is a backlog, and fails the lane on an
 * error. */
void arx_lane_check_socket(arx_lane *lane);

void arx_lane_passed_test(arx_lane *lane);
void arx_lane_set_stalled(arx_lane *lane, bool stalled);

#endif
