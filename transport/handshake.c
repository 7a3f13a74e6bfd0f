#include "transport/handshake.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "transport/advice.h"
#include "transport/discovery.h"
#include "transport/gossip.h"
#include "transport/link_verbs.h"
#include "transport/relay.h"

enum {
  STRANGERS = 32, /* accepted sockets that have not said who they are */
  /* An RDMA lane's socket must work even where a switch drops the jumbo frames that both ends allow. */
  SAFE_SEGMENT = 1200,
};

static const arx_port within_box = {.device = "local", .netdev = "local"};
static const arx_port routed = {.device = "tcp", .netdev = "tcp"};

static bool is_mtu(uint32_t bytes) { return bytes >= 256 && bytes <= 4096 && !(bytes & (bytes - 1)); }

bool arx_port_parse(arx_port *port) {
  arx_clean_name(port->device, sizeof port->device);
  arx_clean_name(port->netdev, sizeof port->netdev);
  return port->address_count <= ARX_PORT_ADDRESSES && (!port->rdma || is_mtu(port->mtu));
}

/* An abstract name, which is private to the network namespace. */
static socklen_t name_on_box(uint64_t node, struct sockaddr_un *name) {
  *name = (struct sockaddr_un){.sun_family = AF_UNIX};
  int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "arx-%016" PRIx64, node);
  return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_stream(int family) { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static int keep_if(bool ok, int fd) {
  int number = errno;
  if (!ok && fd >= 0) close(fd);
  errno = number;
  return ok ? fd : -1;
}

int arx_handshake_listen_on_box(const arx_fabric *f) {
  struct sockaddr_un name;
  socklen_t length = name_on_box(f->self.node, &name);
  int fd = new_stream(AF_UNIX);
  return keep_if(fd >= 0 && !bind(fd, (struct sockaddr *)&name, length) && !listen(fd, ARX_MAX_LANES), fd);
}

static void set_tcp_option(int fd, int option, int value) {
  setsockopt(fd, IPPROTO_TCP, option, &value, sizeof value);
}

static int connect_to(const arx_dial *dial) {
  if (dial->kind == ARX_LANE_SAME_BOX) {
    struct sockaddr_un name;
    socklen_t length = name_on_box(dial->peer.node, &name);
    int fd = new_stream(AF_UNIX);
    return keep_if(fd >= 0 && !connect(fd, (struct sockaddr *)&name, length), fd);
  }
  arx_endpoint end;
  int fd = new_stream(arx_address_family(&dial->peer_address));
  if (fd < 0) return -1;
  set_tcp_option(fd, TCP_NODELAY, 1);
  if (dial->kind == ARX_LANE_RDMA) set_tcp_option(fd, TCP_MAXSEG, SAFE_SEGMENT);
  unsigned ifindex = dial->port ? dial->port->ifindex : 0;
  if (dial->port &&
      (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, dial->port->netdev, sizeof dial->port->netdev) ||
       bind(fd, &end.any, arx_address_to(&dial->address, 0, ifindex, &end))))
    return keep_if(false, fd);
  socklen_t length = arx_address_to(&dial->peer_address, dial->tcp_port, ifindex, &end);
  return keep_if(!connect(fd, &end.any, length) || errno == EINPROGRESS, fd);
}

static bool open_link(arx_lane *lane) {
  arx_error error;
  if (lane->kind != ARX_LANE_RDMA) lane->link = &arx_stream_link;
  if ((lane->kind == ARX_LANE_RDMA && arx_verbs_open_lane(lane, &error)) || arx_relay_open(lane, &error)) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.380s", error.text);
    return false;
  }
  return lane->state == ARX_JOINING;
}

static void send_join(arx_lane *lane) {
  arx_join join = {.from = lane->fabric->self,
                   .to = lane->peer.node,
                   .port = lane->port,
                   .address = lane->address,
                   .to_address = lane->peer_address,
                   .label = lane->label,
                   .kind = (uint16_t)lane->kind,
                   .lane_timeout = lane->fabric->config.lane_timeout};
  memcpy(join.to_device, lane->peer_port.device, sizeof join.to_device);
  if (lane->pairs) join.verbs = arx_verbs_describe(lane);
  arx_lane_say(lane, ARX_MESSAGE_JOIN, &join, sizeof join);
}

static const arx_port *stand_in(arx_lane_kind kind) {
  return kind == ARX_LANE_SAME_BOX ? &within_box : &routed;
}

static void advise_on_lane_limit(arx_fabric *f) {
  arx_advise_once(f, "refused a lane: a process has at most %d; run fewer processes on a box", ARX_MAX_LANES);
}

bool arx_handshake_dial(arx_fabric *f, const arx_dial *dial) {
  int fd = connect_to(dial);
  if (fd < 0) return false;
  arx_lane *lane = arx_lane_new(f, fd);
  if (!lane) {
    advise_on_lane_limit(f);
    errno = EMFILE;
    return false;
  }
  lane->dialled = true;
  lane->kind = dial->kind;
  lane->peer = dial->peer;
  lane->port = *(dial->port ? dial->port : stand_in(dial->kind));
  lane->peer_port = *(dial->peer_port ? dial->peer_port : stand_in(dial->kind));
  lane->address = dial->address;
  lane->peer_address = dial->peer_address;
  lane->mtu = dial->mtu;
  lane->candidate = dial->candidate;
  if (open_link(lane)) send_join(lane);
  return true;
}

