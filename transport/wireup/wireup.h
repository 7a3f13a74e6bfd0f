/* The wire-up layer: finds the neighbours, makes lanes to them, and keeps the map (topology/map.h) and its
 * routes.
 *
 * A *hello* is the broadcast by which a port announces itself. A *hint* is an address and a TCP port at which
 * a node can be dialled where its hellos do not arrive. docs/internals.md defines the other words. */
#ifndef ARX_TRANSPORT_WIREUP_WIREUP_H
#define ARX_TRANSPORT_WIREUP_WIREUP_H

#include "transport/link/link.h"

enum { ARX_PORT_SOCKETS = 2 * ARX_MAX_PORTS + 1, ARX_MAX_CANDIDATES = 1024, ARX_FALLBACK_NODES = 64 };

/* The sockets by which one port is found, in one address family. */
typedef struct arx_port_sockets {
  bool open;
  arx_port port;
  int family;
  bool by_interface; /* one listener serves the interface, in place of one for each address */
  int hello_fd;      /* -1 on the LAN, and on a quiet interface */
  int listen_fds[ARX_PORT_ADDRESSES];
  uint16_t tcp_port;
} arx_port_sockets;

/* A pair of ports that a lane might join. */
typedef struct arx_candidate {
  const arx_lane *lane;            /* the lane that this end has dialled for the pair, or NULL */
  const arx_port_sockets *sockets; /* NULL for a process on this box */
  arx_hello hello;
  int score;                     /* from arx_pair_ports; higher is better */
  unsigned unanswered, failures; /* dials that did not connect; lanes that failed later */
  unsigned failed_tests, trials; /* test writes that failed; see try_better_lane for trials */
  uint64_t first_heard_at, heard_at, failed_at, retry_at, trial_at;
  bool from_map; /* the pair was found in the peer's link-state record, and not by a hello */
  bool warned;
  const struct arx_candidate *next_claim; /* see arx_candidates_tick */
  char why[ARX_ERROR_BYTES / 2];          /* why the last dial failed */
} arx_candidate;

/* The attempts at a fallback lane to one node. */
typedef struct arx_fallback_attempts {
  uint64_t again_at;
  unsigned tries;
} arx_fallback_attempts;

/* A node to which this one has had a route over the cables, and so may have a LAN lane (lan.c). */
typedef struct arx_met_node {
  uint64_t node, reached_until; /* UINT64_MAX while it is within reach */
  arx_node_address on_lan;      /* as of its last record with ARX_NODE_LAN_FAILOVER, or all zero */
} arx_met_node;
enum { ARX_MET_NODES = 2 * ARX_MAX_NODES };

typedef struct arx_wireup {
  arx_context *context;
  arx_links *links;
  /* Adds to this node's link-state record what only the layers above know: its flags, attributes and
   * relays. */
  void (*describe)(const arx_context *context, arx_node *node);

  /* The layers above may use the next six fields. */
  arx_ports ports;
  arx_map map;
  arx_hint hints[ARX_HINTS];
  bool running;      /* from arx_wireup_start until arx_wireup_stop */
  bool self_changed; /* this node's record has yet to be flooded */
  bool leaving;      /* set by the exit; the record then tells the others to route round this node */

  arx_route routes[ARX_MAX_NODES];                 /* computed on demand */
  bool route_known[ARX_MAX_NODES], routes_changed; /* `routes_changed`: since the last tick */
  struct {
    uint64_t match_at, match_gap; /* when that node's ports are next matched with this node's */
    bool reported_frozen;
  } per_node[ARX_MAX_NODES]; /* for each node of the map */

  /* Discovery */
  arx_port_sockets all_sockets[ARX_PORT_SOCKETS];
  int changes_fd, box_fd; /* for changes of the ports, and for dials from this box */
  uint16_t tcp_port;
  uint64_t hello_at, hello_gap, last_hello_at, scan_at, rescan_at, last_change_at; /* scans: 0 if not due */
  arx_fallback_attempts fallbacks[ARX_FALLBACK_NODES]; /* by a hash of the node id; nodes may share one */
  bool first_dial_pending; /* some candidate's first attempt is yet to be made, by either end */
  size_t candidate_count;
  arx_candidate candidates[ARX_MAX_CANDIDATES];
  arx_met_node met[ARX_MET_NODES]; /* outlasts the map's entries, since an outage can be long */
  size_t most_devices;             /* the most RDMA devices that a scan has found */

  /* For messages to the user */
  uint64_t warned_peer, warned_at; /* of the last warning of a lost lane */
  uint64_t missed[ARX_MAX_LANES];  /* a ring: the lanes with such a warning, until they are back */
  size_t missed_count;
  uint64_t lan_seen_at;      /* when the map last had a LAN lane */
  uint64_t warned_of_lan[2]; /* the nodes that the warning of a LAN lane named, while any such lane is up */
  uint64_t bypassed_at[ARX_MAX_LANES]; /* when a flow last moved away from the lane's peer as a relay */
  uint64_t overfull_until, out_of_lanes_until; /* until when to blame the limit on nodes, or on lanes */
  uint64_t lost_at;                            /* when a lane last closed that neither end meant to close */
  uint64_t closed_by; /* the node whose socket ended last, until it has a lane again */
  bool heard_a_box;   /* a hello came from another box, so broadcasts get through */
  char last_loss[2 * ARX_BOX_BYTES + ARX_NAME_BYTES + 32]; /* names the last lane lost */
} arx_wireup;

