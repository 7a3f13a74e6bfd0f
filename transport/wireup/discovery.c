/* Finds the neighbours by broadcasting hellos (arx_hello), and follows this box's ports as they change. */
#include <string.h>

#include "transport/wireup/internal.h"

enum { BOX_SOCKET = ARX_PORT_SOCKETS, HELLOS_AT_ONCE = 64 };
#define HELLO_GAP (10 * ARX_MS) /* the first gap between hellos; it doubles each time, up to a second */
#define QUIET (30 * ARX_MS)     /* with no new candidate or lane for this long, discovery has settled */
/* A change gets two scans: the kernel may update GID tables and port states a second after reporting it. */
#define SCAN_SOON (20 * ARX_MS)
#define SCAN_LATER (1200 * ARX_MS)

static void hello_soon(arx_wireup *w) {
  if (w->hello_at > w->last_hello_at + HELLO_GAP) w->hello_at = w->last_hello_at + HELLO_GAP;
  arx_tick_by(w->context, w->hello_at);
}

static void scan_soon(arx_wireup *w) {
  arx_context *c = w->context;
  if (!w->scan_at) w->scan_at = c->now + SCAN_SOON;
  w->rescan_at = c->now + SCAN_LATER;
  arx_tick_by(c, w->scan_at);
}

/* Asks for a scan of the ports. That takes milliseconds, so another thread does it. */
static void scan_if_due(arx_wireup *w) {
  uint64_t *when = w->scan_at ? &w->scan_at : &w->rescan_at;
  if (*when && w->context->now >= *when) {
    *when = 0;
    w->context->host.ask_for_scan();
  }
  if (*when) arx_tick_by(w->context, *when);
}

/* Counts the devices of that name or, with NULL, all. A device's ports are next to each other in the list. */
static size_t count_devices(const arx_ports *ports, const char *name) {
  size_t count = 0;
  for (const arx_port *port = ports->ports; port < ports->ports + ports->count; port++)
    count += port->rdma && (!name || !strcmp(port->device, name)) &&
             (port == ports->ports || strcmp(port->device, port[-1].device) != 0);
  return count;
}

/* The kernel sends no notification when an RDMA device comes back, so a missing one is polled for. */
static void look_for_missing_devices(arx_wireup *w) {
  size_t devices = count_devices(&w->ports, NULL);
  if (devices < w->most_devices)
    w->rescan_at = w->context->now + SCAN_LATER;
  else
    w->most_devices = devices;
}

static void check_lane(const arx_wireup *w, arx_lane *lane) {
  if (!lane->port.ifindex) return;
  const arx_port *port = arx_port_now(w, &lane->port);
  bool has_address = false;
  for (size_t i = 0; port && i < port->address_count; i++)
    has_address |= arx_address_equal(&port->addresses[i], &lane->address) &&
                   port->addresses[i].gid_index == lane->address.gid_index;
  if (lane->port.rdma && !count_devices(&w->ports, lane->port.device))
    arx_lane_fail(lane, ARX_LOSS_FAULT,
                  "the device has gone, as a Spark's ConnectX does while it has no cable");
  else if (!port || !port->up)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "the cable on %s is out, or the interface is down",
                  lane->port.netdev);
  else if (!has_address)
    arx_lane_fail(lane, ARX_LOSS_FAULT, "its address or GID on %s changed", lane->port.netdev);
  else if (port->mtu != lane->port.mtu)
    arx_lane_fail(lane, ARX_LOSS_INTENDED, "the MTU of %s changed", lane->port.netdev);
}

