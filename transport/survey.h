/* For tools that look at the fabric itself, and have no bootstrap to find each other by. */
#ifndef ARX_TRANSPORT_SURVEY_H
#define ARX_TRANSPORT_SURVEY_H

#include "topology/route.h"
#include "transport/fabric.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_LETTER_BYTES = ARX_ERROR_BYTES };

/* Copies the map; node 0 is this process. It may hold nodes that are out of reach. */
void arx_survey_map(arx_map *map);

/* arx_connect, over the lane with this label alone; with -1, over any. The listener is at its far end. */
arx_status arx_connect_over(const void *handle, int lane, arx_flow **flow, arx_error *error);

/* From now on this node takes letters, and shows ARX_NODE_SURVEYS in the map. */
arx_status arx_survey_join(arx_error *error);

/* A letter can be lost, as when there is no route yet or 256 wait unread: repeat it until answered. */
void arx_letter_send(uint64_t to, const void *data, size_t bytes);

/* False when there is none. */
bool arx_letter_take(uint64_t *from, char data[ARX_LETTER_BYTES], size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
