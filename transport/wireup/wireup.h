/* The wire-up layer: finds the neighbours, makes lanes to them, and keeps the map and its routes. */
#ifndef ARX_TRANSPORT_WIREUP_WIREUP_H
#define ARX_TRANSPORT_WIREUP_WIREUP_H

#include "transport/link/link.h"

typedef struct arx_wireup {
  arx_context *context;
  arx_links *links;
  /* Adds to this node's account what only the layers above know: its flags, and the relays that it uses. */
  void (*describe)(const arx_context *context, arx_node *node);

  /* The layers above may read these four. */
  arx_ports ports;
  arx_map map;
  bool self_changed; /* and the others have not been told yet */
  bool leaving;

  arx_route routes[ARX_MAX_NODES]; /* computed on demand */
  bool route_known[ARX_MAX_NODES], routes_changed;
  struct arx_discovery *discovery;
  uint64_t lane_news_at;

  /* For telling the user */
  uint64_t warned_peer, warned_at;
  uint64_t bypassed_at[ARX_MAX_LANES];     /* when a flow last moved away from the lane's peer as a relay */
  bool lost_a_lane;                        /* that neither end meant to close */
  char last_loss[4 * ARX_NAME_BYTES + 32]; /* the lane that vanished last, anywhere on the map */
} arx_wireup;

arx_status arx_wireup_start(arx_wireup *w, arx_error *error);
void arx_wireup_stop(arx_wireup *w);

/* Tells the others to route round this node. */
void arx_wireup_leave(arx_wireup *w);

/* Returns whether routes may have changed since the last tick. */
bool arx_wireup_tick(arx_wireup *w);

/* ---- Ports ---- */

/* Takes a new reading of the ports. Lanes on one that went down or changed are failed. */
void arx_wireup_update(arx_wireup *w, const arx_ports *ports);

/* Whether the ports should be read again. Reading takes milliseconds, so it is done without the lock. */
bool arx_wireup_wants_scan(arx_wireup *w);

/* ---- News from below. A message's function returns false if it is malformed. ---- */

void arx_wireup_ready(arx_wireup *w, arx_watch watch);
bool arx_wireup_join(arx_wireup *w, arx_lane *lane, const void *data, size_t bytes);
bool arx_wireup_gossip(arx_wireup *w, const arx_lane *lane, const void *data, size_t bytes);
void arx_wireup_lane_up(arx_wireup *w, arx_lane *lane);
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

/* Whether no peer can be expected to reach this node. */
bool arx_wireup_cut_off(const arx_wireup *w);

/* For a handle: where this node listens. */
void arx_wireup_hints(const arx_wireup *w, arx_hint hints[ARX_HINTS]);

/* Dials a handle's node that no broadcast has found, if a socket lane to it is in order. */
void arx_wireup_follow(arx_wireup *w, const arx_handle *handle);

/* ---- Telling the user ---- */

/* That arx is active, and on which lanes. */
void arx_announce(const arx_wireup *w);

/* Appends what is known of why a box cannot be reached, and what to do. */
void arx_explain_no_route(const arx_wireup *w, char *text, size_t capacity);

/* For a listener that has waited long. It cannot tell a late peer from one that has no route to it. */
void arx_advise_on_silent_ports(const arx_wireup *w);

#endif
