/* Finds the next hop to which the kernel would send a port's packets for an address. RoCE uses that hop. */
#ifndef ARX_TOPOLOGY_NEXT_HOP_H
#define ARX_TOPOLOGY_NEXT_HOP_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The metric that marks the routes of `arx setup`. They lead through boxes, which forward IP but not RoCE. */
enum { ARX_RING_ROUTE_METRIC = 777 };

typedef struct arx_next_hop {
  bool resolved;       /* a route exists, and ARP or neighbour discovery has given `mac` */
  arx_address address; /* the gateway's address, or `to` itself if that is on the link */
  uint8_t mac[ARX_MAC_BYTES];
} arx_next_hop;

/* Never blocks. If the next hop's MAC is unknown, sends an empty datagram to `udp_port` of `to`, which makes
 * the kernel start ARP. Call again later for the result. */
arx_next_hop arx_next_hop_find(const arx_port *port, const arx_address *from, const arx_address *to,
                               uint16_t udp_port);

#ifdef __cplusplus
}
#endif
#endif
