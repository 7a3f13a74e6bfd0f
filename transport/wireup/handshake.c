/* From a new socket to a lane that is up. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "transport/wireup/internal.h"

enum { MAX_UNIDENTIFIED = 32 /* accepted sockets that have not sent a JOIN */ };

static const arx_port within_box = {.device = "local", .netdev = "local"};
static const arx_port routed = {.device = "tcp", .netdev = "tcp"};

static void send_join(arx_lane *lane) {
  arx_join join = {.from = lane->context->self,
                   .to = lane->peer.node,
                   .port = lane->port,
                   .address = lane->address,
                   .to_address = lane->peer_address,
                   .lane_id = lane->id,
                   .kind = (uint16_t)lane->kind,
                   .trial = lane->trial,
                   .out_of_band = lane->out_of_band,
                   .bulk_by_socket = lane->bulk_by_socket,
                   .pid = (uint32_t)getpid(),
                   .lane_timeout = lane->context->config.lane_timeout};
  memcpy(join.to_device, lane->peer_port.device, sizeof join.to_device);
  join.verbs = arx_lane_verbs_end(lane);
  arx_lane_send_message(lane, ARX_MESSAGE_JOIN, &join, sizeof join);
}

static const arx_port *placeholder_port(arx_lane_kind kind) {
  return kind == ARX_LANE_SAME_BOX ? &within_box : &routed;
}

static void advise_on_lane_limit(arx_wireup *w) {
  w->out_of_lanes_until = w->context->now + w->context->config.timeout;
  arx_emit_once(w->context, ARX_EVENT(TOO_MANY_LANES, .limit = ARX_MAX_LANES));
}

arx_lane *arx_handshake_dial(arx_wireup *w, const arx_dial *dial) {
  int fd = w->context->host.dial(dial);
  if (fd < 0) return NULL;
  arx_lane *lane = arx_lane_new(w->links, fd);
  if (!lane) {
    advise_on_lane_limit(w);
    errno = EMFILE;
    return NULL;
  }
  lane->dialled = true;
  lane->trial = dial->trial;
  lane->out_of_band = dial->kind == ARX_LANE_RDMA && dial->binding == ARX_BIND_NONE;
  lane->connect_by = w->context->now + dial->connect_timeout;
  lane->kind = dial->kind;
  lane->peer = dial->peer;
  lane->port = *(dial->port ? dial->port : placeholder_port(dial->kind));
  lane->peer_port = *(dial->peer_port ? dial->peer_port : placeholder_port(dial->kind));
  lane->address = dial->address;
  lane->peer_address = dial->peer_address;
  lane->mtu = dial->mtu;
  if (arx_lane_open(lane)) send_join(lane);
  return lane;
}

/* Bounds the accepted sockets that have sent no JOIN: beyond MAX_UNIDENTIFIED, the oldest is closed. */
static void limit_unidentified(arx_wireup *w) {
  arx_lane *oldest = NULL;
  int count = 0;
  ARX_EACH_LANE (w->links, lane) {
    if (lane->state != ARX_JOINING || lane->dialled) continue;
    if (!count++) oldest = lane;
  }
  if (count <= MAX_UNIDENTIFIED) return;
  arx_lane_read(oldest);
  if (oldest->state == ARX_JOINING) arx_lane_fail(oldest, ARX_LOSS_INTENDED, "it stayed silent");
  arx_links_reap(w->links);
}

void arx_handshake_accept(arx_wireup *w, int listen_fd) {
  for (int taken = 0; taken <= 2 * ARX_MAX_LANES; taken++) /* more than a backlog holds */ {
    int fd = w->context->host.accept(listen_fd);
    if (fd < 0) {
      if (errno == EMFILE || errno == ENFILE)
        arx_emit_once(w->context, ARX_EVENT(CANNOT_ACCEPT, .error_number = errno));
      return;
    }
    if (!arx_lane_new(w->links, fd)) advise_on_lane_limit(w);
    limit_unidentified(w);
  }
}

/* Sets this end's port and address, with its GID, to those that the JOIN names. False if there are none
 * such. */
static bool find_own_end(const arx_wireup *w, arx_lane *lane, const arx_join *join) {
  const arx_ports *ports = &w->ports;
  lane->port = *placeholder_port(lane->kind);
  if (lane->kind == ARX_LANE_SAME_BOX || lane->kind == ARX_LANE_GOSSIP_ONLY) return true;
  bool is_at_lan = ports->lan.ifindex && arx_address_equal(&ports->lan.addresses[0], &join->to_address);
  if (lane->kind == ARX_LANE_LAN) {
    lane->port = ports->lan;
    lane->address = ports->lan.addresses[0];
    return is_at_lan;
  }
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    if (!arx_port_usable(port)) continue;
    if (lane->kind == ARX_LANE_RDMA && (!port->rdma || strcmp(port->device, join->to_device) != 0)) continue;
    for (size_t a = 0; a < port->address_count; a++) {
      if (!arx_address_equal(&port->addresses[a], &join->to_address)) continue;
      lane->port = *port;
      lane->address = port->addresses[a];
      return true;
    }
  }
  return lane->kind == ARX_LANE_TCP && is_at_lan;
}

