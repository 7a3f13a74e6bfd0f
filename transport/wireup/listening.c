/* The sockets on which this node exchanges hellos and accepts lanes. */
#include <errno.h>
#include <string.h>

#include "topology/pairing.h"
#include "transport/wireup/internal.h"

static bool same_port(const arx_port *a, const arx_port *b) {
  return a->ifindex == b->ifindex && a->number == b->number && !strcmp(a->device, b->device);
}

const arx_port *arx_port_now(const arx_wireup *w, const arx_port *port) {
  for (size_t i = 0; i < w->ports.count; i++)
    if (w->ports.ports[i].selected && same_port(&w->ports.ports[i], port)) return &w->ports.ports[i];
  return w->ports.lan.ifindex && same_port(&w->ports.lan, port) ? &w->ports.lan : NULL;
}

static bool is_quiet(const arx_wireup *w, const arx_port *port) {
  return port == &w->ports.lan || port->quiet;
}

static void close_listeners(const arx_wireup *w, arx_port_sockets *sockets) {
  for (size_t i = 0; i < ARX_PORT_ADDRESSES; i++) {
    w->context->host.close(sockets->listen_fds[i]);
    sockets->listen_fds[i] = -1;
  }
}

static void close_sockets(arx_wireup *w, arx_port_sockets *sockets) {
  w->context->host.close(sockets->hello_fd);
  close_listeners(w, sockets);
  sockets->open = false;
  arx_candidates_forget_sockets(w, sockets);
}

static bool listen_at(arx_wireup *w, arx_port_sockets *sockets, unsigned tcp_port) {
  const arx_host *host = &w->context->host;
  const arx_port *port = &sockets->port;
  arx_watch watch = {ARX_ON_ACCEPT, (uint32_t)(sockets - w->all_sockets)};
  for (size_t i = 0; i < (sockets->by_interface ? 1 : port->address_count); i++) {
    const arx_address *address = sockets->by_interface ? NULL : &port->addresses[i];
    if (address && arx_address_family(address) != sockets->family) continue;
    int fd = sockets->listen_fds[i] = host->listen(port, sockets->family, address, (uint16_t)tcp_port);
    if (fd >= 0 && host->watch(fd, watch, false)) continue;
    close_listeners(w, sockets);
    return false;
  }
  sockets->tcp_port = (uint16_t)tcp_port;
  if (!w->tcp_port) w->tcp_port = sockets->tcp_port;
  return true;
}

/* Listens on the same TCP port as the other interfaces if it can, since ARP may send a connection that is
 * meant for this interface to another. */
static bool start_listening(arx_wireup *w, arx_port_sockets *sockets) {
  unsigned first = w->context->config.udp_port;
  if (w->tcp_port && listen_at(w, sockets, w->tcp_port)) return true;
  for (unsigned number = first; number < first + ARX_FABRIC_PORTS && number <= UINT16_MAX; number++) {
    if (listen_at(w, sockets, number)) return true;
    if (errno != EADDRINUSE && errno != EACCES) break;
  }
  return false;
}

/* Whether to listen per interface, and not per address. A socket that is bound to an interface misses
 * connections that ARP sent to the physical port's other PCIe function. A socket that is bound only to an
 * address may answer on the wrong cable, if one subnet is on several cables. The two kinds cannot share a TCP
 * port. */
static bool by_interface(const arx_wireup *w, int family) {
  bool any = family == AF_INET6;
  for (size_t i = 0; i < w->ports.count; i++)
    any |= arx_port_shares_subnet(&w->ports, &w->ports.ports[i], family);
  return any;
}

static void warn_cannot_listen(arx_wireup *w, const arx_port *port) {
  arx_emit_once(w->context, ARX_EVENT(CANNOT_LISTEN, .interface = port->netdev,
                                      .first_port = w->context->config.udp_port, .error_number = errno));
}

static bool open_sockets(arx_wireup *w, const arx_port *port, int family) {
  const arx_host *host = &w->context->host;
  arx_port_sockets *spare = NULL;
  ARX_EACH_SOCKETS (w, sockets) {
    if (sockets->open && sockets->family == family && same_port(&sockets->port, port)) return false;
    if (!sockets->open && !spare) spare = sockets;
  }
  if (!spare || !arx_port_address(port, family)) return false;
  *spare = (arx_port_sockets){true, *port, family, by_interface(w, family), .hello_fd = -1};
  for (size_t i = 0; i < ARX_PORT_ADDRESSES; i++) spare->listen_fds[i] = -1;
  if (!start_listening(w, spare)) warn_cannot_listen(w, port); /* this node can still dial out */
  if (is_quiet(w, port)) return true;
  spare->hello_fd = host->open_hellos(port, family, w->context->config.udp_port);
  if (spare->hello_fd >= 0 &&
      host->watch(spare->hello_fd, (arx_watch){ARX_ON_HELLO, (uint32_t)(spare - w->all_sockets)}, false))
    return true;
  warn_cannot_listen(w, port);
  close_sockets(w, spare);
  return false;
}

/* Chooses the addresses at which others can dial this node. The LAN's comes first: NCCL's bootstrap needs the
 * LAN, so it is the likeliest to work. */
static void choose_hints(arx_wireup *w) {
  size_t count = 0;
  memset(w->hints, 0, sizeof w->hints);
  for (int lan = 1; lan >= 0; lan--) {
    ARX_EACH_SOCKETS (w, sockets) {
      if (!sockets->open || !sockets->port.up || !sockets->tcp_port || (sockets->hello_fd < 0) != lan)
        continue;
      const arx_address *address = arx_port_address(&sockets->port, sockets->family);
      if (count == ARX_HINTS || !strcmp(sockets->port.netdev, "lo") ||
          (sockets->family == AF_INET6 && arx_address_is_link_local(address)))
        continue;
      memcpy(w->hints[count].address, address->bytes, sizeof address->bytes);
      w->hints[count++].tcp_port = sockets->tcp_port;
    }
  }
}

bool arx_listening_update(arx_wireup *w) {
  bool changed = false;
  ARX_EACH_SOCKETS (w, sockets) {
    if (!sockets->open) continue;
    const arx_port *port = arx_port_now(w, &sockets->port);
    if (!port || is_quiet(w, port) != (sockets->hello_fd < 0) || !sockets->tcp_port ||
        sockets->by_interface != by_interface(w, sockets->family) ||
        memcmp(port->addresses, sockets->port.addresses, sizeof port->addresses) != 0) {
      close_sockets(w, sockets);
    } else if (memcmp(port, &sockets->port, sizeof *port) != 0) {
      sockets->port = *port;
      arx_candidates_forget_sockets(w, sockets);
      changed = true;
    }
  }
  for (size_t i = 0; i < w->ports.count; i++) {
    if (!w->ports.ports[i].selected) continue;
    changed |= open_sockets(w, &w->ports.ports[i], AF_INET);
    changed |= open_sockets(w, &w->ports.ports[i], AF_INET6);
  }
  if (w->ports.lan.ifindex) open_sockets(w, &w->ports.lan, arx_address_family(&w->ports.lan.addresses[0]));
  choose_hints(w);
  return changed;
}

void arx_listening_stop(arx_wireup *w) {
  ARX_EACH_SOCKETS (w, sockets) {
    if (sockets->open) close_sockets(w, sockets);
  }
}
