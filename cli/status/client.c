#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/status/status.h"
#include "topology/pairing.h"
#include "transport/common/linux.h"

enum { MAX_SOCKETS = 256, NODE_DIGITS = 16 };

/* The transport's own socket calls. */
static const arx_host *const host = &arx_linux_host;

/* The search for a process to ask. A "hello" is the broadcast by which a process announces itself. The first
 * `listeners` sockets receive hellos, and the rest are connections. */
typedef struct search {
  status_client *client;
  arx_ports ports;
  size_t listeners, count;
  struct pollfd polls[MAX_SOCKETS];
  struct {
    const arx_port *port; /* NULL for a connection to a process on this box */
    int family;
    uint64_t node; /* the process that was dialled */
  } sockets[MAX_SOCKETS];
} search;

/* Asks the process `node` for its status, through the process `via` at the far end of `fd`. A `node` of 0
 * asks `via` itself. */
static void ask(int fd, uint64_t job, uint64_t via, uint64_t node) {
  arx_envelope envelope = {sizeof(arx_datagram_header), ARX_MESSAGE_DATAGRAM};
  arx_datagram_header request = {ARX_MAGIC, ARX_WIRE_VERSION, job, node, via};
  host->send(fd, (struct iovec[]){{&envelope, sizeof envelope}, {&request, sizeof request}}, 2);
}

static bool poll_until(struct pollfd *polls, size_t count, uint64_t deadline) {
  uint64_t now = arx_now();
  struct timespec span = arx_timespec(deadline > now ? deadline - now : 0);
  return ppoll(polls, count, &span, NULL) > 0;
}

static void add(search *s, int fd, short events, const arx_port *port, int family, uint64_t node) {
  if (fd < 0 || s->count == MAX_SOCKETS) {
    host->close(fd);
    return;
  }
  s->polls[s->count] = (struct pollfd){fd, events};
  s->sockets[s->count].port = port;
  s->sockets[s->count].family = family;
  s->sockets[s->count++].node = node;
}

/* Dials this box's processes at their Unix sockets, which is quicker than waiting up to a second for their
 * hellos. In /proc/net/unix, the flags 00010000 mark a listening socket. */
static void dial_local_processes(search *s) {
  FILE *list = fopen("/proc/net/unix", "re");
  char line[512], digits[NODE_DIGITS + 2];
  while (list && fgets(line, sizeof line, list)) {
    if (sscanf(line, "%*s %*s %*s 00010000 %*s %*s %*s @arx-%17[0-9a-f]", digits) != 1 ||
        strlen(digits) != NODE_DIGITS)
      continue;
    arx_dial dial = {.peer.node = strtoull(digits, NULL, 16), .kind = ARX_LANE_SAME_BOX};
    int fd = host->dial(&dial);
    if (fd < 0 && errno == EAGAIN) s->client->clues.silent_pid = -1; /* its backlog is full */
    add(s, fd, POLLOUT, NULL, AF_UNIX, dial.peer.node);
  }
  if (list) fclose(list);
}

/* Dials the sender of a hello, unless it has been dialled on this port or on this box. A job's process tries
 * each arx_binding (transport/common/host.h) in turn, but this client tries them all at once. */
static void dial_neighbour(search *s, const arx_port *port, int family, const arx_hello *hello) {
  for (size_t i = s->listeners; i < s->count; i++)
    if (s->sockets[i].node == hello->from.node &&
        (!s->sockets[i].port || (s->sockets[i].port == port && s->sockets[i].family == family)))
      return;
  arx_pairing pair = arx_pair_ports(port, &hello->port, family, 0);
  if (pair.score < 0) return;
  memcpy(s->client->clues.unanswered, hello->from.name, ARX_BOX_BYTES);
  for (int way = ARX_BIND_INTERFACE; way >= ARX_BIND_NONE; way--) {
    arx_dial dial = {
        .kind = ARX_LANE_GOSSIP_ONLY, .port = port, .address = pair.local, .binding = (arx_binding)way};
    dial.to = way == ARX_BIND_NONE ? hello->hint : (arx_hint){.tcp_port = hello->tcp_port};
    if (way != ARX_BIND_NONE) memcpy(dial.to.address, pair.remote.bytes, sizeof dial.to.address);
    if (dial.to.tcp_port) add(s, host->dial(&dial), POLLOUT, port, family, hello->from.node);
  }
}

