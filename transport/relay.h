/* Frames: the credits that admit them to a lane, and passing them on for others. */
#ifndef ARX_TRANSPORT_RELAY_H
#define ARX_TRANSPORT_RELAY_H

#include "transport/lane.h"

/* Gives a new lane its slots for small frames. Bulk slots are granted when the far end asks. */
arx_status arx_relay_open(arx_lane *lane, arx_error *error);
void arx_relay_grant_bulk(arx_lane *lane);

/* The path's first lane, if a frame may enter it now. */
arx_lane *arx_relay_admit(arx_fabric *f, const arx_path *path, arx_queue channel);

/* Sends a packet whose head starts with an arx_frame, over the lane that arx_relay_admit gave. */
void arx_relay_send(arx_lane *lane, const arx_path *path, arx_queue channel, arx_packet *packet);

/* From a link: returned credits, and a frame unless `bytes` is 0. `slot` holds the frame, or is NULL if
 * the frame is in the link's own buffer. */
void arx_relay_arrived(arx_lane *lane, arx_queue channel, uint32_t credits, const char *data, uint32_t bytes,
                       arx_slot *slot);

/* A frame that was to be passed on has left, or is dropped. */
void arx_relay_release(arx_slot *slot);

/* Each returns whether it sent anything. */
bool arx_relay_forward(arx_lane *lane);
bool arx_relay_return_credits(arx_lane *lane);

void arx_relay_drop_waiting(arx_lane *lane);
void arx_relay_free(arx_lane *lane);

#endif
