#include "transport/discovery.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/advice.h"
#include "transport/candidates.h"
#include "transport/gossip.h"
#include "transport/handshake.h"

enum { GATES = 2 * ARX_MAX_PORTS, BOX_LISTENER = GATES, HELLOS_AT_ONCE = 64 };
#define HELLO_GAP (10 * ARX_MS) /* the least; it doubles after each hello, up to a second */
#define QUIET (30 * ARX_MS)
/* The kernel updates GID tables and port states up to a second after it reports a change. */
#define SCAN_SOON (20 * ARX_MS)
#define SCAN_LATER (1200 * ARX_MS)

typedef struct arx_discovery {
  arx_gate gates[GATES];
  arx_candidates candidates;
  int netlink_fd, box_fd;
  uint64_t hello_at, hello_gap, last_hello_at, scan_at, rescan_at, follow_at;
  unsigned next_hint;
} arx_discovery;

static void hello_soon(arx_fabric *f) {
  arx_discovery *d = f->discovery;
  if (d->hello_at > d->last_hello_at + HELLO_GAP) d->hello_at = d->last_hello_at + HELLO_GAP;
  arx_remind(f, d->hello_at);
}

static void scan_soon(arx_fabric *f) {
  arx_discovery *d = f->discovery;
  if (!d->scan_at) d->scan_at = f->now + SCAN_SOON;
  d->rescan_at = f->now + SCAN_LATER;
  arx_remind(f, d->scan_at);
}

bool arx_discovery_wants_scan(arx_fabric *f) {
  arx_discovery *d = f->discovery;
  uint64_t *when = d->scan_at ? &d->scan_at : &d->rescan_at;
  if (!*when) return false;
  if (f->now < *when) {
    arx_remind(f, *when);
    return false;
  }
  *when = 0;
  return true;
}

static bool same_port(const arx_port *a, const arx_port *b) {
  return a->ifindex == b->ifindex && a->number == b->number && !strcmp(a->device, b->device);
}

static const arx_port *current(const arx_fabric *f, const arx_port *port) {
  for (size_t i = 0; i < f->ports.count; i++)
    if (f->ports.ports[i].selected && same_port(&f->ports.ports[i], port)) return &f->ports.ports[i];
  return NULL;
}

static const arx_address *first_address(const arx_port *port, int family) {
  for (size_t i = 0; port && i < port->address_count; i++)
    if (arx_address_family(&port->addresses[i]) == family) return &port->addresses[i];
  return NULL;
}

static void close_gate(arx_fabric *f, arx_gate *gate) {
  epoll_ctl(f->epoll_fd, EPOLL_CTL_DEL, gate->hello_fd, NULL);
  epoll_ctl(f->epoll_fd, EPOLL_CTL_DEL, gate->listen_fd, NULL);
  arx_gate_close(gate);
  arx_candidates_forget_gate(&f->discovery->candidates, gate);
}

/* With one subnet on two interfaces, ARP may lead a connection to the other one. So all listen on the
 * same TCP port. Listeners are edge-triggered, lest one that cannot accept keep the thread awake. */
static void open_gate(arx_fabric *f, const arx_port *port, int family) {
  arx_gate *gates = f->discovery->gates, *spare = NULL;
  uint16_t tcp_port = 0;
  for (arx_gate *gate = gates; gate < gates + GATES; gate++) {
    if (gate->open && gate->family == family && same_port(&gate->port, port)) return;
    if (gate->open) tcp_port = gate->tcp_port;
    if (!gate->open && !spare) spare = gate;
  }
  if (!spare) return;
  uint32_t index = (uint32_t)(spare - gates);
  if (!arx_gate_open(spare, port, family, f->config.udp_port, tcp_port) ||
      !arx_watch(f, EPOLL_CTL_ADD, spare->hello_fd, EPOLLIN, ARX_ON_HELLO, index) ||
      !arx_watch(f, EPOLL_CTL_ADD, spare->listen_fd, EPOLLIN | EPOLLET, ARX_ON_LISTENER, index)) {
    arx_advise_once(f, "cannot listen for neighbours on %s, UDP port %u: %m%s", port->netdev,
                    f->config.udp_port,
                    errno == EADDRINUSE ? "; set ARX_PORT to a free port on every box" : "");
    if (spare->open) close_gate(f, spare);
  }
}

static void check_lane(arx_lane *lane) {
  if (!lane->port.ifindex) return;
  const arx_port *port = current(lane->fabric, &lane->port);
  bool has_address = false;
  for (size_t i = 0; port && i < port->address_count; i++)
    has_address |= arx_address_equal(&port->addresses[i], &lane->address) &&
                   port->addresses[i].gid_index == lane->address.gid_index;
  if (!port || !port->up)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "the cable on %s is out, or the interface is down",
                  lane->port.netdev);
  else if (!has_address)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its address or GID on %s changed", lane->port.netdev);
  else if (port->mtu != lane->port.mtu)
    arx_lane_fail(lane, ARX_LOSS_MEANT, "the MTU of %s changed", lane->port.netdev);
}

