/* Finds the neighbours, and follows this box's ports as they change. */
#ifndef ARX_TRANSPORT_DISCOVERY_H
#define ARX_TRANSPORT_DISCOVERY_H

#include "transport/lane.h"

arx_status arx_discovery_start(arx_fabric *f, arx_error *error);
void arx_discovery_stop(arx_fabric *f);

/* Takes a new reading of the ports. Lanes on one that went down or changed are failed. */
void arx_discovery_update(arx_fabric *f, const arx_ports *ports);

/* Whether the ports should be read again. Reading takes milliseconds, so it is done without the lock. */
bool arx_discovery_wants_scan(arx_fabric *f);

void arx_discovery_event(arx_fabric *f, arx_source source, uint32_t index);
void arx_discovery_tick(arx_fabric *f);
void arx_discovery_lane_ended(const arx_lane *lane);

/* Whether every neighbour heard so far has had its first chance of a lane. */
bool arx_discovery_settled(const arx_fabric *f);

/* For a handle: where this node listens. */
void arx_discovery_hints(const arx_fabric *f, arx_hint hints[ARX_HINTS]);

/* Dials a handle's node that no broadcast has found, if a socket lane to it is in order. */
void arx_discovery_follow(arx_fabric *f, const arx_handle *handle);

/* What a new reading of the ports should look for. A process on TCP changes to RDMA if that becomes usable
 * while nothing depends on its lanes, as when it started before its cables had a carrier. */
arx_link_choice arx_discovery_link(const arx_fabric *f);

#endif
