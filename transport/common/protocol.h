/* The transport's wire formats; docs/internals.md lists the other types that cross the wire. Any change
 * needs a new ARX_WIRE_VERSION. */
#ifndef ARX_TRANSPORT_COMMON_PROTOCOL_H
#define ARX_TRANSPORT_COMMON_PROTOCOL_H

#include "topology/route.h"
#include "transport/common/types.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

enum { ARX_MAGIC = 0x21787261, ARX_WIRE_VERSION = 6 };

/* The start of a hello and a join. Its layout is the same in every version, and arx_handle starts the same
 * way, so that a peer of another version can be named when it is refused. */
typedef struct arx_identity {
  uint32_t magic, version;
  uint64_t job, node, box;
  char name[ARX_BOX_BYTES]; /* the box's */
} arx_identity;

/* A hello, which a node broadcasts on every port so that its neighbours find it. */
typedef struct arx_hello {
  arx_identity from;
  arx_port port;
  uint16_t tcp_port; /* 0 if the sender cannot be dialled */
  arx_hint hint;     /* another address of the sender's, on the LAN if it has one */
} arx_hello;

/* A flow's handle: what arx_listen gives out, and arx_connect takes. */
typedef struct arx_handle {
  uint32_t magic, version;
  uint64_t job, node, box;
  char name[28]; /* the box's, shortened */
  uint16_t flow;
  uint8_t rdma, unused; /* `rdma`: 0 if the listener uses TCP */
  uint64_t token[2];
  arx_hint hints[ARX_HINTS];
  /* arx_connect_poll keeps its state here */
  uint16_t attempt;     /* 1 + the index of the connecting flow */
  uint8_t failed, lost; /* the status with which that flow ended, and arx_flow_is_lost */
} arx_handle;

/* ---- On a lane's socket ---- */

typedef enum arx_message_type {
  ARX_MESSAGE_JOIN,
  ARX_MESSAGE_HEARTBEAT,
  ARX_MESSAGE_WAKE,      /* RDMA traffic follows after a pause */
  ARX_MESSAGE_BYE,       /* the lane is being closed on purpose */
  ARX_MESSAGE_NODE,      /* a link-state record (arx_node) */
  ARX_MESSAGE_WANT_BULK, /* asks the far end to set up slots for bulk frames */
  ARX_MESSAGE_SMALL,     /* SMALL and BULK carry frames, on a lane that sends those by socket */
  ARX_MESSAGE_BULK,
  ARX_MESSAGE_DATAGRAM, /* a status client sends these in place of a JOIN */
} arx_message_type;

typedef struct arx_envelope {
  uint32_t bytes;         /* of the message that follows */
  uint16_t type, credits; /* `credits`: returned with SMALL and BULK; see take_owed in forward/relay.c */
} arx_envelope;

/* A lane's three queues: for clear-to-send (CTS, or "small") frames, for data ("bulk") frames, and for RDMA
 * writes. Frames go into buffers ("slots") at the far end, and the sender holds a credit for each free
 * slot. */
typedef enum arx_queue { ARX_SMALL, ARX_BULK, ARX_WRITES, ARX_QUEUES } arx_queue;
enum { ARX_FRAME_QUEUES = 2 };

/* What the far end needs to connect its queue pairs, and to send the write that tests the lane. */
typedef struct arx_verbs_end {
  uint64_t test_address;
  uint32_t test_rkey, psn;
  uint32_t qp_numbers[ARX_QUEUES];
  uint32_t mtu;
} arx_verbs_end;

/* A JOIN starts a lane. The dialling end sends one, and the other end answers with its own. */
typedef struct arx_join {
  arx_identity from;
  uint64_t to; /* the receiver's node id */
  arx_verbs_end verbs;
  arx_port port;
  char to_device[ARX_NAME_BYTES];
  arx_address address, to_address;
  uint16_t lane_id, kind;
  uint8_t trial;                  /* the lane is to replace a worse one, which stays until this one is up */
  uint8_t out_of_band;            /* an RDMA lane whose socket goes to an arx_hint, probably on the LAN */
  uint8_t bulk_by_socket, unused; /* one end cannot pin slots for bulk frames */
  uint32_t pid;
  uint64_t lane_timeout; /* nanoseconds */
} arx_join;

typedef enum arx_control_type {
  ARX_CONTROL_SYNC,  /* opens a flow, or moves it to a new route */
  ARX_CONTROL_PROBE, /* asks a silent peer to answer with ALIVE */
  ARX_CONTROL_ALIVE,
  ARX_CONTROL_CLOSE,
  ARX_CONTROL_CLOSED, /* the answer to CLOSE, once none of the flow's writes is in flight */
} arx_control_type;

/* A fence on one lane of a flow's old route. Before the receiver starts the new epoch (flow/flow.h), it must
 * either have seen `writes` writes on that lane, or have closed the lane. */
typedef struct arx_fence {
  uint64_t writes; /* or ARX_LANE_LOST or ARX_LANE_DROPPED, if the sender has closed the lane */
  uint64_t lane_id;
} arx_fence;
#define ARX_LANE_LOST UINT64_MAX
#define ARX_LANE_DROPPED (UINT64_MAX - 1) /* closed on purpose */

/* A message from one end of a flow to the other: the payload of a datagram for ARX_SERVICE_FLOWS. A SYNC,
 * PROBE or CLOSE is repeated until answered. Only the used part of `text` is sent. */
