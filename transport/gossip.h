/* Keeps the map: each node floods an account of its own lanes, again on every change. */
#ifndef ARX_TRANSPORT_GOSSIP_H
#define ARX_TRANSPORT_GOSSIP_H

#include "transport/lane.h"

/* This node's lanes, flags or relays may have changed. */
void arx_gossip_self_changed(arx_fabric *f);

/* Tells a new neighbour of every node within reach. */
void arx_gossip_greet(arx_lane *lane);

/* False if the message is malformed. */
bool arx_gossip_heard(const arx_lane *lane, const void *data, size_t bytes);

void arx_gossip_tick(arx_fabric *f);

/* Never NULL: with no way there, the route has no paths. Valid until the map changes. */
const arx_route *arx_route_to(arx_fabric *f, uint64_t node);

#endif
