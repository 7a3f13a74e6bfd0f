/* The forwarding layer: sends frames and datagrams to a node any number of hops away, and relays those of
 * others. A *frame* is a CTS or a piece of a message (arx_frame). It arrives in a receive buffer, a *slot*,
 * and a lane's sender holds one *credit* for each free slot. Frames and datagrams can be lost when a lane
 * fails. */
#ifndef ARX_TRANSPORT_FORWARD_FORWARD_H
#define ARX_TRANSPORT_FORWARD_FORWARD_H

#include "transport/wireup/wireup.h"

typedef struct arx_forward {
  arx_context *context;
  arx_links *links;
  arx_wireup *wireup;
  /* Callbacks for what is addressed to this node. A frame of LONG_FRAME bytes or more (relay.c) that is in a
   * slot is not passed to `deliver`: it joins the list at first_arrived, to be copied without the lock. */
  void (*deliver)(arx_context *context, const arx_frame *frame, const char *body, uint32_t bytes);
  bool (*deliver_datagram)(arx_context *context, const arx_datagram_header *header, const void *payload,
                           size_t bytes);
  arx_rx_slot *first_arrived, *last_arrived;
  size_t waiting;      /* frames in the relay's queues */
  uint64_t relayed_at; /* when the last frame to relay came, or 0 if none has */
} arx_forward;

/* ---- Frames, each of which spends one of its lane's credits ---- */

/* The first lane of the path (topology/route.h) if a frame may enter it now, or else NULL. */
arx_lane *arx_forward_admit(const arx_forward *forward, const arx_path *path, arx_queue queue);

/* Sends a packet whose head starts with an arx_frame, over the lane that arx_forward_admit gave. */
void arx_forward_send(arx_lane *lane, const arx_path *path, arx_queue queue, arx_packet *packet);

/* Removes the first slot from the list at first_arrived, which must not be empty. Pass the slot to
 * arx_forward_release afterwards. */
arx_rx_slot *arx_forward_take_arrived(arx_forward *forward);

/* Each returns whether it sent anything. */
bool arx_forward_relay(arx_forward *forward);
bool arx_forward_return_credits(arx_forward *forward);

/* ---- Datagrams, which go from socket to socket on any route ---- */

/* Sends a datagram, or drops it if there is no route or no room. The caller sets the header's destination,
 * service, `urgent` and `any_lane`. */
void arx_forward_datagram(arx_forward *forward, arx_datagram_header header, const void *payload,
                          size_t bytes);

/* Delivers a datagram or passes it on. False if this layer, or `deliver_datagram`, finds it malformed. */
bool arx_forward_datagram_arrived(arx_forward *forward, arx_lane *lane, const char *data, size_t bytes);

/* ---- Callbacks from the link layer, as in arx_link_callbacks ---- */

/* Gives a new lane its slots for small frames. Bulk slots are granted when the far end asks. */
arx_status arx_forward_opened(arx_forward *forward, arx_lane *lane, arx_error *error);
void arx_forward_grant_bulk(arx_lane *lane);
void arx_forward_frame(arx_lane *lane, arx_queue queue, uint32_t credits, const char *data, uint32_t bytes,
                       arx_rx_slot *slot);

/* Frees a slot whose frame has been relayed, copied or dropped. */
void arx_forward_release(arx_rx_slot *slot);
void arx_forward_closed(arx_lane *lane);
bool arx_forward_forget(arx_lane *lane);

#endif
