/* How well two ports that hear each other suit a lane, and by which addresses. */
#ifndef ARX_TOPOLOGY_PAIRING_H
#define ARX_TOPOLOGY_PAIRING_H

#include "topology/ports.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_SHARED_SUBNET = 2 /* the lowest score of two ports in one subnet */, ARX_BEST_PAIRING = 7 };

typedef struct arx_pairing {
  int score; /* from 0 to ARX_BEST_PAIRING, or -1 when one of the ports has no address in the family */
  arx_address local, remote;
} arx_pairing;

/* The two functions of a Spark's port share one wire, so each hears both of the far side's. A shared
 * subnet counts most, and the same PCIe root breaks ties. `attempt` 0 gives the best pair of addresses;
 * later ones go through the other pairs in a shared subnet. The score is always the best pair's. */
arx_pairing arx_pair_ports(const arx_port *local, const arx_port *remote, int family, unsigned attempt);

/* Whether it is selected, and has a subnet in common with the LAN, or with any port but the other function of
 * its own. Those may be on other wires, and the kernel may choose the wrong one. */
bool arx_port_shares_subnet(const arx_ports *ports, const arx_port *port, int family);

#ifdef __cplusplus
}
#endif
#endif
