#include "cluster/cluster.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#define PROBE_TIMEOUT (2500 * ARX_MS) /* time for a lost SYN or ARP request to be sent again */
/* OWN_ADDRESS, a borrowed errno, is a probe's result if the far address is also one of this box's. */
enum { OWN_ADDRESS = EADDRINUSE, LONGEST_KEEPALIVE_GAP_S = 5 };

static void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

static int new_socket(const arx_endpoint *endpoint) {
  const int fd = socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd >= 0) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); /* accepted sockets inherit it */
  return fd;
}

void cluster_close(int *fd) {
  const int number = errno;
  if (*fd >= 0) close(*fd);
  *fd = -1;
  errno = number;
}

int cluster_listen(arx_endpoint *at) {
  socklen_t bytes = sizeof *at;
  int fd = new_socket(at);
  if (fd < 0) return fd;
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd, &at->any, bytes) || listen(fd, SOMAXCONN) || getsockname(fd, &at->any, &bytes))
    cluster_close(&fd);
  return fd;
}

int cluster_dial(const arx_endpoint *to) {
  int fd = new_socket(to);
  if (fd >= 0 && connect(fd, &to->any, sizeof *to) && errno != EINPROGRESS) cluster_close(&fd);
  return fd;
}

static cluster_outcome outcome_of(ssize_t moved, size_t bytes) {
  if (moved == (ssize_t)bytes) return CLUSTER_DONE;
  if (moved >= 0) errno = ECONNRESET;
  return errno == EAGAIN ? CLUSTER_PENDING : CLUSTER_BROKEN;
}

cluster_outcome cluster_write(int fd, const void *message, size_t bytes) {
  return outcome_of(send(fd, message, bytes, MSG_NOSIGNAL), bytes);
}

cluster_outcome cluster_read(int fd, void *message, size_t bytes) {
  return outcome_of(recv(fd, message, bytes, 0), bytes);
}

void cluster_limit_silence(int fd, int seconds) {
  const int gap = seconds < 2 * LONGEST_KEEPALIVE_GAP_S ? 1 : LONGEST_KEEPALIVE_GAP_S;
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, gap);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, gap);
  set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
}

void cluster_probe_reset(cluster_probe *probe) {
  if (probe->began) cluster_close(&probe->socket);
  *probe = (cluster_probe){0};
}

/* Whether the connection leads back to this box, as with docker0, which has the same address on every box. */
static bool leads_back(int fd, const arx_endpoint *far) {
  arx_endpoint near;
  arx_address a, b;
  return !getsockname(fd, &near.any, &(socklen_t){sizeof near}) && arx_address_from(&near.any, NULL, &a) &&
         arx_address_from(&far->any, NULL, &b) && arx_address_equal(&a, &b);
}

void cluster_probe_advance(cluster_probe *probe, const arx_endpoint *far, const void *greeting,
                           size_t bytes) {
  const uint64_t now = arx_now();
  int error = 0;
  if (probe->reach.tried) return;
  if (!probe->began) *probe = (cluster_probe){now, cluster_dial(far)};
  if (probe->socket >= 0 && !greeting && leads_back(probe->socket, far))
    error = OWN_ADDRESS;
  else if (probe->socket < 0 || cluster_write(probe->socket, greeting, bytes) != CLUSTER_DONE)
    error = errno; /* even a write of no bytes says whether the connection is up */
  if (error == EAGAIN && now < probe->began + PROBE_TIMEOUT) return;
  cluster_close(&probe->socket);
  probe->reach = (cluster_reach){true, (uint16_t)(error == EAGAIN ? ETIMEDOUT : error)};
}

const char *cluster_why_unreached(cluster_reach reach) {
  return reach.error == OWN_ADDRESS ? "both boxes have that address" : strerror(reach.error);
}