/* Connections that stay silent cost a bounded number of lanes: the oldest makes way for a new one. */
static void limit_strangers(arx_fabric *f) {
  arx_lane *oldest = NULL;
  int count = 0;
  ARX_EACH_LANE (f, lane) {
    if (lane->state != ARX_JOINING || lane->dialled) continue;
    if (!count++) oldest = lane;
  }
  if (count <= STRANGERS) return;
  arx_lane_read(oldest);
  if (oldest->state == ARX_JOINING) arx_lane_fail(oldest, ARX_LOSS_MEANT, "it stayed silent");
  arx_lanes_reap(f);
}

void arx_handshake_accept(arx_fabric *f, int listener) {
  for (int taken = 0; taken <= 2 * ARX_MAX_LANES; taken++) /* more than a backlog holds */ {
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
      if (errno == EMFILE || errno == ENFILE)
        arx_advise_once(f, "cannot accept a lane: %m; raise `ulimit -n`");
      return;
    }
    set_tcp_option(fd, TCP_NODELAY, 1);
    if (!arx_lane_new(f, fd)) advise_on_lane_limit(f);
    limit_strangers(f);
  }
}

/* The port that the dialling end named, and the GID of the address that it named. */
static bool find_own_end(arx_lane *lane, const arx_join *join) {
  const arx_ports *ports = &lane->fabric->ports;
  lane->port = *stand_in(lane->kind);
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    if (!arx_port_usable(port) || lane->kind == ARX_LANE_SAME_BOX) continue;
    if (lane->kind == ARX_LANE_RDMA && (!port->rdma || strcmp(port->device, join->to_device) != 0)) continue;
    for (size_t a = 0; a < port->address_count; a++) {
      if (!arx_address_equal(&port->addresses[a], &join->to_address)) continue;
      lane->port = *port;
      lane->address = port->addresses[a];
      return true;
    }
  }
  return lane->kind == ARX_LANE_SAME_BOX;
}

static bool answer(arx_lane *lane, const arx_join *join) {
  lane->kind = (arx_lane_kind)join->kind;
  lane->peer_address = join->address;
  if (!find_own_end(lane, join)) {
    arx_lane_fail(lane, ARX_LOSS_MEANT, "it names no port that is up");
    return false;
  }
  /* Making a lane for a dial that has timed out would only make the next one time out too. */
  if (arx_socket_hung_up(&lane->socket)) {
    arx_lane_fail(lane, ARX_LOSS_MEANT, "the far end has stopped waiting");
    return false;
  }
  lane->mtu = lane->port.mtu;
  ARX_EACH_LANE (lane->fabric, old) {
    if (old != lane && lane->kind == ARX_LANE_RDMA && old->kind == ARX_LANE_RDMA &&
        old->peer.node == lane->peer.node && !strcmp(old->port.device, lane->port.device))
      arx_lane_fail(old, ARX_LOSS_MEANT, "the far end has given it up");
  }
  return open_link(lane);
}

bool arx_handshake_join(arx_lane *lane, const void *data, size_t bytes) {
  arx_fabric *f = lane->fabric;
  arx_join join;
  if (bytes != sizeof join) return false;
  memcpy(&join, data, sizeof join);
  arx_clean_name(join.from.name, sizeof join.from.name);
  arx_clean_name(join.to_device, sizeof join.to_device);
  if (join.from.magic != ARX_MAGIC || join.from.version != ARX_WIRE_VERSION || join.from.job != f->self.job ||
      !join.from.node || join.to != f->self.node || join.kind >= ARX_LANE_KINDS ||
      !arx_port_parse(&join.port) || (join.kind == ARX_LANE_RDMA && !is_mtu(join.verbs.mtu)) ||
      (lane->dialled && (join.from.node != lane->peer.node || join.kind != lane->kind)))
    return false;
  lane->peer = join.from;
  lane->peer_port = join.port;
  lane->peer_label = join.label;
  if (join.lane_timeout >= ARX_TICK && join.lane_timeout / ARX_BEATS < lane->beat_gap)
    lane->beat_gap = join.lane_timeout / ARX_BEATS;
  if (!lane->dialled && !answer(lane, &join)) return true;

  arx_error error;
  if (join.verbs.mtu < lane->mtu) lane->mtu = join.verbs.mtu;
  if (lane->pairs && arx_verbs_connect(lane, &join.verbs, &error)) {
    arx_lane_fail(lane, ARX_LOSS_FAULT, "%.380s", error.text);
    return true;
  }
  lane->state = ARX_TESTING;
  lane->was_tested = true;
  arx_keep_warm(f);
  if (!lane->dialled) send_join(lane);
  if (lane->state != ARX_TESTING) return true;
  if (!lane->pairs)
    arx_handshake_done(lane);
  else if (lane->dialled)
    arx_verbs_send_test(lane);
  return true;
}

void arx_handshake_done(arx_lane *lane) {
  lane->state = ARX_UP;
  lane->was_up = true;
  lane->fabric->lane_news_at = lane->fabric->now;
  arx_advise_on_lane(lane);
  arx_gossip_greet(lane);
  arx_gossip_self_changed(lane->fabric);
}
