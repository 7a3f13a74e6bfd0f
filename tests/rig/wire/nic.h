/* The thread that plays the NIC, named "wire-nic". It does a process's sends after post_send has returned. */
#ifndef ARX_TESTS_RIG_WIRE_NIC_H
#define ARX_TESTS_RIG_WIRE_NIC_H

#include "tests/rig/wire/queues.h"

void nic_add(queue *q);

/* Once it returns, the thread has let go of the queue. */
void nic_remove(queue *q);

/* Waits for every copy under way to or from the domain's regions, by this NIC or a peer's. */
void nic_fence(const struct ibv_pd *pd);

/* A request was posted. */
void nic_wake(void);

#endif
