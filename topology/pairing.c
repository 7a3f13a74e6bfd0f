#include "topology/pairing.h"

#include <string.h>

/* The scores go in steps of 2. arx_pair_ports adds 1 for the same PCIe root, which thus only breaks ties. */
static int score_of(const arx_address *local, const arx_address *remote) {
  if (!arx_address_same_subnet(local, remote)) return 0; /* usable only with a route added by hand */
  if (arx_address_is_link_local(local)) return ARX_SHARED_SUBNET;
  return arx_address_family(local) == AF_INET ? 6 : 4;
}

arx_pairing arx_pair_ports(const arx_port *local, const arx_port *remote, int family, unsigned attempt) {
  arx_pairing pairs[ARX_PORT_ADDRESSES * ARX_PORT_ADDRESSES];
  unsigned count = 0, in_subnet = 0;
  for (size_t i = 0; i < local->address_count; i++) {
    for (size_t j = 0; j < remote->address_count; j++) {
      arx_pairing pair = {0, local->addresses[i], remote->addresses[j]};
      if (arx_address_family(&pair.local) != family || arx_address_family(&pair.remote) != family) continue;
      pair.score = score_of(&pair.local, &pair.remote);
      in_subnet += pair.score > 0;
      unsigned at = count++;
      for (; at > 0 && pairs[at - 1].score < pair.score; at--) pairs[at] = pairs[at - 1];
      pairs[at] = pair;
    }
  }
  if (!count) return (arx_pairing){.score = -1};
  arx_pairing chosen = pairs[in_subnet ? attempt % in_subnet : 0];
  chosen.score = pairs[0].score + (local->root == remote->root);
  return chosen;
}

/* Whether `a` and `b` are the two PCI functions of one physical port, such as rocep1s0f0 and roceP2p1s0f0. */
static bool share_a_port(const arx_port *a, const arx_port *b) {
  const char *function = strrchr(a->device, 'f'), *other = strrchr(b->device, 'f');
  return a->root != b->root && function && other && !strcmp(function, other);
}

bool arx_port_shares_subnet(const arx_ports *ports, const arx_port *port, int family) {
  for (size_t i = 0; i < ports->count && port->selected; i++) {
    const arx_port *other = &ports->ports[i];
    if (other->ifindex != port->ifindex && !share_a_port(port, other) &&
        arx_pair_ports(port, other, family, 0).score >= ARX_SHARED_SUBNET)
      return true;
  }
  return ports->lan.ifindex && port->selected &&
         arx_pair_ports(port, &ports->lan, family, 0).score >= ARX_SHARED_SUBNET;
}
