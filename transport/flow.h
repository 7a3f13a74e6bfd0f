/* A flow's two ends.
 *
 * The receiver offers each buffer that is posted, and the sender sends only into offers, so data never
 * waits at the receiver or in a relay. A flow's route holds for one epoch. To change it the sender starts
 * a new epoch with a SYNC note, and the receiver's first offers in that epoch say where to go on from. */
#ifndef ARX_TRANSPORT_FLOW_H
#define ARX_TRANSPORT_FLOW_H

#include "transport/lane.h"

struct arx_region {
  arx_region *next;
  arx_memory *memory;
};

struct arx_request {
  arx_flow *flow;
  uint64_t sequence;
  char *data;
  arx_region *region;
  uint32_t bytes;     /* a send's size, or a receive's capacity */
  uint32_t moved;     /* bytes sent, or received, in this epoch */
  uint32_t in_flight; /* packets whose bodies a link may still read */
  uint32_t pieces;    /* of a direct write: those the sender awaits, or those the receiver has seen */
  bool landed;        /* all of it is in the receiver's buffer */
  atomic_bool in_use;
};

struct arx_flow {
  /* arx_test loads these two with acquire and no lock. The release store of `completed` publishes the
   * messages before it, and that of `status` publishes `error`. */
  _Atomic uint64_t completed;
  _Atomic(arx_status) status;
  atomic_bool met;

  arx_fabric *fabric;
  bool sends, batches_offers, active, closed;
  bool syncing; /* a new epoch has begun, and its first offers are yet to come, or to be sent */
  uint16_t index, peer_index;
  uint32_t epoch;
  uint64_t token[2];
  uint64_t posted;     /* messages, as are the next three */
  uint64_t offered;    /* that the sender has been told of */
  uint64_t issued;     /* the sender: sent whole in this epoch */
  uint64_t acked;      /* that the sender has been told have arrived */
  uint32_t last_bytes; /* of the message that arrived last */
  unsigned next_path;
  arx_flow *next_active, *next, *previous;
  arx_route route; /* at the receiver, only `direct`, the direct lanes and `back` */
  arx_request requests[ARX_FLOW_DEPTH];
  arx_offer offers[ARX_FLOW_DEPTH]; /* the sender's */
  arx_region *regions;

  /* The direct lanes of the last epoch that carried data, as both ends call them */
  size_t fence_count;
  arx_fence fences[ARX_MAX_PATHS];
  uint16_t fence_lanes[ARX_MAX_PATHS];

  arx_handle handle; /* the sender's copy */
  uint64_t peer;
  char peer_name[ARX_NAME_BYTES];
  const void *owner;  /* of an attempt of arx_connect_poll's */
  bool owned;         /* it began as such an attempt, whose owner may be NULL */
  uint64_t polled_at; /* 0 unless the flow is such an attempt */
  int only_lane;      /* the label that a survey's flow keeps to, or -1 */
  uint64_t waiting_since, heard_at, retry_at, retry_gap;

  bool peer_closed;   /* then `error` holds why, and takes effect at message `peer_final` */
  bool owes_farewell; /* a CLOSE note is yet to be acknowledged */
  bool said_farewell;
  arx_flow_ending ending; /* published with `error` */
  uint8_t farewell_kind;  /* ARX_NOTE_LEFT, ARX_NOTE_EXPLAINED or 0 */
  bool lost;              /* as ARX_NOTE_LOST; published with `error` */
  bool peer_is_still;     /* it has closed, and none of its writes is on its way */
  uint64_t peer_final;
  uintptr_t withdrawn_start, withdrawn_end; /* spans the offers that were withdrawn; see region.c */
  arx_error error, farewell;
};

#define ARX_EACH_FLOW(f, flow) for (arx_flow *flow = (f)->flows; flow; flow = (flow)->next) /* NOLINT */

static inline bool arx_flow_failed(const arx_flow *flow) {
  return atomic_load_explicit(&flow->status, memory_order_relaxed) != ARX_OK;
}

static inline uint64_t arx_flow_completed(const arx_flow *flow) {
  return atomic_load_explicit(&flow->completed, memory_order_relaxed);
}

static inline arx_request *arx_flow_request(arx_flow *flow, uint64_t sequence) {
  return &flow->requests[sequence % ARX_FLOW_DEPTH];
}

/* ---- Both ends (flow.c) ---- */

arx_flow *arx_flow_new(arx_fabric *f, arx_error *error);
void arx_flow_free(arx_flow *flow);

/* Fails the flow and tells the peer. */
void arx_flow_fail(arx_flow *flow, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* The same, with the words for each end given. */
void arx_flow_end(arx_flow *flow, const arx_error *here, const arx_error *there);

/* Nobody holds the flow any more. It is freed once its peer has been told. */
void arx_flow_let_go(arx_flow *flow, const arx_error *reason);

/* Reports the messages before `completed` as done. */
void arx_flow_advance(arx_flow *flow, uint64_t completed);

arx_status arx_flow_post(arx_flow *flow, void *data, size_t bytes, arx_region *region, arx_request **request);

/* The flow has something to send; arx_flows_pump will. */
void arx_flow_activate(arx_flow *flow);
bool arx_flows_pump(arx_fabric *f);

/* A frame for this node. */
void arx_flow_frame(arx_fabric *f, const arx_frame *frame, const char *body, uint32_t bytes);

/* ---- Memory (region.c) ---- */

arx_status arx_region_add(arx_flow *flow, void *start, size_t bytes, arx_region **region, arx_error *error);
void arx_region_remove(arx_flow *flow, arx_region *region);

/* Follows the removal of regions. Deregistering stops writes into withdrawn offers; this stops them
 * where other flows keep the same memory registered. */
void arx_regions_fence(arx_fabric *f);

/* Renews the lanes on which a write into one of the flow's withdrawn offers could still come. */
void arx_regions_forget(arx_flow *flow);

/* Registers the request's memory with the lane, if need be. Failure fails the flow or the lane. */
bool arx_request_attach(const arx_request *request, const arx_lane *lane);

/* ---- Time limits and farewells (flow_watch.c) ---- */

/* Whether a link may still read one of the flow's messages. */
bool arx_flow_in_flight(const arx_flow *flow);

void arx_flow_send_farewell(arx_flow *flow);
void arx_flows_tick(arx_fabric *f);

/* ---- The sending end (sender.c) ---- */

typedef struct arx_pumped {
  bool sent, more; /* `more`: it stopped for lack of room or credits */
} arx_pumped;

arx_pumped arx_sender_pump(arx_flow *flow);
void arx_sender_offers(arx_flow *flow, const arx_frame *frame, const char *body, uint32_t bytes);
void arx_sender_piece_done(arx_request *request, uint32_t epoch, bool sent);
void arx_sender_acked(arx_flow *flow, uint64_t completed);

/* Starts a new epoch if the route is not the flow's. */
void arx_sender_adopt(arx_flow *flow, const arx_route *route);
void arx_sender_sync(arx_flow *flow);

/* ---- The receiving end (receiver.c) ---- */

arx_pumped arx_receiver_pump(arx_flow *flow);
void arx_receiver_sync(arx_flow *flow, const arx_note *note);
void arx_receiver_data(arx_flow *flow, const arx_frame *frame, const char *body, uint32_t bytes);
void arx_receiver_write(const arx_lane *lane, arx_write_tag tag, uint32_t bytes);

#endif