arx_link_choice arx_discovery_link(const arx_fabric *f) {
  if (f->ports.rdma) return ARX_LINK_RDMA;
  bool relays = f->relayed_at && f->now < f->relayed_at + f->config.timeout;
  return f->flows || relays ? ARX_LINK_TCP : ARX_LINK_BEST;
}

void arx_discovery_update(arx_fabric *f, const arx_ports *ports) {
  arx_discovery *d = f->discovery;
  if (ports->partial && f->ports.count) { /* a port that is missing from it need not be gone */
    d->rescan_at = f->now + SCAN_LATER;
    return;
  }
  if (f->ports.rdma && !ports->rdma) return; /* read before another thread changed to RDMA */
  if (ports->rdma && !f->ports.rdma && f->ports.count) {
    if (!arx_ports_any_usable(ports)) return; /* the settings name none of the new devices */
    arx_log(ARX_LOG_NOTICE, "an RDMA device has become usable, and takes the place of TCP");
    ARX_EACH_LANE (f, lane) {
      if (lane->kind == ARX_LANE_TCP) arx_lane_fail(lane, ARX_LOSS_MEANT, "RDMA takes its place");
    }
  }
  f->ports = *ports;
  for (arx_gate *gate = d->gates; gate < d->gates + GATES; gate++) {
    if (!gate->open) continue;
    const arx_port *port = current(f, &gate->port);
    if (!port || !first_address(port, gate->family)) {
      close_gate(f, gate);
    } else if (memcmp(port, &gate->port, sizeof *port) != 0) {
      gate->port = *port;
      arx_candidates_forget_gate(&d->candidates, gate);
      d->hello_gap = HELLO_GAP;
    }
  }
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    if (port->selected && first_address(port, AF_INET)) open_gate(f, port, AF_INET);
    if (port->selected && first_address(port, AF_INET6)) open_gate(f, port, AF_INET6);
  }
  ARX_EACH_LANE (f, lane) check_lane(lane);
  hello_soon(f);
}

