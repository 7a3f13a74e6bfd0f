/* A lane: one connection to a neighbouring process.
 *
 * Every lane has a socket, for setting up, for gossip and for notes. Its link carries the frames: over
 * RDMA queue pairs, or over that same socket. A lane is never repaired: it fails, and another is made. */
#ifndef ARX_TRANSPORT_LANE_H
#define ARX_TRANSPORT_LANE_H

#include "transport/socket.h"
#include "transport/state.h"

/* Room for one frame from the lane's far end. */
typedef struct arx_slot {
  arx_lane *lane;
  char *data;
  uint32_t bytes;
  arx_queue channel;
  struct arx_slot *next;
} arx_slot;

/* Whom to tell when the link has finished with a packet's body. */
typedef struct arx_ticket {
  arx_request *request;
  arx_slot *slot;
  uint32_t epoch;
} arx_ticket;

typedef struct arx_packet {
  struct iovec head;  /* copied at once; at most ARX_SMALL_BYTES */
  struct iovec body;  /* read until the ticket is returned */
  arx_memory *memory; /* holds the body, and is attached to the lane */
  uint32_t immediate; /* credits on a frame, an arx_write_tag on a write */
  uint32_t far_key;   /* these two on a write */
  uint64_t far_address;
  arx_ticket ticket;
} arx_packet;

/* Links move bytes and nothing more. Each returns every ticket, at the latest in close. */
typedef struct arx_link {
  bool (*has_room)(const arx_lane *lane, arx_queue queue);
  void (*send)(arx_lane *lane, arx_queue queue, const arx_packet *packet);
  void (*restock)(arx_slot *slot); /* the slot may take another frame */
  bool (*poll)(arx_lane *lane);
  /* Delivers what has arrived. Afterwards the lane reads and writes no memory. */
  void (*close)(arx_lane *lane);
} arx_link;

extern const arx_link arx_stream_link;

/* One size of frame on a lane. docs/fabric.md shows why these credits cannot deadlock. */
typedef struct arx_channel {
  uint32_t credits; /* free slots at the far end */
  uint32_t granted; /* slots at this end */
  uint32_t held;    /* of those, waiting to be passed on */
  uint32_t owed;    /* of those, free again without the far end knowing */
  arx_memory *memory;
  arx_slot *slots, *spare; /* `spare` is a stream link's free list */
  /* Other lanes' slots that wait for this one, by the hops they have left after it. */
  arx_slot *first[ARX_MAX_HOPS], *last[ARX_MAX_HOPS];
  uint32_t waiting, served; /* a bit for each of those queues with a frame; the one served last */
} arx_channel;

enum { ARX_BEATS = 8 /* within the shorter of the two ends' ARX_LANE_TIMEOUT_MS */ };

typedef enum arx_lane_state { ARX_JOINING, ARX_TESTING, ARX_UP, ARX_FAILED, ARX_CLOSED } arx_lane_state;

/* How much a lane's end deserves to be heard of. */
typedef enum arx_loss { ARX_LOSS_MEANT, ARX_LOSS_PEER_GONE, ARX_LOSS_FAULT } arx_loss;

struct arx_lane {
  arx_fabric *fabric;
  arx_lane *next;
  const arx_link *link;
  struct arx_queue_pairs *pairs; /* the verbs link's */
  struct ibv_pd *domain;
  arx_lane_state state;
  arx_lane_kind kind;
  uint16_t label, peer_label;
  arx_channel channels[ARX_CHANNELS];
  uint64_t writes_posted, writes_seen, bytes_in_flight;
  uint64_t turn; /* of its last write, among those of all lanes */
  uint64_t sent_bytes, received_bytes;
  uint64_t posted_at, frame_at, ask_bulk_at, granted_at;

  arx_socket socket;
  bool dialled, watching_output, was_tested, was_up;
  uint64_t made_at, heard_at, beat_at, beat_gap;
  arx_identity peer;
  arx_port port, peer_port;
  arx_address address, peer_address;
  uint32_t mtu;
  uint64_t bypassed_at; /* when a flow last moved away from its peer as a relay */
  uint64_t candidate;   /* discovery's number for the pair of ports, or 0 */
  arx_loss loss;
  char why[ARX_ERROR_BYTES / 2];
};

#define ARX_EACH_LANE(f, lane) for (arx_lane *lane = (f)->lanes; lane; lane = (lane)->next) /* NOLINT */

/* Takes over `fd`, also when it fails and returns NULL. */
arx_lane *arx_lane_new(arx_fabric *f, int fd);

/* The lane with this label, in any state before ARX_CLOSED. */
static inline arx_lane *arx_lane_any(const arx_fabric *f, uint64_t label) {
  arx_lane *lane = f->lane_at[label % ARX_MAX_LANES];
  return lane && lane->label == label ? lane : NULL;
}

static inline arx_lane *arx_lane_up(const arx_fabric *f, uint64_t label) {
  arx_lane *lane = arx_lane_any(f, label);
  return lane && lane->state == ARX_UP ? lane : NULL;
}

/* Whether it was made from an address in a handle, for want of a lane that a broadcast had found. */
static inline bool arx_lane_is_stopgap(const arx_lane *lane) {
  return lane->kind == ARX_LANE_TCP && !(lane->port.ifindex && lane->peer_port.ifindex);
}

/* A message on the socket. It is dropped if the socket is backed up. */
void arx_lane_say(arx_lane *lane, arx_message_type type, const void *body, size_t bytes);

/* Follows any use of the socket: watches for room if there is a backlog, and fails a broken lane. */
void arx_lane_check_socket(arx_lane *lane);

/* Whether reading the socket could start to make a lane, in a pass that has no time left for that. */
static inline bool arx_lane_must_wait(const arx_lane *lane) {
  return lane->state == ARX_JOINING && !lane->dialled && arx_pass_is_long(lane->fabric);
}

/* Reads the socket and acts on its messages (dispatch.c). Returns whether there were any. */
bool arx_lane_read(arx_lane *lane);

void arx_lane_return_ticket(const arx_ticket *ticket, bool sent);

/* Takes the lane out of use, and is safe anywhere. arx_lanes_reap closes it. */
void arx_lane_fail(arx_lane *lane, arx_loss loss, const char *format, ...) ARX_PRINTF(3);

/* Not from within a link's call. */
void arx_lanes_reap(arx_fabric *f);

/* Heartbeats and time limits. */
void arx_lanes_tick(arx_fabric *f);

#endif