typedef struct arx_control {
  uint64_t token[2];
  uint64_t completed; /* CLOSE: messages that the closing end had completed */
  arx_fence fences[ARX_MAX_PATHS];
  arx_path back;                           /* SYNC: the path for the receiver's CTS frames */
  uint16_t direct_lane_ids[ARX_MAX_PATHS]; /* SYNC: the receiver's ids of a direct route's lanes */
  uint32_t epoch;
  uint16_t to_flow, from_flow;
  uint8_t type, fence_count, direct_count, unused;
  uint8_t quiesced;     /* CLOSE and CLOSED: none of the flow's writes is in flight */
  uint8_t lost, ending; /* CLOSE: what arx_flow_is_lost and arx_flow_how_ended give at the far end */
  uint8_t status;       /* CLOSE: with `text`, the error that the far end is to report */
  char text[ARX_ERROR_BYTES];
} arx_control;

/* A datagram is this header and a payload that no node on the way reads. It goes from socket to socket, and
 * can be lost. Either end is a node or, for ARX_SERVICE_STATUS, a client that is connected to that node. */
typedef struct arx_datagram_header {
  uint32_t magic, version;
  uint64_t job;
  uint64_t to, from;               /* nodes; a client's `from` is the node that it is connected to */
  uint32_t to_client, from_client; /* 1 + the id of the client's lane at that node, or 0 for the node */
  uint16_t service, hops_left;
  uint16_t urgent;   /* the datagram may use a socket's reserved room, and go to a frozen node */
  uint16_t any_lane; /* with no route, the datagram takes any lane that leads towards the node */
} arx_datagram_header;

enum { ARX_SERVICE_STATUS = 0, ARX_SERVICE_FLOWS = 255 }; /* the transport's own */

/* ---- Frames ---- */

typedef enum arx_frame_type { ARX_FRAME_DATA, ARX_FRAME_CTS } arx_frame_type;

/* The header of a frame. A piece of a message follows it, or some arx_cts entries. */
typedef struct arx_frame {
  uint64_t key;      /* the first half of the flow's token */
  uint64_t sequence; /* the number of the message, or of the first CTS entry's message */
  union {
    struct {
      uint32_t offset, total; /* of this piece in the message, and the message's size */
    } data;
    uint64_t completed; /* CTS: messages that have arrived whole */
  };
  uint32_t epoch, unused;
  uint16_t flow;
  uint8_t type, hops_left;
  uint16_t lane_ids[ARX_MAX_HOPS - 1]; /* the next lane is lane_ids[hops_left - 1] */
} arx_frame;

/* Clear-to-send: one posted receive. Address and rkeys are zero unless the route is *direct*: one RDMA hop.
 * `rkeys` then has a key for each of the route's lanes. */
typedef struct arx_cts {
  uint64_t address;
  uint32_t capacity, unused;
  uint32_t rkeys[ARX_MAX_PATHS];
} arx_cts;

enum {
  ARX_SMALL_BYTES = 512,
  ARX_CHUNK_BYTES = 64 << 10,
  ARX_BULK_BYTES = sizeof(arx_frame) + ARX_CHUNK_BYTES,
  ARX_SMALL_CREDITS = 48,
  ARX_BULK_CREDITS = 24,
  ARX_CTS_PER_FRAME = (ARX_SMALL_BYTES - sizeof(arx_frame)) / sizeof(arx_cts),
};

/* The immediate data of a write into a posted buffer. A message is sent as one slice or several
 * (flow/incast.c), and a slice as one write on each of some lanes. The last slice has a write on every lane
 * that the earlier slices used, and a lane keeps order. So once the last slice has arrived, all slices
 * have. */
typedef struct arx_write_tag {
  uint32_t flow, slot; /* the receiving flow's index, and the message's number modulo ARX_FLOW_DEPTH */
  uint32_t part;       /* in the last slice, the number of its writes; otherwise ARX_MORE_SLICES */
  uint32_t check;      /* ten bits of the flow's token */
} arx_write_tag;

enum { ARX_MORE_SLICES = 0 };

static inline uint32_t arx_write_check(const uint64_t token[2]) { return token[0] & 0x3ff; }

static inline uint32_t arx_write_tag_pack(arx_write_tag tag) {
  return tag.flow << 18 | tag.slot << 13 | tag.part << 10 | tag.check;
}

static inline arx_write_tag arx_write_tag_unpack(uint32_t bits) {
  arx_write_tag tag = {bits >> 18, bits >> 13 & 31, bits >> 10 & 7, bits & 0x3ff};
  return tag;
}

static_assert(ARX_MAX_FLOWS == 1 << 14 && ARX_FLOW_DEPTH == 1 << 5 && ARX_MAX_PATHS < 1 << 3,
              "arx_write_tag");
static_assert(sizeof(arx_identity) == 104 && sizeof(arx_hello) == 320, "arx_hello");
static_assert(sizeof(arx_handle) == ARX_HANDLE_BYTES, "arx_handle");
static_assert(sizeof(arx_envelope) == 8 && sizeof(arx_join) == 432, "arx_join");
static_assert(offsetof(arx_control, text) == 144, "arx_control");
static_assert(sizeof(arx_datagram_header) == 48, "arx_datagram_header");
static_assert(sizeof(arx_frame) == 64 && sizeof(arx_cts) == 32, "arx_frame");

#endif