static void read_hello(search *s, size_t listener) {
  status_clues *clues = &s->client->clues;
  arx_hello hello = {0};
  ssize_t bytes = host->receive(s->polls[listener].fd, &hello, sizeof hello);
  if (bytes < (ssize_t)sizeof hello.from || hello.from.magic != ARX_MAGIC) return;
  if (hello.from.job != s->client->config->job)
    memcpy(clues->other_job, hello.from.name, ARX_BOX_BYTES);
  else if (hello.from.version != ARX_WIRE_VERSION)
    memcpy(clues->other_version, hello.from.name, ARX_BOX_BYTES);
  else if (bytes == sizeof hello && arx_port_parse(&hello.port))
    dial_neighbour(s, s->sockets[listener].port, s->sockets[listener].family, &hello);
}

/* Sends the first request once the socket has connected. Returns whether a reply has come. */
static bool advance_connection(search *s, size_t index) {
  struct pollfd *poll = &s->polls[index];
  char first;
  if (poll->events == POLLOUT) {
    ask(poll->fd, s->client->config->job, s->sockets[index].node, 0);
    poll->events = POLLIN;
    return false;
  }
  if (recv(poll->fd, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1) return true;
  s->client->clues.refusals += !s->sockets[index].port;
  host->close(poll->fd);
  poll->fd = -1;
  return false;
}

static void record_silent_process(status_clues *clues, int fd) {
  struct ucred peer = {0};
  getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
  clues->silent_pid = peer.pid > 0 ? peer.pid : -1; /* 0: it is in another container */
}

bool status_connect(status_client *client, uint64_t deadline) {
  search s = {client};
  client->clues = (status_clues){0};
  client->received = 0;
  arx_ports_list_interfaces(&s.ports);
  for (const arx_port *port = s.ports.ports; port < s.ports.ports + s.ports.count; port++)
    for (int v6 = 0; v6 < 2; v6++) {
      int family = v6 ? AF_INET6 : AF_INET;
      if (arx_port_address(port, family))
        add(&s, host->open_hellos(port, family, client->config->udp_port), POLLIN, port, family, 0);
    }
  s.listeners = s.count;
  dial_local_processes(&s);
  while (client->fd < 0 && arx_now() < deadline) {
    if (!poll_until(s.polls, s.count, deadline)) continue;
    for (size_t i = s.count; i-- > 0 && client->fd < 0;) {
      if (!s.polls[i].revents) continue;
      if (i < s.listeners)
        read_hello(&s, i);
      else if (advance_connection(&s, i))
        client->fd = s.polls[i].fd, client->node = s.sockets[i].node;
    }
  }
  for (size_t i = 0; i < s.count; i++) {
    if (s.polls[i].fd < 0 || s.polls[i].fd == client->fd) continue;
    if (!s.sockets[i].port) record_silent_process(&client->clues, s.polls[i].fd);
    host->close(s.polls[i].fd);
  }
  return client->fd >= 0;
}

void status_disconnect(status_client *client) {
  host->close(client->fd);
  client->fd = -1;
}

void status_ask(const status_client *client, uint64_t node) {
  ask(client->fd, client->config->job, client->node, node);
}

const char *status_receive(status_client *client, uint64_t deadline, size_t *bytes) {
  for (;;) {
    arx_envelope envelope = {0};
    if (client->received >= sizeof envelope) {
      memcpy(&envelope, client->buffer, sizeof envelope);
      if (envelope.type != ARX_MESSAGE_DATAGRAM || envelope.bytes > ARX_STATUS_REPLY_BYTES) break;
    }
    size_t missing = sizeof envelope + envelope.bytes - client->received;
    if (!missing) {
      client->received = 0;
      *bytes = envelope.bytes;
      return client->buffer + sizeof envelope;
    }
    if (!poll_until(&(struct pollfd){client->fd, POLLIN}, 1, deadline)) return NULL;
    ssize_t got = host->receive(client->fd, client->buffer + client->received, missing);
    if (got <= 0) break;
    client->received += (size_t)got;
  }
  status_disconnect(client);
  return NULL;
}