/* Whether the lane is a fallback lane: one that was dialled at a node's hint, because no pair of ports led
 * there. */
static inline bool arx_lane_is_fallback(const arx_lane *lane) {
  return lane->kind == ARX_LANE_GOSSIP_ONLY || lane->kind == ARX_LANE_LAN ||
         (lane->kind == ARX_LANE_TCP && !(lane->port.ifindex && lane->peer_port.ifindex));
}

/* Whether the lane is up and listed on the map, as every kind but ARX_LANE_GOSSIP_ONLY is. */
static inline bool arx_lane_in_use(const arx_lane *lane) {
  return lane->state == ARX_UP && lane->kind < ARX_LANE_KINDS;
}

arx_status arx_wireup_start(arx_wireup *w, arx_error *error);
void arx_wireup_stop(arx_wireup *w);

/* Runs this layer's timers. Returns whether routes may have changed since the last tick. */
bool arx_wireup_tick(arx_wireup *w);

/* Takes the result of a new scan of the ports. Lanes on a port that went down or changed are failed. */
void arx_wireup_update(arx_wireup *w, const arx_ports *ports);

/* ---- Callbacks from the link layer. Those that take a message return false if it is malformed. ---- */

void arx_wireup_ready(arx_wireup *w, arx_watch watch);
bool arx_wireup_join(arx_wireup *w, arx_lane *lane, const void *data, size_t bytes);
bool arx_wireup_gossip(arx_wireup *w, const arx_lane *lane, const void *data, size_t bytes);
void arx_wireup_lane_up(arx_wireup *w, arx_lane *lane);
void arx_wireup_lane_stalled(arx_wireup *w, arx_lane *lane);
void arx_wireup_lane_closed(arx_wireup *w, const arx_lane *lane);

/* ---- Routes ---- */

/* The best route to the node, valid until the map changes. Never NULL: with no way there, it has no paths. */
const arx_route *arx_route_to(arx_wireup *w, uint64_t node);

/* Call when this node's lanes, or what `describe` reports, may have changed. */
void arx_wireup_self_changed(arx_wireup *w);

/* Call when a flow moves off this route. It only affects which lost lanes get a warning. */
void arx_wireup_route_left(arx_wireup *w, const arx_route *route);

/* Whether discovery has gone quiet: the first attempt at a lane to each neighbour heard so far has ended. */
bool arx_wireup_settled(const arx_wireup *w);

/* Whether a listener that was made at `since` has reason to think that no peer can reach it. */
bool arx_wireup_is_isolated(const arx_wireup *w, uint64_t since);

/* ---- Nodes with no route ---- */

/* Brings `peer_address`, which may be all zero, up to date from the map. False if the node is not on the map.
 */
bool arx_wireup_address_of(const arx_wireup *w, uint64_t node, arx_node_address *peer_address);

#define ARX_BROADCAST_GRACE (200 * ARX_MS) /* the wait for hellos, before a node is dialled at its hints */

/* Dials a fallback lane to the node, at the hints in its record. If the node is not on the map,
 * `peer_address` gives the hints, and may be NULL. Between RDMA nodes on different boxes that lane carries
 * only gossip and CLOSEs. Any other fallback lane carries data too. Repeated calls are rate-limited. */
void arx_wireup_dial_node(arx_wireup *w, uint64_t node, const arx_node_address *peer_address);

/* Dials a LAN lane to the node if it is time to (lan.c) or, on quiet ports, a fallback lane that spares a
 * relay. Call it repeatedly while the node is needed, and arx_wireup_dial_node too while there is no route.
 */
void arx_wireup_fail_over(arx_wireup *w, uint64_t node);

/* For a listener that is isolated, and does not know its sender: tries the LAN to every node that was lost.
 */
void arx_wireup_fail_over_all(arx_wireup *w);

/* Whether one of the route's relays is exiting. */
bool arx_wireup_relay_is_leaving(const arx_wireup *w, const arx_route *route);

/* Whether the node is frozen (its kernel answers, but the process does not), or every route to it goes
 * through a frozen node. Where the map cannot tell, this also dials the node, so that a later call can
 * tell. */
bool arx_wireup_frozen(arx_wireup *w, uint64_t node, const arx_node_address *peer_address);

/* For a node with no route: a lane over which a CLOSE can still reach it, or NULL. */
arx_lane *arx_wireup_any_lane_to(const arx_wireup *w, uint64_t node);

/* ---- Messages to the user ---- */

/* Logs that arx is active, and on which lanes. */
void arx_announce(const arx_wireup *w);

/* Appends to `text` what is known of why the node cannot be reached, and what to do. Node 0 means any
 * node. */
void arx_explain_no_route(arx_wireup *w, uint64_t node, char *text, size_t capacity);

/* Warns of ports on which nobody answers. A listener calls this after a long wait, since it cannot tell a
 * late peer from one that has no route to it. */
void arx_advise_on_silent_ports(const arx_wireup *w);

#endif
