/* Finds the pairs of ports that RDMA can join although no broadcast passes between them: behind a firewall,
 * or across a router. Each node's link-state record lists its ports, and the kernel knows which of them are
 * reachable. */
#include <string.h>

#include "topology/pairing.h"
#include "transport/wireup/internal.h"

#define LONGEST_GAP (30 * ARX_SECOND)

static bool is_routable(const arx_port *port) {
  return port->address_count && !arx_address_is_link_local(&port->addresses[0]);
}

/* A box that forwards IP round a ring cannot route RoCE, so a node's address does not count as a gateway. */
static bool is_address_of_a_node(const arx_map *map, const arx_address *gateway) {
  for (int i = 1; i < map->count; i++)
    for (size_t p = 0; p < map->nodes[i].port_count; p++)
      for (size_t a = 0; a < map->nodes[i].ports[p].address_count; a++)
        if (arx_address_equal(&map->nodes[i].ports[p].addresses[a], gateway)) return true;
  return false;
}

static void match_port(arx_wireup *w, const arx_port_sockets *sockets, const arx_node *node,
                       const arx_port *far) {
  arx_context *c = w->context;
  arx_hello hello = {{.node = node->id, .box = node->box}, *far, node->tcp_port, node->hints[0]};
  memcpy(hello.from.name, node->name, sizeof hello.from.name);
  /* Drops the link-local addresses, which are last in the list. Any two ports share that subnet, so it is no
   * evidence of a path. */
  while (is_routable(&sockets->port) && is_routable(far) &&
         arx_address_is_link_local(&hello.port.addresses[hello.port.address_count - 1]))
    hello.port.address_count--;
  arx_pairing pair = arx_pair_ports(&sockets->port, &hello.port, sockets->family, 0);
  if (pair.score < 0) return;
  arx_next_hop hop = c->host.next_hop(&sockets->port, &pair.local, &pair.remote, c->config.udp_port);
  if (hop.resolved &&
      (arx_address_equal(&hop.address, &pair.remote) || !is_address_of_a_node(&w->map, &hop.address)))
    arx_candidates_heard(w, sockets, &hello, true);
}

void arx_map_pairs_tick(arx_wireup *w) {
  arx_context *c = w->context;
  for (int i = 1; i < w->map.count && w->ports.rdma; i++) {
    const arx_node *node = &w->map.nodes[i];
    if (node->box == c->self.box) continue;
    if (c->now >= w->per_node[i].match_at && !arx_pass_is_long(c)) {
      ARX_EACH_SOCKETS (w, sockets) {
        for (size_t p = 0; sockets->open && sockets->port.rdma && sockets->port.up && p < node->port_count;
             p++)
          if (!arx_pair_is_taken(w, &sockets->port, node->id, &node->ports[p]))
            match_port(w, sockets, node, &node->ports[p]);
      }
      uint64_t gap = w->per_node[i].match_gap;
      w->per_node[i].match_at = c->now + gap;
      w->per_node[i].match_gap = 4 * gap < LONGEST_GAP ? 4 * gap : LONGEST_GAP;
    }
    arx_tick_by(c, w->per_node[i].match_at);
  }
}
