/* The flow layer: ordered messages between two nodes, whatever happens to the lanes between them.
 *
 * The receiver sends a clear-to-send (CTS) for each posted buffer, and the sender sends a message only once
 * it has the CTS, so data never waits at the receiver or in a relay. An *epoch* is the time for which a flow
 * keeps one route. To change route, the sender starts a new epoch with a SYNC, and the receiver's first CTS
 * frame in that epoch says which message to resume from. docs/internals.md defines the other words. */
#ifndef ARX_TRANSPORT_FLOW_FLOW_H
#define ARX_TRANSPORT_FLOW_FLOW_H

#include "transport/forward/forward.h"

typedef struct arx_flows {
  arx_context *context;
  arx_links *links;
  arx_wireup *wireup;
  arx_forward *forward;
  arx_flow *first_active, *last_active; /* the flows that have something to send */
  LIST_HEAD(, arx_flow) withdrawing;    /* the flows with withdrawn receives (region.c) */
  bool delivering;                      /* a thread is in arx_flows_deliver */
  pthread_mutex_t copy_lock;            /* held by that thread while it copies */
  uint16_t last_index;
  LIST_HEAD(, arx_flow) all;
  arx_flow *at[ARX_MAX_FLOWS]; /* by index */
} arx_flows;

/* A flow's state only moves down this list, except from OPEN back to SYNCING. */
typedef enum arx_flow_state {
  ARX_FLOW_LISTENING,  /* a receiver that does not know its sender */
  ARX_FLOW_CONNECTING, /* the peer is known, but no epoch has begun */
  ARX_FLOW_SYNCING,    /* an epoch has begun, and its first CTS frame is yet to come, or to be sent */
  ARX_FLOW_OPEN,
  ARX_FLOW_DRAINING, /* the peer has closed; `error` takes effect at message `peer_final` */
  ARX_FLOW_FAILED,
  ARX_FLOW_RELEASED, /* closed by its owner, and freed once the peer knows */
} arx_flow_state;

struct arx_request {
  arx_flow *flow;
  uint64_t sequence;
  char *data;
  arx_region *region;
  uint32_t bytes;     /* a send's size, or a receive's capacity */
  uint32_t moved;     /* bytes sent, or received, in this epoch */
  uint32_t in_flight; /* packets whose bodies a link may still read */
  uint32_t pieces;    /* RDMA writes: unfinished (sender), or seen of the last slice (receiver) */
  bool landed;        /* the whole message is in the receiver's buffer */
  atomic_bool in_use; /* from posting until arx_test reports it */
};

struct arx_flow {
  /* The fields that threads read without the lock, with acquire loads. The release store of `completed`
   * publishes the messages before it, and that of `status` publishes `error`, `ending` and `lost`. */
  _Atomic uint64_t completed; /* messages done so far */
  _Atomic(arx_status) status;
  atomic_bool connected;
  _Atomic uint64_t awaited; /* 1 + the sequence number last passed to arx_await */
  atomic_uint polls_seen;   /* the fabric's caller_polls, for arx_progress_for */

  arx_context *context;
  arx_flows *flows;
  arx_flow_state state;
  bool is_sender, batches_cts, preposted;
  bool active;           /* the flow is in the list that starts at first_active */
  bool copy_in_progress; /* a thread in arx_flows_deliver is copying into one of its receives */
  uint16_t index, peer_index;
  uint32_t epoch;       /* 0 until the first epoch begins */
  uint64_t token[2];    /* a random secret from the handle, which authenticates the other end */
  uint64_t posted;      /* messages posted so far */
  uint64_t cleared;     /* messages whose CTS the receiver has sent, or the sender has got */
  uint64_t issued;      /* at the sender: messages sent whole in this epoch */
  uint64_t acked;       /* messages reported to the sender as arrived */
  uint32_t last_bytes;  /* of the message that arrived last */
  unsigned next_path;   /* the path of `route` to try first for the next data frame or stripe */
  bool relay_has_left;  /* the route before this one went through a node that was exiting */
  bool has_lane_offset; /* see arx_flow_set_lane_offset */
  unsigned lane_offset;
  arx_flow *next_active;
  LIST_ENTRY(arx_flow) in_all, in_withdrawing;
  arx_route route; /* the receiver has only `back`, `direct` and a direct route's paths */
  arx_request requests[ARX_FLOW_DEPTH];
  arx_cts cts[ARX_FLOW_DEPTH]; /* at the sender: the CTS for each message */
  LIST_HEAD(, arx_region) regions;

