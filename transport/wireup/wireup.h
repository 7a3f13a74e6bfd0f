/* The wire-up layer: finds the neighbours, makes lanes to them, and keeps the map and its routes. */
#ifndef ARX_TRANSPORT_WIREUP_WIREUP_H
#define ARX_TRANSPORT_WIREUP_WIREUP_H

#include "transport/link/link.h"

typedef struct arx_wireup {
  arx_context *context;
  arx_links *links;
  /* Adds to this node's account what only the layers above know: its flags, attributes and relays. */
  void (*describe)(const arx_context *context, arx_node *node);

  /* The layers above may read these five. */
  arx_ports ports;
  arx_map map;
  arx_hint hints[ARX_HINTS];
  bool self_changed; /* and the others have not been told yet */
  bool leaving;

  arx_route routes[ARX_MAX_NODES]; /* computed on demand */
  bool route_known[ARX_MAX_NODES], routes_changed;
  struct arx_discovery *discovery;
  uint16_t tcp_port;
  uint64_t lane_news_at;
  struct {
    uint64_t introduce_at, introduce_gap; /* when its ports are next held against this node's */
    bool told_frozen;
  } notes[ARX_MAX_NODES]; /* on each node of the map */

  /* For telling the user */
  uint64_t warned_peer, warned_at;
  uint64_t bypassed_at[ARX_MAX_LANES]; /* when a flow last moved away from the lane's peer as a relay */
  uint64_t overfull_until, out_of_lanes_until;
  uint64_t lost_at;   /* the last lane that neither end meant to close */
  uint64_t closed_by; /* the node whose socket ended last, until it has a lane again */
  bool heard_a_box;   /* by its broadcasts, so that lanes come here unasked */
  char last_loss[2 * ARX_BOX_BYTES + ARX_NAME_BYTES +
                 32]; /* the lane that vanished last, anywhere on the map */
} arx_wireup;

/* Whether it was made from a hint, for want of a lane between two ports. */
static inline bool arx_lane_is_stopgap(const arx_lane *lane) {
  return lane->kind == ARX_LANE_INTRODUCTION ||
         (lane->kind == ARX_LANE_TCP && !(lane->port.ifindex && lane->peer_port.ifindex));
}

/* Whether it is up, and on the map. */
static inline bool arx_lane_in_use(const arx_lane *lane) {
  return lane->state == ARX_UP && lane->kind < ARX_LANE_KINDS;
}

arx_status arx_wireup_start(arx_wireup *w, arx_error *error);
void arx_wireup_stop(arx_wireup *w);

/* Tells the others to route round this node. */
void arx_wireup_leave(arx_wireup *w);

/* Returns whether routes may have changed since the last tick. */
bool arx_wireup_tick(arx_wireup *w);

/* ---- Ports ---- */

/* Takes a new reading of the ports. Lanes on one that went down or changed are failed. */
void arx_wireup_update(arx_wireup *w, const arx_ports *ports);

/* Whether the ports should be read again. Reading takes milliseconds, so another thread does it. */
bool arx_wireup_wants_scan(arx_wireup *w);

/* ---- News from below. A message's function returns false if it is malformed. ---- */

void arx_wireup_ready(arx_wireup *w, arx_watch watch);
bool arx_wireup_join(arx_wireup *w, arx_lane *lane, const void *data, size_t bytes);
bool arx_wireup_gossip(arx_wireup *w, const arx_lane *lane, const void *data, size_t bytes);
void arx_wireup_lane_up(arx_wireup *w, arx_lane *lane);
void arx_wireup_lane_stalled(arx_wireup *w, arx_lane *lane);
void arx_wireup_lane_closed(arx_wireup *w, const arx_lane *lane);

/* ---- Routes ---- */

/* Never NULL: with no way there, the route has no paths. Valid until the map changes. */
const arx_route *arx_route_to(arx_wireup *w, uint64_t node);

/* This node's lanes, or what `describe` says, may have changed. */
void arx_wireup_self_changed(arx_wireup *w);

/* A flow leaves this route. */
void arx_wireup_route_left(arx_wireup *w, const arx_route *route);

/* Whether every neighbour heard so far has had its first chance of a lane. */
bool arx_wireup_settled(const arx_wireup *w);

/* Whether a listener from that time has reason to think that no peer can reach it. */
bool arx_wireup_cut_off(const arx_wireup *w, uint64_t since);

/* ---- Nodes with no route ---- */

/* False if the node is not on the map. */
bool arx_wireup_contact(const arx_wireup *w, uint64_t node, arx_node_address *contact);

#define ARX_BROADCAST_GRACE (200 * ARX_MS) /* before a node is sought */

/* Dials the node where its account says, or else the contact, which may be NULL. Between RDMA nodes that
 * makes an introduction, and otherwise a lane for data. It does nothing if asked again soon. */
void arx_wireup_seek(arx_wireup *w, uint64_t node, const arx_node_address *contact);

/* Whether the node is frozen, or the only way to it is. Where the map cannot tell, it seeks the node, so that
 * a later call can. */
bool arx_wireup_frozen(arx_wireup *w, uint64_t node, const arx_node_address *contact);

/* A lane by which a last word can get there all the same, or NULL. */
arx_lane *arx_wireup_last_resort(const arx_wireup *w, uint64_t node);

/* ---- Telling the user ---- */

/* That arx is active, and on which lanes. */
void arx_announce(const arx_wireup *w);

/* Appends what is known of why the node cannot be reached, and what to do. 0 is any node. */
void arx_explain_no_route(arx_wireup *w, uint64_t node, char *text, size_t capacity);

/* For a listener that has waited long. It cannot tell a late peer from one that has no route to it. */
void arx_advise_on_silent_ports(const arx_wireup *w);

#endif
