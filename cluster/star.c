#include "cluster/cluster.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define MAGIC UINT64_C(0x726174732d787261) /* "arx-star" */

/* When listener->callers is full, a new connection replaces the oldest, so connections that never send a
 * greeting cannot lock members out. */
int cluster_accept(cluster_listener *listener, cluster_greeting *greeting) {
  for (int i = 0, fd; i < CLUSTER_MAX_CALLERS / 2; i++) {
    if ((fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0) break;
    int *slot = &listener->callers[listener->accepted % CLUSTER_MAX_CALLERS];
    if (listener->accepted++ >= CLUSTER_MAX_CALLERS) cluster_close(slot);
    *slot = fd;
  }
  for (size_t i = 0; i < listener->accepted && i < CLUSTER_MAX_CALLERS; i++) {
    const int fd = listener->callers[i];
    const cluster_outcome outcome = fd < 0 ? CLUSTER_PENDING : cluster_read(fd, greeting, sizeof *greeting);
    if (outcome == CLUSTER_PENDING) continue;
    listener->callers[i] = -1;
    if (outcome == CLUSTER_DONE && greeting->magic == MAGIC) return fd;
    close(fd);
  }
  return -1;
}

cluster_star cluster_star_new(int size, int self, int head, uint64_t key) {
  cluster_star star = {size, self, head, key};
  for (int member = 0; member < CLUSTER_MAX_MEMBERS; member++) star.sockets[member] = -1;
  return star;
}

void cluster_star_close(cluster_star *star) {
  for (int member = 0; member < star->size; member++) cluster_close(&star->sockets[member]);
  star->joined = false;
}

cluster_greeting cluster_star_greeting(const cluster_star *star, int to, bool joins) {
  return (cluster_greeting){cluster_this_sender(), MAGIC, star->key, (uint16_t)star->self, (uint16_t)to,
                            (uint16_t)star->size,  joins};
}

int cluster_star_missing(const cluster_star *star) {
  for (int member = 0; member < star->size; member++)
    if (member != star->self && star->sockets[member] < 0) return member;
  return CLUSTER_NOBODY;
}

cluster_outcome cluster_star_join(cluster_star *star, const arx_endpoint *head, void *welcome, size_t bytes) {
  const cluster_greeting greeting = cluster_star_greeting(star, star->head, true);
  int *fd = &star->sockets[star->head];
  if (*fd < 0 && (*fd = cluster_dial(head)) < 0) return CLUSTER_BROKEN;
  cluster_outcome outcome = star->joined ? CLUSTER_DONE : cluster_write(*fd, &greeting, sizeof greeting);
  if ((star->joined = outcome == CLUSTER_DONE)) outcome = cluster_read(*fd, welcome, bytes);
  if (outcome == CLUSTER_BROKEN) cluster_star_close(star);
  return outcome;
}

void cluster_star_send(const cluster_star *star, const void *message, size_t bytes) {
  for (int member = 0; member < star->size; member++) /* a broken connection shows at its next read */
    if (star->sockets[member] >= 0) cluster_write(star->sockets[member], message, bytes);
}

static bool transfer(int fd, short direction, char *data, size_t bytes, uint64_t deadline) {
  while (bytes) {
    const ssize_t moved =
        direction == POLLIN ? recv(fd, data, bytes, 0) : send(fd, data, bytes, MSG_NOSIGNAL);
    const uint64_t now = arx_now();
    if (moved > 0) {
      data += moved, bytes -= (size_t)moved;
    } else if (moved < 0 && errno == EAGAIN && now < deadline) {
      const struct timespec left = arx_timespec(deadline - now);
      ppoll(&(struct pollfd){fd, direction}, 1, &left, NULL);
    } else {
      errno = !moved ? ECONNRESET : errno == EAGAIN ? ETIMEDOUT : errno;
      return false;
    }
  }
  return true;
}

int cluster_star_gather(const cluster_star *star, void *all, size_t bytes, uint64_t deadline) {
  const bool is_head = star->self == star->head;
  for (int peer = 0; peer < star->size; peer++)
    if (star->sockets[peer] >= 0 &&
        !transfer(star->sockets[peer], is_head ? POLLIN : POLLOUT,
                  (char *)all + bytes * (is_head ? peer : star->self), bytes, deadline))
      return peer;
  for (int peer = 0; peer < star->size; peer++)
    if (star->sockets[peer] >= 0 &&
        !transfer(star->sockets[peer], is_head ? POLLOUT : POLLIN, all, bytes * star->size, deadline))
      return peer;
  return CLUSTER_NOBODY;
}
