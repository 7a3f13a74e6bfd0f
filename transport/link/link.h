/* The link layer: bytes on one lane, which is one connection to a neighbouring process.
 *
 * Every lane has a socket, for setting up, for gossip and for control messages. The lane's *link*
 * (arx_link_ops) carries the frames: over RDMA queue pairs, or over that same socket. A lane is never
 * repaired: it fails, and another is made. docs/internals.md defines the other words. */
#ifndef ARX_TRANSPORT_LINK_LINK_H
#define ARX_TRANSPORT_LINK_LINK_H

#include <sys/queue.h>

#include "transport/common/context.h"

typedef struct arx_lane arx_lane;
typedef struct arx_links arx_links;

/* ---- Memory that lanes read or write ----
 *
 * Each RDMA lane has a protection domain of its own, and memory is registered with a lane only when
 * that lane needs it. So the hardware refuses a peer any memory that was not meant for it. */

enum { ARX_PINNED_LIMIT = 32 << 20, ARX_MEMORY_BUCKETS = 8191 };

typedef struct arx_memory {
  arx_links *links;
  LIST_ENTRY(arx_memory) in_bucket, in_exposed;
  char *start;
  size_t bytes;
  uint64_t writer; /* the node that may write to it, or 0 */
  unsigned users;
  bool own, counted; /* `own`: the fabric allocated it; `counted`: it is in pinned_bytes */
  bool exposed;      /* `writer` has the rkey of a receive that was deregistered while pending */
  struct ibv_mr *on_lane[ARX_MAX_LANES]; /* by lane id modulo ARX_MAX_LANES */
} arx_memory;

typedef LIST_HEAD(, arx_memory) arx_memory_list;

/* Wraps a caller's memory. The same range for the same writer gives the same object. NULL: out of memory. */
arx_memory *arx_memory_share(arx_links *links, void *start, size_t bytes, uint64_t writer);
void arx_memory_release(arx_memory *memory);
void arx_memory_set_exposed(arx_memory *memory, bool exposed);

/* Registers the memory with the lane. Does nothing if it is registered already, or the lane is not RDMA. */
arx_status arx_memory_attach(arx_memory *memory, const arx_lane *lane, arx_error *error);

/* ---- Packets ---- */

/* A buffer for one frame from the lane's far end. */
typedef struct arx_rx_slot {
  arx_lane *lane;
  char *data;
  uint32_t bytes;
  arx_queue queue;
  struct arx_rx_slot *next; /* for whoever has the slot */
} arx_rx_slot;

/* Passed to the `finished` callback when the link no longer reads a packet's body. The body belongs to
 * `request` (this node's own send) or to `slot` (a relayed frame). */
typedef struct arx_cookie {
  arx_request *request;
  arx_rx_slot *slot;
  uint32_t epoch; /* the flow's epoch (flow/flow.h) when the packet was sent */
} arx_cookie;

typedef struct arx_packet {
  struct iovec head;  /* copied at once; at most ARX_SMALL_BYTES */
  struct iovec body;  /* read until the cookie is returned */
  arx_memory *memory; /* holds the body, and is attached to the lane */
  uint32_t immediate; /* credits on a frame, an arx_write_tag on a write */
  uint32_t rkey;      /* only a write has rkey and remote_address */
  uint64_t remote_address;
  bool is_stripe; /* one of a striped message's writes; these measure the lane's speed */
  bool is_long;   /* part of a long message, which counts towards long_in_flight */
  arx_cookie cookie;
} arx_packet;

/* A type of link. It moves bytes and nothing more, and returns every cookie, at the latest in close. */
typedef struct arx_link_ops {
  bool (*has_room)(const arx_lane *lane, arx_queue queue);
  void (*send)(arx_lane *lane, arx_queue queue, const arx_packet *packet);
  void (*repost)(arx_rx_slot *slot); /* makes the slot ready for another frame */
  bool (*poll)(arx_lane *lane);
  /* Delivers what has arrived. Afterwards the lane reads and writes no memory. */
  void (*close)(arx_lane *lane);
} arx_link_ops;

/* ---- Callbacks to the layers above ---- */

typedef struct arx_link_callbacks {
  /* Brings returned credits and, unless `bytes` is 0, a frame. `slot` holds the frame, or is NULL if the
   * frame is in the link's own buffer. */
  void (*frame)(arx_lane *lane, arx_queue queue, uint32_t credits, const char *data, uint32_t bytes,
                arx_rx_slot *slot);
  void (*write)(arx_lane *lane, uint32_t immediate, uint32_t bytes);
  void (*finished)(const arx_cookie *cookie, bool sent);
  /* A message on the socket that the link layer does not handle itself. False if it is malformed. */
  bool (*message)(arx_lane *lane, arx_message_type type, const char *body, size_t bytes);

  arx_status (*opened)(arx_lane *lane, arx_error *error);
  void (*up)(arx_lane *lane);
  void (*stalled)(arx_lane *lane); /* lane->stalled has changed */
  void (*closed)(arx_lane *lane);
  bool (*forget)(arx_lane *lane); /* asked before a closed lane is freed; false while its slots are in use */
} arx_link_callbacks;

