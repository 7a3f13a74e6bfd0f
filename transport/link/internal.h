/* What the link layer's files share. */
#ifndef ARX_TRANSPORT_LINK_INTERNAL_H
#define ARX_TRANSPORT_LINK_INTERNAL_H

#include "transport/link/link.h"

extern const arx_link_ops arx_stream_ops, arx_verbs_ops, arx_mixed_ops;

/* ---- memory.c ---- */

/* A buffer of the fabric's own, which counts against ARX_PINNED_LIMIT once it is attached. */
arx_memory *arx_memory_allocate(arx_links *links, size_t bytes);
void arx_memory_detach_all(const arx_lane *lane);

/* ---- socket.c ---- */

/* Room in the send buffer that is reserved for gossip and control messages. Small frames and datagrams leave
 * this much free, and bulk frames twice as much. */
enum { ARX_CONTROL_ROOM = 64 << 10 };

/* Takes over `fd`, unless it fails. */
bool arx_socket_open(arx_socket *socket, const arx_host *host, int fd);
void arx_socket_close(arx_socket *socket);

/* Bytes that arx_socket_send is sure to take. */
size_t arx_socket_room(const arx_socket *socket);
static inline bool arx_socket_backlog(const arx_socket *socket) {
  return socket->out_end > socket->out_start;
}

/* Sends or queues the message made of two parts. Without room it drops the message whole. */
void arx_socket_send(arx_socket *socket, arx_message_type type, uint16_t credits, struct iovec head,
                     struct iovec body);
void arx_socket_flush(arx_socket *socket);

/* Reads what is there. Returns whether anything was. */
bool arx_socket_fill(arx_socket *socket);

/* The next whole message's bytes, not aligned and valid until the next fill, or NULL. A message longer
 * than `limit` fails the socket. */
const char *arx_socket_next(arx_socket *socket, size_t limit, arx_envelope *envelope);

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
