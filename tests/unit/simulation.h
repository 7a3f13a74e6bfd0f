/* Several fabrics in one process, joined by simulated lanes. The relay, the flows, the gossip and the
 * notes are the product's; the simulation decides when each packet moves and when a lane is cut. */
#ifndef ARX_TESTS_UNIT_SIMULATION_H
#define ARX_TESTS_UNIT_SIMULATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct simulation simulation;

simulation *simulation_new(int nodes, uint64_t seed);
void simulation_free(simulation *sim);

/* Returns the lane's number. An RDMA lane writes into posted buffers; any other carries frames only. */
int simulation_connect(simulation *sim, int a, int b, bool rdma);

/* One end learns of the cut at once. The other goes on taking what was in flight until it learns too. */
void simulation_cut(simulation *sim, int lane);

/* A paused node does nothing, and takes no packet. */
void simulation_pause(simulation *sim, int node, bool paused);

/* The chance, in percent, that a frame on a lane is damaged. */
void simulation_damage(simulation *sim, int percent);

/* Has a random node send a neighbour a damaged note, account or envelope. */
void simulation_garble(simulation *sim);

/* A random node takes a few packets and does its work. */
void simulation_step(simulation *sim);

void simulation_flow(simulation *sim, int from, int to, arx_flow **sender, arx_flow **receiver);
arx_region *simulation_register(arx_flow *flow, void *start, size_t bytes);
arx_status simulation_post(arx_flow *flow, void *data, size_t bytes, arx_region *region,
                           arx_request **request);

/* Bytes of messages that the first end of a lane has sent. */
uint64_t simulation_sent(const simulation *sim, int lane);

/* Frames that wait in some relay. */
unsigned simulation_held(const simulation *sim);

#ifdef __cplusplus
}
#endif
#endif
