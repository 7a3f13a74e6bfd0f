/* What the wire-up layer's files share. Each file calls only those that are listed before it here. */
#ifndef ARX_TRANSPORT_WIREUP_INTERNAL_H
#define ARX_TRANSPORT_WIREUP_INTERNAL_H

#include "transport/wireup/wireup.h"

/* The first time limit for a TCP connect. Only the two operating systems take part in a connect, so it is
 * quick even on a busy box. */
#define ARX_CONNECT_TIMEOUT (250 * ARX_MS)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ARX_EACH_SOCKETS(w, each) \
  for (arx_port_sockets *each = (w)->all_sockets; (each) < (w)->all_sockets + ARX_PORT_SOCKETS; (each)++)
#define ARX_EACH_CANDIDATE(w, each) \
  for (arx_candidate *each = (w)->candidates; (each) < (w)->candidates + (w)->candidate_count; (each)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether this node has a LAN, and may fail over to it. */
static inline bool arx_lan_is_allowed(const arx_wireup *w) {
  return w->context->config.lan_failover && w->ports.rdma && w->ports.lan.ifindex;
}

/* ---- gossip.c ---- */

/* Sends a new neighbour, or one that was frozen, the record of every node within reach. */
void arx_gossip_send_map(const arx_wireup *w, arx_lane *lane);
void arx_gossip_tick(arx_wireup *w);
bool arx_gossip_is_leaving(const arx_wireup *w, uint64_t node);

/* Schedules map_pairs.c to match that node's ports with this node's. A `node` of 0 means every node. */
void arx_match_ports_soon(arx_wireup *w, uint64_t node);

/* Whether some live node has heard of more nodes than a map holds. */
bool arx_map_overfull(const arx_wireup *w);

/* ---- lan.c ---- */

/* Whether this node accepts a LAN lane from `node`. */
bool arx_lan_admits(const arx_wireup *w, uint64_t node);

/* Whether it is time to dial a LAN lane, given that this node has something to send to `node`. */
bool arx_lan_is_wanted(arx_wireup *w, uint64_t node);

void arx_lan_tick(arx_wireup *w);

/* If the node was within reach and no longer is, appends why the LAN has not taken over. */
void arx_lan_explain(const arx_wireup *w, uint64_t node, char *text, size_t capacity);

/* ---- advice.c ---- */

/* Logs a lane that has come up, and warns if it is slower than it could be or contradicts a setting. */
void arx_advise_on_lane(arx_wireup *w, const arx_lane *lane);
void arx_report_failed_trial(arx_wireup *w, const arx_lane *trial);
void arx_report_loss(arx_wireup *w, const arx_lane *lane);

/* Explains why a dialled lane did not come up: what is known of the far end, and how the two ends differ. */
void arx_explain_dial(const arx_wireup *w, const arx_dial *dial, const char *cause, bool unanswered,
                      char *text, size_t capacity);

/* ---- handshake.c ---- */

/* Dials, and begins a lane. Returns NULL, with errno set, if that fails at once. */
arx_lane *arx_handshake_dial(arx_wireup *w, const arx_dial *dial);
void arx_handshake_accept(arx_wireup *w, int listen_fd);

/* ---- fallback.c ---- */

/* Closes the fallback lanes that a route or a lane between two ports has made needless. */
void arx_fallbacks_retire(arx_wireup *w);

/* ---- candidates.c ---- */

/* Adds or refreshes the candidate for a hello. Returns whether the pair is new, changed, or back after a
 * silence. */
bool arx_candidates_heard(arx_wireup *w, const arx_port_sockets *sockets, const arx_hello *hello,
                          bool from_map);
void arx_candidates_forget_sockets(arx_wireup *w, const arx_port_sockets *sockets);
void arx_candidates_lane_closed(arx_wireup *w, const arx_lane *lane);

/* Whether `own` or `far` already has a lane between this node and `peer`, even one that is not up. */
bool arx_pair_is_taken(const arx_wireup *w, const arx_port *own, uint64_t peer, const arx_port *far);

/* Gives each device at most one lane to each neighbour. */
void arx_candidates_tick(arx_wireup *w);

/* ---- map_pairs.c ---- */

void arx_map_pairs_tick(arx_wireup *w);

/* ---- listening.c ---- */

/* Brings the sockets and w->hints into line with w->ports. Returns whether a port has changed. */
bool arx_listening_update(arx_wireup *w);
void arx_listening_stop(arx_wireup *w);

/* The port as of the latest scan, or NULL if it is no longer selected. */
const arx_port *arx_port_now(const arx_wireup *w, const arx_port *port);

#endif
