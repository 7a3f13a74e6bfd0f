/* A TCP connection from each member of a group to its head. It needs no fabric, so it can outlive one.
 *
 * Each member dials the head and sends a greeting. Once all have, the head sends them one welcome. */
#ifndef ARX_CLUSTER_STAR_H
#define ARX_CLUSTER_STAR_H

#include "cluster/members.h"
#include "cluster/tcp.h"

enum { CLUSTER_MAX_MEMBERS = 16, CLUSTER_MAX_CALLERS = 256, CLUSTER_NOBODY = -1 };

/* The first bytes on a connection. It crosses the wire. */
typedef struct cluster_greeting {
  cluster_sender sender;
  uint64_t magic, key;
  uint16_t from, to, size; /* positions in the group, and its size */
  uint16_t joins;          /* otherwise it only probes the address that it has dialled */
} cluster_greeting;

typedef struct cluster_listener {
  arx_endpoint at;
  int fd;
  int callers[CLUSTER_MAX_CALLERS], caller_count; /* accepted, and yet to send a greeting; oldest first */
} cluster_listener;

/* Returns a connection whose greeting has come, or -1. The caller owns it. */
int cluster_accept(cluster_listener *listener, cluster_greeting *greeting);

typedef struct cluster_star {
  int size, self, head;
  uint64_t key;                     /* equal on all members of the group */
  bool joined;                      /* this member has greeted the head, which may welcome it at any time */
  int sockets[CLUSTER_MAX_MEMBERS]; /* on the head, to each other member; on those, to the head; or -1 */
} cluster_star;

cluster_star cluster_star_new(int size, int self, int head, uint64_t key);
void cluster_star_close(cluster_star *star);
cluster_greeting cluster_star_greeting(const cluster_star *star, int to, bool joins);

/* On the head: the first member that has no connection, or CLUSTER_NOBODY. */
int cluster_star_missing(const cluster_star *star);

/* On the others: takes the next step without blocking, and is done once the welcome has come. After
 * CLUSTER_BROKEN, the next call dials again. */
cluster_outcome cluster_star_join(cluster_star *star, const arx_endpoint *head, void *welcome, size_t bytes);

/* A short message from the head to all others, or from another member to the head. */
void cluster_star_send(const cluster_star *star, const void *message, size_t bytes);

/* An all-gather of `bytes` from each member, whose own part is in place. It blocks until `deadline` at most.
 * Returns the member that was lost, with errno; or CLUSTER_NOBODY. */
int cluster_star_gather(const cluster_star *star, void *all, size_t bytes, uint64_t deadline);

#endif