/* ---- Lanes ---- */

enum { ARX_HEARTBEATS = 8 /* in each ARX_LANE_TIMEOUT_MS, using the lower of the two ends' values */ };

/* A lane only moves forward through these, so `state < ARX_FAILED` means that it is up or coming up. JOINING
 * waits for the far end's JOIN, and TESTING for the test writes. FAILED is out of use, but not yet closed. */
typedef enum arx_lane_state { ARX_JOINING, ARX_TESTING, ARX_UP, ARX_FAILED, ARX_CLOSED } arx_lane_state;

/* Why a lane closed. It sets the log level. */
typedef enum arx_loss { ARX_LOSS_INTENDED, ARX_LOSS_PEER_GONE, ARX_LOSS_FAULT } arx_loss;

typedef struct arx_socket {
  const arx_host *host;
  int fd;
  int failure; /* an errno; EPIPE once the peer has closed */
  char *in, *out;
  size_t in_start, in_end, out_start, out_end;
} arx_socket;

struct arx_lane {
  arx_context *context;
  arx_links *links;
  arx_lane *next;
  const arx_link_ops *ops;
  void *upper;                 /* the state of the layer that handles `opened` and `forget` */
  struct arx_queue_pairs *qps; /* only an open RDMA lane has qps and pd */
  struct ibv_pd *pd;
  arx_lane_state state;
  uint16_t id;
  uint64_t writes_posted, writes_seen, bytes_in_flight; /* `writes_seen`: the far end's writes that arrived */
  uint64_t turn;                                        /* links->last_turn as of this lane's last write */
  uint64_t long_in_flight; /* the bytes of writes that are parts of long messages */
  uint32_t share;          /* the bound on such bytes to this peer (flow/incast.c), or 0 for none */
  uint64_t sent_bytes, received_bytes;
  uint64_t posted_at, frame_at; /* when a packet was last sent, and a frame last came by socket */
  uint64_t ns_per_mib;          /* measured on recent stripes; 0 until there are enough */
  uint64_t nominal_ns_per_mib;  /* worked out from the lower of the two ports' rates */
  struct {
    arx_memory *memory;
    arx_rx_slot *slots, *spare; /* `spare` is a stream link's free list */
  } pools[ARX_FRAME_QUEUES];

  /* The two ends, which the wire-up layer fills in */
  arx_lane_kind kind;
  bool dialled;       /* this end made the connection */
  bool status_client; /* the far end only asks for status, and the lane stays in ARX_JOINING */
  bool on_demand;     /* dialled by arx_wireup_dial_node, and not yet up; it waits for a frozen peer */
  bool trial, out_of_band, bulk_by_socket; /* as in arx_join */
  uint64_t connect_by;                     /* when a socket that has not connected is given up */
  uint16_t peer_lane_id;
  uint32_t peer_pid;
  arx_identity peer;
  arx_port port, peer_port;
  arx_address address, peer_address;
  uint32_t mtu;
  uint64_t heartbeat_gap;

  arx_socket socket;
  bool stalled; /* the peer is frozen: its kernel acknowledges, but it sends nothing */
  bool watching_output;
  bool was_connected, was_up; /* the lane has reached ARX_TESTING, and ARX_UP, respectively */
  uint64_t made_at, heard_at, heartbeat_at;
  uint64_t may_refuse_until; /* until then, a flush error is put down to a write to deregistered memory */
  arx_loss loss;
  char why[ARX_ERROR_BYTES / 2];
};

struct arx_links {
  arx_context *context;
  arx_link_callbacks callbacks;
  arx_lane *lanes, *lane_at[ARX_MAX_LANES];
  uint16_t dropped[ARX_MAX_LANES]; /* for each entry of lane_at, the id last closed on purpose */
  arx_memory_list exposed;
  uint64_t last_turn; /* counts the non-empty writes on all lanes; see flow/stripes.c */
  uint8_t last_root;  /* the PCIe root of the lane that wrote last */
  uint16_t last_lane_id;
  bool hit_pin_limit;              /* the last failed registration hit a limit on pinned memory */
  bool bulk_by_socket;             /* because of that limit, every new lane sends bulk frames by socket */
  bool missed_flush;               /* no flush completion came when the last RDMA lane closed */
  struct arx_queue_pairs *retired; /* closed lanes' queue pairs, newest first; see arx_verbs_retire */
  arx_memory_list memories[ARX_MEMORY_BUCKETS]; /* by a hash of the range and the writer */
};

#define ARX_EACH_LANE(links, lane) \
  for (arx_lane *lane = (links)->lanes; lane; lane = (lane)->next) /* NOLINT */

/* The lane with this id, in any state before ARX_CLOSED; or NULL. */
static inline arx_lane *arx_lane_any(const arx_links *links, uint64_t lane_id) {
  arx_lane *lane = links->lane_at[lane_id % ARX_MAX_LANES];
  return lane && lane->id == lane_id ? lane : NULL;
}

