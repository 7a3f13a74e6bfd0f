/* What the simulation needs of a fabric's state, which C++ cannot include. */
#ifndef ARX_TESTS_TRANSPORT_SIM_INSIDE_H
#define ARX_TESTS_TRANSPORT_SIM_INSIDE_H

#include "transport/instance.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct inside {
  uint64_t due, poll_until;
  size_t lanes;      /* in any state */
  size_t waiting;    /* frames in its relay */
  size_t least_room; /* on a lane's socket */
} inside;

arx_fabric *inside_new(const arx_host *host);
inside inside_look(const arx_fabric *f);
bool inside_has_failed(const arx_flow *flow); /* without the lock */

/* Frees what a real process leaves to its kernel. */
void inside_free(arx_fabric *f);

#ifdef __cplusplus
}
#endif
#endif
