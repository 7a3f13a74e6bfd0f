/* What the wire-up layer's files share. */
#ifndef ARX_TRANSPORT_WIREUP_INTERNAL_H
#define ARX_TRANSPORT_WIREUP_INTERNAL_H

#include "transport/wireup/wireup.h"

/* The two sockets by which one port is found, in one address family. */
typedef struct arx_port_sockets {
  bool open;
  arx_port port;
  int family;
  int hello_fd, listen_fd;
  uint16_t tcp_port;
} arx_port_sockets;

/* Whether it was made from an address in a handle, for want of a lane that a broadcast had found. */
static inline bool arx_lane_is_stopgap(const arx_lane *lane) {
  return lane->kind == ARX_LANE_TCP && !(lane->port.ifindex && lane->peer_port.ifindex);
}

/* ---- advice.c ---- */

/* For a lane that has just come up: whatever about it costs speed or contradicts a setting. */
void arx_advise_on_lane(const arx_wireup *w, const arx_lane *lane);
void arx_report_loss(arx_wireup *w, const arx_lane *lane);

/* ---- gossip.c ---- */

/* Tells a new neighbour of every node within reach. */
void arx_gossip_greet(const arx_wireup *w, arx_lane *lane);
void arx_gossip_tick(arx_wireup *w);

/* ---- handshake.c ---- */

/* NULL, with errno set, if no lane could be begun. */
arx_lane *arx_handshake_dial(arx_wireup *w, const arx_dial *dial);
void arx_handshake_accept(arx_wireup *w, int listen_fd);

/* Checks a port from the wire, and makes its names safe to print. */
bool arx_port_parse(arx_port *port);

/* ---- candidates.c: pairs of ports that have heard each other, and which of them become lanes ---- */

enum { ARX_MAX_CANDIDATES = 1024 };

typedef struct arx_candidate {
  const arx_lane *lane;            /* that this end has dialled for it */
  const arx_port_sockets *sockets; /* NULL for a process on this box */
  arx_hello hello;
  int score;
  unsigned failures, failed_tests;
  uint64_t first_heard_at, heard_at, failed_at, retry_at;
  bool warned;
  bool claims; /* its two devices, against worse candidates */
} arx_candidate;

typedef struct arx_candidates {
  size_t count;
  bool pending; /* a first attempt is yet to be made, by either end */
  arx_candidate all[ARX_MAX_CANDIDATES];
} arx_candidates;

/* Returns whether the pair is new, or back after a silence. */
bool arx_candidates_heard(arx_wireup *w, arx_candidates *candidates, const arx_port_sockets *sockets,
                          const arx_hello *hello);
void arx_candidates_forget_sockets(arx_candidates *candidates, const arx_port_sockets *sockets);
void arx_candidates_lane_closed(arx_wireup *w, arx_candidates *candidates, const arx_lane *lane);

/* Gives each device at most one lane to each neighbour. The node with the lower id dials. */
void arx_candidates_tick(arx_wireup *w, arx_candidates *candidates);

#endif