static inline arx_lane *arx_lane_up(const arx_links *links, uint64_t lane_id) {
  arx_lane *lane = arx_lane_any(links, lane_id);
  return lane && lane->state == ARX_UP ? lane : NULL;
}

static inline struct ibv_mr *arx_memory_on(const arx_memory *memory, const arx_lane *lane) {
  return memory->on_lane[lane->id % ARX_MAX_LANES];
}

/* The lower of the two ports' rates. */
static inline uint32_t arx_lane_megabits(const arx_lane *lane) {
  return lane->port.megabits < lane->peer_port.megabits ? lane->port.megabits : lane->peer_port.megabits;
}

/* The steps of making a lane, in order. arx_lane_new takes over `fd`, even when it returns NULL. The others
 * fail the lane on an error. On an RDMA lane, the `up` callback runs once a write of the full MTU has crossed
 * both ways. On any other lane it runs in arx_lane_test. */
arx_lane *arx_lane_new(arx_links *links, int fd);
bool arx_lane_open(arx_lane *lane);
arx_verbs_end arx_lane_verbs_end(const arx_lane *lane);
bool arx_lane_connect(arx_lane *lane, const arx_verbs_end *far);
void arx_lane_test(arx_lane *lane);

/* Whether this end has dialled, and the TCP connection is not established yet. */
static inline bool arx_lane_unanswered(const arx_lane *lane) {
  return lane->dialled && !lane->was_connected && lane->socket.out_start != lane->socket.out_end;
}

/* Gives the lane `count` slots for the frames of one queue. */
arx_status arx_lane_add_slots(arx_lane *lane, arx_queue queue, uint32_t count, arx_error *error);

/* Whether the queue's frames go by RDMA, so that its slots must be registered. */
static inline bool arx_lane_pins(const arx_lane *lane, arx_queue queue) {
  return lane->pd && !(queue == ARX_BULK && lane->bulk_by_socket);
}

/* Fails a lane whose bulk slots could not be registered. If a limit on pinned memory is the cause, it fails
 * all lanes with such slots, and their replacements send bulk frames by socket. */
void arx_lane_fail_to_pin(arx_lane *lane, const arx_error *error);

/* For an RDMA lane on which a registration has failed. If its port is down or its device removed, the fault
 * is the lane's and not the memory's: this fails the lane, and returns true. */
bool arx_lane_fail_if_port_is_down(arx_lane *lane);

/* Copies a frame from the socket's buffer into a free slot. NULL if no slot is free, as can happen on a
 * failed lane, whose slots are not reposted. */
arx_rx_slot *arx_lane_copy_to_slot(arx_lane *lane, arx_queue queue, const char *data, uint32_t bytes);

/* Posts an RDMA write. The lane must have room for it. */
static inline void arx_lane_write(arx_lane *lane, const arx_packet *packet) {
  lane->writes_posted++;
  lane->sent_bytes += packet->body.iov_len;
  if (packet->body.iov_len) {
    lane->turn = ++lane->links->last_turn;
    lane->links->last_root = lane->port.root;
  }
  if (packet->is_long) lane->long_in_flight += packet->body.iov_len;
  lane->ops->send(lane, ARX_WRITES, packet);
}

/* Whether the hardware may still read the data of a request in the array from `first` to `end`. */
bool arx_lane_is_sending(const arx_lane *lane, const void *first, const void *end);

/* Sends a message on the socket. It is dropped if the socket's buffer is full. */
void arx_lane_send_message(arx_lane *lane, arx_message_type type, const void *body, size_t bytes);

/* Sends a datagram on the socket. One that is not urgent is dropped sooner, to leave room for control
 * messages. */
void arx_lane_send_datagram(arx_lane *lane, const arx_datagram_header *header, const void *payload,
                            size_t bytes);

/* Reads the socket and acts on its messages. Returns whether there were any. */
bool arx_lane_read(arx_lane *lane);

/* Takes the lane out of use, and may be called from any callback. arx_links_reap closes it later. */
void arx_lane_fail(arx_lane *lane, arx_loss loss, const char *format, ...) ARX_PRINTF(3);

/* ---- All lanes ---- */

/* Polls every lane. Returns whether anything had arrived or finished. */
static inline bool arx_links_poll(arx_links *links) {
  bool any = false;
  ARX_EACH_LANE (links, lane) {
    if (lane->state == ARX_UP || lane->state == ARX_TESTING) any |= lane->ops->poll(lane);
  }
  return any;
}

/* Flushes and reads the socket of the lane with this id, which has become ready. */
void arx_links_ready(arx_links *links, uint32_t lane_id);

/* Sends heartbeats, and applies the lanes' time limits. */
void arx_links_tick(arx_links *links);

/* Close the failed lanes, or all lanes. Not to be called from a callback. */
void arx_links_reap(arx_links *links);
void arx_links_close(arx_links *links);

#endif
