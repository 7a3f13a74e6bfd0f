/* Plain TCP between boxes, and the test of whether one box reaches another by it. Nothing here blocks. */
#ifndef ARX_CLUSTER_TCP_H
#define ARX_CLUSTER_TCP_H

#include "topology/address.h"

typedef enum cluster_outcome { CLUSTER_PENDING, CLUSTER_DONE, CLUSTER_BROKEN } cluster_outcome;

/* These return a socket, or -1 with errno. A port of 0 in `at` is replaced by the one that the kernel picks.
 */
int cluster_listen(arx_endpoint *at);
int cluster_dial(const arx_endpoint *to);

/* Closes the socket unless it is -1, sets it to -1, and keeps errno. */
void cluster_close(int *fd);

/* For a message that fits one TCP segment, and so comes whole or not at all. After CLUSTER_BROKEN, errno says
 * why, and is ECONNRESET if the far end has closed. */
cluster_outcome cluster_write(int fd, const void *message, size_t bytes);
cluster_outcome cluster_read(int fd, void *message, size_t bytes);

/* Breaks the connection once the far box has been silent so long. Its kernel answers for a frozen process. */
void cluster_limit_silence(int fd, int seconds);

/* How a probe went. It crosses the wire. */
typedef struct cluster_reach {
  uint16_t tried, error;
} cluster_reach;

/* One attempt to connect. It begins all zero. */
typedef struct cluster_probe {
  uint64_t deadline;
  int socket;
  cluster_reach reach;
} cluster_probe;

/* Call it until `reach.tried` is set. Once connected it sends `greeting`, by which the far end can tell who
 * has reached it. With no greeting the far end need not accept, and an address that is also this box's fails.
 */
void cluster_probe_advance(cluster_probe *probe, const arx_endpoint *far, const void *greeting, size_t bytes);
void cluster_probe_reset(cluster_probe *probe);

static inline bool cluster_is_reached(cluster_reach reach) { return reach.tried && !reach.error; }
const char *cluster_why_unreached(cluster_reach reach);

#endif
