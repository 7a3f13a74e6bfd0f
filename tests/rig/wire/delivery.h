/* What the NIC does with a request: the checks that a real path and a real responder make, and the copy. */
#ifndef ARX_TESTS_RIG_WIRE_DELIVERY_H
#define ARX_TESTS_RIG_WIRE_DELIVERY_H

#include "tests/rig/wire/queues.h"

typedef enum progress { IDLE, BLOCKED, MOVED } progress;

/* Moves one burst of the queue's oldest request. */
progress deliver(queue *q);

#endif