void arx_wireup_update(arx_wireup *w, const arx_ports *ports) {
  if (ports->partial && w->ports.count) { /* a port that a partial scan missed may still be there */
    w->rescan_at = w->context->now + SCAN_LATER;
    return;
  }
  if (w->ports.rdma && !ports->rdma) return; /* a stale scan, from before the change to RDMA */
  if (ports->rdma && !w->ports.rdma && w->ports.count) {
    if (!arx_ports_any_usable(ports)) return; /* the settings name none of the new devices */
    arx_emit(ARX_EVENT(RDMA_REPLACES_TCP, .ports = ports->count));
    ARX_EACH_LANE (w->links, lane) {
      if (lane->kind == ARX_LANE_TCP) arx_lane_fail(lane, ARX_LOSS_INTENDED, "RDMA takes its place");
    }
  }
  w->ports = *ports;
  look_for_missing_devices(w);
  if (arx_listening_update(w)) {
    w->hello_gap = HELLO_GAP;
    arx_match_ports_soon(w, 0);
  }
  arx_wireup_self_changed(w);
  ARX_EACH_LANE (w->links, lane) check_lane(w, lane);
  hello_soon(w);
}

arx_status arx_wireup_start(arx_wireup *w, arx_error *error) {
  arx_context *c = w->context;
  w->running = true;
  w->map.count = 1;
  w->map.nodes[0].id = c->self.node;
  w->map.liveness[0] = ARX_LIVE;
  w->hello_gap = HELLO_GAP;
  w->last_change_at = c->now;
  const arx_host *host = &c->host;
  /* If this socket cannot be made, a lost lane still leads to a new scan of the ports. */
  w->changes_fd = host->open_port_changes();
  if (w->changes_fd >= 0) host->watch(w->changes_fd, (arx_watch){ARX_ON_PORT_CHANGE, 0}, false);
  w->rescan_at = c->now + SCAN_LATER; /* for a change that came before the socket */
  w->box_fd = host->listen_on_box(c->self.node);
  if (w->box_fd >= 0 && host->watch(w->box_fd, (arx_watch){ARX_ON_ACCEPT, BOX_SOCKET}, false)) return ARX_OK;
  arx_fail(error, ARX_ERROR_SYSTEM, "cannot make a socket: %m");
  arx_wireup_stop(w);
  return error->status;
}

void arx_wireup_stop(arx_wireup *w) {
  arx_listening_stop(w);
  w->context->host.close(w->changes_fd);
  w->context->host.close(w->box_fd);
  w->running = false;
}

static void read_hellos(arx_wireup *w, const arx_port_sockets *sockets) {
  arx_context *c = w->context;
  for (int i = 0; i < HELLOS_AT_ONCE; i++) {
    char datagram[sizeof(arx_hello) + 1] = ""; /* one byte more, to detect a longer one */
    ssize_t bytes = c->host.receive(sockets->hello_fd, datagram, sizeof datagram);
    if (bytes < 0) return;
    arx_hello hello;
    memcpy(&hello, datagram, sizeof hello);
    if ((size_t)bytes < sizeof hello.from || hello.from.magic != ARX_MAGIC || hello.from.job != c->self.job ||
        !hello.from.node || hello.from.node == c->self.node)
      continue;
    arx_clean_name(hello.from.name, sizeof hello.from.name);
    w->heard_a_box |= hello.from.box != c->self.box;
    if (hello.from.version != ARX_WIRE_VERSION)
      arx_emit_once(c, ARX_EVENT(PEER_HAS_OTHER_VERSION, .peer_box = hello.from.name,
                                 .version = ARX_WIRE_VERSION, .peer_version = hello.from.version));
    else if (bytes == sizeof hello && arx_port_parse(&hello.port) &&
             arx_candidates_heard(w, sockets, &hello, false))
      hello_soon(w);
  }
}

/* Traffic leaves a pulled cable without waiting for the scan. */
static void read_port_changes(arx_wireup *w) {
  arx_ports ports = w->ports;
  if (!w->context->host.read_port_changes(w->changes_fd, &w->context->config.ports, &ports)) return;
  if (memcmp(ports.ports, w->ports.ports, sizeof ports.ports) != 0) arx_wireup_update(w, &ports);
  scan_soon(w);
}