/* Whether the two lanes are between the same nodes, and would use the same device at either end. */
static bool compete(const arx_lane *a, const arx_lane *b) {
  return a != b && a->state < ARX_FAILED && a->peer.node == b->peer.node && a->kind == b->kind &&
         a->kind != ARX_LANE_SAME_BOX && !arx_lane_is_fallback(a) && !arx_lane_is_fallback(b) &&
         (!strcmp(a->port.device, b->port.device) || !strcmp(a->peer_port.device, b->peer_port.device));
}

/* When both ends have dialled and both connections are up, the lane that the lower node id dialled wins. */
static bool loses_tie(const arx_wireup *w, const arx_lane *lane) {
  ARX_EACH_LANE (w->links, own) {
    if (compete(own, lane) && own->state == ARX_JOINING && own->dialled && !arx_lane_unanswered(own) &&
        w->context->self.node < lane->peer.node)
      return true;
  }
  return false;
}

/* Why an accepted socket is not to become a lane, or NULL. */
static const char *refusal(const arx_wireup *w, arx_lane *lane, const arx_join *join) {
  if (lane->kind == ARX_LANE_LAN && !arx_lan_admits(w, lane->peer.node)) return "it may not use the LAN";
  if (!find_own_end(w, lane, join)) return "it names no port that is up";
  /* Making a lane for a dial that has timed out would only make the next one time out too. */
  if (w->context->host.hung_up(lane->socket.fd)) return "the far end has stopped waiting";
  return loses_tie(w, lane) ? "this end has dialled too" : NULL;
}

static bool accept_join(const arx_wireup *w, arx_lane *lane, const arx_join *join) {
  lane->kind = (arx_lane_kind)join->kind;
  lane->peer_address = join->address;
  const char *why = refusal(w, lane, join);
  if (why) {
    arx_lane_fail(lane, ARX_LOSS_INTENDED, "%s", why);
    return false;
  }
  lane->mtu = lane->port.mtu;
  lane->trial = join->trial;
  lane->out_of_band = join->out_of_band;
  ARX_EACH_LANE (w->links, old) {
    if (compete(old, lane) && !(lane->trial && old->state == ARX_UP))
      arx_lane_fail(old, ARX_LOSS_INTENDED, "the far end has dialled another");
  }
  return arx_lane_open(lane);
}

bool arx_wireup_join(arx_wireup *w, arx_lane *lane, const void *data, size_t bytes) {
  arx_join join;
  if (bytes != sizeof join) return false;
  memcpy(&join, data, sizeof join);
  arx_clean_name(join.from.name, sizeof join.from.name);
  arx_clean_name(join.to_device, sizeof join.to_device);
  if (join.from.magic != ARX_MAGIC || join.from.version != ARX_WIRE_VERSION ||
      join.from.job != w->context->self.job || !join.from.node || join.to != w->context->self.node ||
      join.kind > ARX_LANE_GOSSIP_ONLY || !arx_port_parse(&join.port) ||
      (join.kind == ARX_LANE_RDMA && !arx_is_mtu(join.verbs.mtu)) ||
      (lane->dialled && (join.from.node != lane->peer.node || join.kind != lane->kind)))
    return false;
  lane->peer = join.from;
  lane->peer_pid = join.pid;
  lane->peer_port = join.port;
  lane->peer_lane_id = join.lane_id;
  lane->bulk_by_socket |= join.bulk_by_socket;
  if (join.lane_timeout >= ARX_TICK && join.lane_timeout / ARX_HEARTBEATS < lane->heartbeat_gap)
    lane->heartbeat_gap = join.lane_timeout / ARX_HEARTBEATS;
  if (!lane->dialled && !accept_join(w, lane, &join)) return true;
  if (!arx_lane_connect(lane, &join.verbs)) return true;
  if (!lane->dialled) send_join(lane);
  arx_lane_test(lane);
  return true;
}

void arx_wireup_lane_up(arx_wireup *w, arx_lane *lane) {
  w->last_change_at = w->context->now;
  w->bypassed_at[lane->id % ARX_MAX_LANES] = 0;
  if (w->closed_by == lane->peer.node) w->closed_by = 0;
  ARX_EACH_LANE (w->links, old) {
    if (lane->trial && compete(old, lane))
      arx_lane_fail(old, ARX_LOSS_INTENDED, "a better lane has replaced it");
  }
  arx_advise_on_lane(w, lane);
  arx_gossip_send_map(w, lane);
  arx_wireup_self_changed(w);
}

void arx_wireup_lane_stalled(arx_wireup *w, arx_lane *lane) {
  if (!lane->stalled && lane->state == ARX_UP) arx_gossip_send_map(w, lane);
  if (arx_lane_in_use(lane))
    arx_wireup_self_changed(w); /* each node logs the freeze when it gets the new record */
  else if (lane->stalled)
    arx_emit_once(w->context, ARX_EVENT(PEER_FROZEN, .peer_box = lane->peer.name));
}
