/* Scores how well two ports that hear each other would serve as a lane, and picks the lane's addresses. */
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

/* The two PCI functions of a Spark's physical port share one wire, so each hears both functions at the far
 * end. A shared subnet scores most, and the same PCIe root breaks ties. `attempt` 0 gives the best pair of
 * addresses, and later attempts cycle through the pairs that share a subnet. The score is always that of the
 * best pair. */
arx_pairing arx_pair_ports(const arx_port *local, const arx_port *remote, int family, unsigned attempt);

/* Whether a selected port shares a subnet with the LAN or with another physical port. The two interfaces may
 * be on different wires, and the kernel may then send on the wrong one. */
bool arx_port_shares_subnet(const arx_ports *ports, const arx_port *port, int family);

#ifdef __cplusplus
}
#endif
#endif