void arx_wireup_ready(arx_wireup *w, arx_watch watch) {
  uint32_t index = watch.index;
  if (watch.source == ARX_ON_PORT_CHANGE) {
    read_port_changes(w);
  } else if (index == BOX_SOCKET) {
    arx_handshake_accept(w, w->box_fd);
  } else if (w->all_sockets[index].open && watch.source == ARX_ON_ACCEPT) {
    for (size_t i = 0; i < ARX_PORT_ADDRESSES; i++)
      if (w->all_sockets[index].listen_fds[i] >= 0)
        arx_handshake_accept(w, w->all_sockets[index].listen_fds[i]);
  } else if (w->all_sockets[index].open && w->all_sockets[index].hello_fd >= 0) {
    read_hellos(w, &w->all_sockets[index]);
  }
}

bool arx_wireup_tick(arx_wireup *w) {
  arx_context *c = w->context;
  if (c->now >= w->hello_at) {
    ARX_EACH_SOCKETS (w, sockets) {
      if (sockets->open && sockets->port.up && sockets->hello_fd >= 0)
        c->host.broadcast(sockets->hello_fd, &sockets->port, sockets->family, c->config.udp_port,
                          &(arx_hello){c->self, sockets->port, sockets->tcp_port, w->hints[0]});
    }
    w->last_hello_at = c->now;
    w->hello_gap = w->hello_gap < ARX_SECOND / 2 ? 2 * w->hello_gap : ARX_SECOND;
    w->hello_at = c->now + w->hello_gap;
  }
  arx_tick_by(c, w->hello_at);
  arx_map_pairs_tick(w);
  arx_candidates_tick(w);
  arx_fallbacks_retire(w);
  arx_gossip_tick(w);
  scan_if_due(w);
  arx_lan_tick(w);
  bool changed = w->routes_changed;
  w->routes_changed = false;
  return changed;
}

void arx_wireup_lane_closed(arx_wireup *w, const arx_lane *lane) {
  if (lane->was_up) {
    arx_report_loss(w, lane);
    arx_wireup_self_changed(w);
  }
  if (!w->running) return;
  if (lane->trial && lane->was_connected && !lane->was_up && lane->loss != ARX_LOSS_INTENDED)
    arx_report_failed_trial(w, lane);
  arx_candidates_lane_closed(w, lane);
  if (lane->was_up && lane->kind == ARX_LANE_RDMA) arx_match_ports_soon(w, lane->peer.node);
  if (lane->loss != ARX_LOSS_FAULT || !lane->port.ifindex) return;
  if (lane->was_up) scan_soon(w);
  if (!lane->dialled && !lane->was_connected) /* the dialling end sees only that the socket closed */
    arx_emit_once(w->context, ARX_EVENT(ACCEPTED_LANE_FAILED, .device = lane->port.device,
                                        .peer_box = lane->peer.name, .why = lane->why));
}

bool arx_wireup_settled(const arx_wireup *w) {
  arx_context *c = w->context;
  if (!w->running || c->now > w->last_change_at + c->config.lane_timeout) return true;
  if (w->first_dial_pending || w->self_changed || c->now < w->last_change_at + QUIET) return false;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state < ARX_UP && lane->peer.node && !lane->trial && lane->kind < ARX_LANE_KINDS) return false;
  }
  for (size_t e = 0; e < w->map.nodes[0].edge_count; e++)
    if (w->map.far_end[0][e] == ARX_NO_NODE) return false;
  return true;
}

/* Where broadcasts do not get through, a node has no lane until a sender gets its handle and dials. So a node
 * with no lane is isolated only if it has heard another box's hello, has lost a lane after `since`, or has no
 * usable port. An overfull map always counts as isolation. */
bool arx_wireup_is_isolated(const arx_wireup *w, uint64_t since) {
  return arx_map_overfull(w) || (!w->map.nodes[0].edge_count &&
                                 (w->heard_a_box || w->lost_at > since || !arx_ports_any_usable(&w->ports)));
}
