/* Datagrams: short messages to any known node, for programs that have no other way to find each other.
 *
 * The transport does not read a payload. A datagram goes to a service, which is a small number that its users
 * agree on, as with a UDP port. A datagram can be lost, as when there is no route yet, a node on the way is
 * frozen, or 256 datagrams wait unread at the receiver: repeat it until it is answered. Any thread may call
 * these functions, and none blocks. */
#ifndef ARX_TRANSPORT_DATAGRAM_H
#define ARX_TRANSPORT_DATAGRAM_H

#include "topology/route.h"
#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Callers have the services from 1 to ARX_SERVICES - 1. Service 0 is the transport's, for status requests. */
enum { ARX_SERVICES = 8, ARX_DATAGRAM_BYTES = 1024 };

/* Makes this node queue the service's datagrams, and set ARX_NODE_SERVES(service) in the flags of its
 * link-state record (topology/map.h). A second call is harmless. */
arx_status arx_service_open(unsigned service, arx_error *error);

/* A datagram over ARX_DATAGRAM_BYTES is dropped. `to` may be this node. */
void arx_datagram_send(unsigned service, uint64_t to, const void *data, size_t bytes);

/* Takes the oldest queued datagram. False when there is none. */
bool arx_datagram_receive(unsigned service, uint64_t *from, char data[ARX_DATAGRAM_BYTES], size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
