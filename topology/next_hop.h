/* Where the kernel would send a port's packets for an address. That is all that RoCE needs of IP. */
#ifndef ARX_TOPOLOGY_NEXT_HOP_H
#define ARX_TOPOLOGY_NEXT_HOP_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Marks the routes that `arx setup` makes. They lead through boxes, which forward IP but not RoCE. */
enum { ARX_RING_ROUTE_METRIC = 777 };

typedef struct arx_next_hop {
  bool answers;        /* a route leads there, and ARP or neighbour discovery has given `mac` */
  arx_address address; /* a gateway's, or the one that was asked for */
  uint8_t mac[ARX_MAC_BYTES];
} arx_next_hop;

/* It does not wait. Where the next hop has not answered, it sends an empty datagram to that UDP port of `to`,
 * so that the kernel asks. */
arx_next_hop arx_next_hop_find(const arx_port *port, const arx_address *from, const arx_address *to,
                               uint16_t udp_port);

#ifdef __cplusplus
}
#endif
#endif
