/* The thread that plays the NIC, named "wire-nic": one for the process, or one for each PCIe root. It does
 * the sends after post_send has returned, and unpacks the parcels that arrive. */
#ifndef ARX_TESTS_RIG_WIRE_NIC_H
#define ARX_TESTS_RIG_WIRE_NIC_H

#include "tests/rig/wire/queues.h"

void nic_add(queue *q);

/* Once it returns, the thread has let go of the queue. */
void nic_remove(queue *q);

/* Waits for every copy under way to or from the domain's regions, by this NIC or a peer's. */
void nic_fence(const struct ibv_pd *pd);

/* A request was posted. */
void nic_wake(const queue *q);

#endif