  /* The lanes on which the last open epoch sent RDMA writes, which the next epoch must wait for (arx_fence).
   * `fences` has the receiver's ids for them, and `fence_lanes` the sender's. */
  size_t fence_count;
  arx_fence fences[ARX_MAX_PATHS];
  uint16_t fence_lanes[ARX_MAX_PATHS];

  arx_node_address peer_address; /* kept, since the peer may drop off the map */
  uint64_t peer;
  const void *owner;            /* the tag given to arx_connect_poll */
  bool owned;                   /* arx_connect_poll began the flow (`owner` may still be NULL) */
  uint64_t polled_at;           /* the last arx_connect_poll, while that attempt is pending; or 0 */
  int only_lane;                /* the id of the only lane that it may use, or -1 */
  uint64_t made_at, heard_at;   /* the time limit on the peer's silence runs from `heard_at` */
  uint64_t waiting_since;       /* when its owner began to wait for the other end, or 0 */
  uint64_t retry_at, retry_gap; /* of the control message that is being repeated */

  /* How the flow ended */
  bool owes_close; /* the peer must be told; the CLOSE is repeated until it is answered */
  bool close_sent; /* a CLOSE has gone out, so its reason can no longer change */
  arx_flow_ending ending,
      peer_ending;     /* arx_flow_how_ended at this end, and what the CLOSE tells the other */
  bool lost;           /* the cause is a process that has ended or is out of reach */
  bool peer_quiesced;  /* the peer has closed, and none of its writes is in flight */
  uint64_t peer_final; /* the messages that the peer had completed when it closed */
  uintptr_t withdrawn_start, withdrawn_end; /* spans the receives that were withdrawn; see region.c */
  arx_error error, close_reason;
};

#define ARX_EACH_FLOW(flows, flow) \
  for (arx_flow *flow = LIST_FIRST(&(flows)->all); flow; flow = LIST_NEXT(flow, in_all)) /* NOLINT */

static inline bool arx_flow_failed(const arx_flow *flow) { return flow->state >= ARX_FLOW_FAILED; }

/* ---- One flow ---- */

/* As arx_listen and arx_connect_over. */
arx_status arx_flow_listen(arx_flows *flows, unsigned flags, void *handle, arx_flow **flow, arx_error *error);
arx_status arx_flow_connect(arx_flows *flows, const arx_handle *handle, int lane, arx_flow **flow,
                            arx_error *error);

arx_status arx_flow_post(arx_flow *flow, bool is_send, void *data, size_t bytes, arx_region *region,
                         arx_request **request);

/* Fails the flow, with the same error at both ends. Does nothing if the flow has failed already. */
void arx_flow_end(arx_flow *flow, const arx_error *error, bool lost);

/* Closes the flow for its owner. The flow is freed once the peer knows. */
void arx_flow_release(arx_flow *flow, const arx_error *reason);

arx_status arx_region_add(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error);
void arx_region_remove(arx_flow *flow, arx_region *region);

/* Stops late writes into *withdrawn* receives: those that were pending when their region was removed.
 * Deregistering normally stops such writes. If another flow keeps the memory registered, this call closes the
 * lanes that it is registered with. Call it after removing regions. */
void arx_regions_fence(arx_flows *flows);

/* ---- All flows ---- */

/* Lets the active flows send. Returns whether any did. */
bool arx_flows_pump(arx_flows *flows);

/* Whether long frames wait for arx_flows_deliver, and no thread is in it. */
static inline bool arx_flows_may_deliver(const arx_flows *flows) {
  return flows->forward->first_arrived && !flows->delivering;
}

/* Copies some of those frames into their receives. It releases the lock meanwhile. */
void arx_flows_deliver(arx_flows *flows);
void arx_flows_tick(arx_flows *flows, bool routes_changed);

/* Adds the flows' part to this node's link-state record: whether it is busy, and which relays it uses. */
void arx_flows_describe(const arx_flows *flows, arx_node *node);

/* arx_flows_leave fails all flows, because the process exits. arx_flows_owe_close says whether a peer has yet
 * to be told of that, in which case the exit should wait briefly. */
void arx_flows_leave(arx_flows *flows);
bool arx_flows_owe_close(const arx_flows *flows);

/* ---- Callbacks from the layers below ---- */

void arx_flows_frame(arx_flows *flows, const arx_frame *frame, const char *body, uint32_t bytes);
void arx_flows_write(arx_flows *flows, arx_lane *lane, uint32_t immediate, uint32_t bytes);
/* Acts on a control message. False if the message is malformed. */
bool arx_flows_control(arx_flows *flows, uint64_t from, const void *data, size_t bytes);

/* A link has finished with a piece of a send. */
void arx_request_finished(arx_request *request, uint32_t epoch, bool sent);

#endif