arx_status arx_discovery_start(arx_fabric *f, arx_error *error) {
  arx_discovery *d = f->discovery = calloc(1, sizeof *d);
  if (!d) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  d->hello_gap = HELLO_GAP;
  f->lane_news_at = f->now;
  /* Without netlink, a lane's failure still leads to a new reading of the ports. */
  struct sockaddr_nl changes = {AF_NETLINK,
                                .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  d->netlink_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (d->netlink_fd >= 0 && !bind(d->netlink_fd, (struct sockaddr *)&changes, sizeof changes))
    arx_watch(f, EPOLL_CTL_ADD, d->netlink_fd, EPOLLIN, ARX_ON_NETLINK, 0);
  d->rescan_at = f->now + SCAN_LATER; /* for a change that came before the socket */
  d->box_fd = arx_handshake_listen_on_box(f);
  if (d->box_fd >= 0 &&
      arx_watch(f, EPOLL_CTL_ADD, d->box_fd, EPOLLIN | EPOLLET, ARX_ON_LISTENER, BOX_LISTENER))
    return ARX_OK;
  arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a socket: %m");
  arx_discovery_stop(f);
  return error->status;
}

void arx_discovery_stop(arx_fabric *f) {
  arx_discovery *d = f->discovery;
  for (arx_gate *gate = d->gates; gate < d->gates + GATES; gate++)
    if (gate->open) close_gate(f, gate);
  if (d->netlink_fd >= 0) close(d->netlink_fd);
  if (d->box_fd >= 0) close(d->box_fd);
  free(d);
  f->discovery = NULL;
}

static void read_hellos(arx_fabric *f, const arx_gate *gate) {
  for (int i = 0; i < HELLOS_AT_ONCE; i++) {
    arx_hello hello;
    ssize_t bytes = recv(gate->hello_fd, &hello, sizeof hello, MSG_DONTWAIT | MSG_TRUNC);
    if (bytes < 0) return;
    if ((size_t)bytes < sizeof hello.from || hello.from.magic != ARX_MAGIC || hello.from.job != f->self.job ||
        !hello.from.node || hello.from.node == f->self.node)
      continue;
    arx_clean_name(hello.from.name, sizeof hello.from.name);
    if (hello.from.version != ARX_WIRE_VERSION)
      arx_advise_once(
          f, "%s runs an arx with wire version %u, and this one has %d; install the same arx on every box",
          hello.from.name, hello.from.version, ARX_WIRE_VERSION);
    else if (bytes == sizeof hello && arx_port_parse(&hello.port) &&
             arx_candidates_heard(f, &f->discovery->candidates, gate, &hello))
      hello_soon(f);
  }
}

void arx_discovery_event(arx_fabric *f, arx_source source, uint32_t index) {
  arx_discovery *d = f->discovery;
  if (source == ARX_ON_NETLINK) {
    char ignored;
    for (int i = 0; i < HELLOS_AT_ONCE && recv(d->netlink_fd, &ignored, 1, MSG_DONTWAIT) >= 0;) i++;
    scan_soon(f);
  } else if (index == BOX_LISTENER) {
    arx_handshake_accept(f, d->box_fd);
  } else if (d->gates[index].open && source == ARX_ON_LISTENER) {
    arx_handshake_accept(f, d->gates[index].listen_fd);
  } else if (d->gates[index].open) {
    read_hellos(f, &d->gates[index]);
  }
}

static void retire_stopgaps(arx_fabric *f) {
  ARX_EACH_LANE (f, stopgap) {
    if (stopgap->state != ARX_UP || !arx_lane_is_stopgap(stopgap)) continue;
    ARX_EACH_LANE (f, lane) {
      if (lane->state == ARX_UP && lane->peer.node == stopgap->peer.node && !arx_lane_is_stopgap(lane))
        arx_lane_fail(stopgap, ARX_LOSS_MEANT, "a direct lane has replaced it");
    }
  }
}

void arx_discovery_tick(arx_fabric *f) {
  arx_discovery *d = f->discovery;
  if (f->now >= d->hello_at) {
    for (const arx_gate *gate = d->gates; gate < d->gates + GATES; gate++)
      if (gate->open && gate->port.up) arx_gate_broadcast(gate, &f->self, f->config.udp_port);
    d->last_hello_at = f->now;
    d->hello_gap = d->hello_gap < ARX_SECOND / 2 ? 2 * d->hello_gap : ARX_SECOND;
    d->hello_at = f->now + d->hello_gap;
  }
  arx_remind(f, d->hello_at);
  arx_candidates_tick(f, &d->candidates);
  retire_stopgaps(f);
}

void arx_discovery_lane_ended(const arx_lane *lane) {
  arx_fabric *f = lane->fabric;
  if (!f->discovery) return;
  arx_candidates_lane_ended(&f->discovery->candidates, lane);
  if (lane->loss != ARX_LOSS_FAULT || !lane->port.ifindex) return;
  if (lane->was_up) scan_soon(f);
  if (!lane->dialled && !lane->was_tested) /* the dialling end sees only that the socket closed */
    arx_advise_once(f, "no lane came up from %s to %s: %s", lane->port.device, lane->peer.name, lane->why);
}

bool arx_discovery_settled(const arx_fabric *f) {
  if (!f->discovery || f->now > f->lane_news_at + f->config.lane_timeout) return true;
  if (f->discovery->candidates.pending || f->self_changed || f->now < f->lane_news_at + QUIET) return false;
  ARX_EACH_LANE (f, lane) {
    if (lane->state < ARX_UP && lane->peer.node) return false;
  }
  for (size_t e = 0; e < f->map.nodes[0].edge_count; e++)
    if (f->map.far_end[0][e] == ARX_NO_NODE) return false;
  return true;
}

void arx_discovery_hints(const arx_fabric *f, arx_hint hints[ARX_HINTS]) {
  size_t count = 0;
  for (const arx_gate *gate = f->discovery->gates; gate < f->discovery->gates + GATES && count < ARX_HINTS;
       gate++) {
    const arx_address *address =
        gate->open && gate->port.up ? first_address(&gate->port, gate->family) : NULL;
    if (!address || !strcmp(gate->port.netdev, "lo") ||
        (gate->family == AF_INET6 && arx_address_is_link_local(address)))
      continue;
    memcpy(hints[count].address, address->bytes, sizeof address->bytes);
    hints[count++].tcp_port = gate->tcp_port;
  }
}

void arx_discovery_follow(arx_fabric *f, const arx_handle *handle) {
  arx_discovery *d = f->discovery;
  arx_dial dial = {.peer = handle->from,
                   .kind = handle->from.box == f->self.box ? ARX_LANE_SAME_BOX : ARX_LANE_TCP};
  if (!d || f->now < d->follow_at || (dial.kind == ARX_LANE_TCP && handle->rdma && f->ports.rdma)) return;
  ARX_EACH_LANE (f, lane) {
    if (lane->state < ARX_FAILED && lane->peer.node == handle->from.node) return;
  }
  const arx_hint *hint = &handle->hints[handle->hints[1].tcp_port ? d->next_hint++ % ARX_HINTS : 0];
  if (dial.kind == ARX_LANE_TCP && !hint->tcp_port) return;
  memcpy(dial.peer_address.bytes, hint->address, sizeof hint->address);
  dial.tcp_port = hint->tcp_port;
  if (!arx_handshake_dial(f, &dial) || dial.kind == ARX_LANE_TCP) d->follow_at = f->now + HELLO_GAP;
}
