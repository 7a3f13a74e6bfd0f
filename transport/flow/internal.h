/* What the flow layer's files share. Each file calls only those that are listed before it here. */
#ifndef ARX_TRANSPORT_FLOW_INTERNAL_H
#define ARX_TRANSPORT_FLOW_INTERNAL_H

#include "transport/flow/flow.h"

#define ARX_FIRST_RETRY (100 * ARX_MS)

struct arx_region {
  LIST_ENTRY(arx_region) in_flow;
  arx_memory *memory;
};

static inline uint64_t arx_flow_completed(const arx_flow *flow) {
  return atomic_load_explicit(&flow->completed, memory_order_relaxed);
}

static inline arx_request *arx_flow_request(arx_flow *flow, uint64_t sequence) {
  return &flow->requests[sequence % ARX_FLOW_DEPTH];
}

/* ---- What both ends do (state.c) ---- */

/* As arx_flow_end, but the peer's error names this box as the one that reports it. */
void arx_flow_fail(arx_flow *flow, arx_status status, const char *format, ...) ARX_PRINTF(3);

/* Reports the messages before `completed` as done. */
void arx_flow_advance(arx_flow *flow, uint64_t completed);

/* Queues the flow for arx_flows_pump, because it has something to send. */
void arx_flow_activate(arx_flow *flow);

/* Whether a link may still read one of the flow's messages. */
bool arx_flow_in_flight(const arx_flow *flow);

/* Sends a control message to node `to`. `reason` may be NULL. */
void arx_control_send(arx_flows *flows, uint64_t to, arx_control *control, const arx_error *reason);

/* Addresses a control message to the flow's other end, and sends it. */
void arx_flow_send_control(const arx_flow *flow, arx_control *control);
void arx_flow_send_close(arx_flow *flow);

/* ---- Memory (region.c) ---- */

/* Forgets the flow's withdrawn receives (flow.h), and fails the lanes that could still write to them. */
void arx_regions_end_withdrawal(arx_flow *flow);

/* Registers the request's memory with the lane, if need be. Failure fails the flow or the lane. */
bool arx_request_attach(const arx_request *request, arx_lane *lane);

/* ---- stripes.c ---- */

/* A stripe is the part of a long message that goes on one lane. It is long enough to be worth a request of
 * its own, and never splits a 128-byte line of LL128. */
enum { ARX_MIN_STRIPE = 32 << 10, ARX_STRIPE_UNIT = 128 };

/* The sizes of a message's stripes. They go on consecutive lanes from `first`, wrapping round. */
typedef struct arx_stripes {
  unsigned first, count;
  uint32_t bytes[ARX_MAX_PATHS];
} arx_stripes;

/* `turn` counts the flow's plans. */
arx_stripes arx_stripes_plan(arx_lane *const *lanes, unsigned count, uint32_t bytes, unsigned turn);

/* A message under ARX_LONG_MESSAGE is one write, on the lane that arx_stripes_choose returns. The bound on
 * incast never delays it. */
enum { ARX_LONG_MESSAGE = 2 * ARX_MIN_STRIPE };
unsigned arx_stripes_choose(arx_lane *const *lanes, unsigned count, const arx_request *request);

/* ---- incast.c ---- */

/* Sets each lane's `share` from the map. */
void arx_incast_set_shares(arx_flows *flows);

/* How many of a long message's `left` unsent bytes may be written now, as one slice. 0 means wait. */
uint32_t arx_incast_admit(arx_lane *const *lanes, unsigned count, uint32_t left);

/* ---- The sending end (sender.c) ---- */

typedef struct arx_pumped {
  bool sent, more; /* `more`: the flow has more to send, but no room or no credits */
} arx_pumped;

arx_pumped arx_sender_pump(arx_flow *flow);
void arx_sender_cts(arx_flow *flow, const arx_frame *frame, const char *body, uint32_t bytes);
void arx_sender_acked(arx_flow *flow, uint64_t completed);

/* Moves the flow to `route` and starts a new epoch, unless the flow is on that route already. */
void arx_sender_set_route(arx_flow *flow, const arx_route *route);
void arx_sender_sync(arx_flow *flow);

/* ---- The receiving end (receiver.c) ---- */

arx_pumped arx_receiver_pump(arx_flow *flow);
void arx_receiver_sync(arx_flow *flow, const arx_control *control);

/* The steps before and after a data frame's copy. The first fails the flow if the frame does not fit. */
bool arx_receiver_accepts(arx_flow *flow, const arx_frame *frame, uint32_t bytes);
void arx_receiver_copied(arx_flow *flow, const arx_frame *frame, uint32_t bytes);

/* ---- flow.c ---- */

void arx_flow_free(arx_flow *flow);

#endif
