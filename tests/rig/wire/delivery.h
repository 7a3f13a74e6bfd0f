/* What the NIC does with a request: the checks that a real path and a real responder make, and the copy. */
#ifndef ARX_TESTS_RIG_WIRE_DELIVERY_H
#define ARX_TESTS_RIG_WIRE_DELIVERY_H

#include "tests/rig/wire/queues.h"
#include "tests/rig/wire/views.h"
#include "tests/rig/wire/visit.h"

typedef enum progress { IDLE, BLOCKED, MOVED } progress;

/* What a NIC thread keeps between requests. */
typedef struct courier {
  visitor *visitor;
  views views;
} courier;

/* Moves one burst of the queue's oldest request; there must be one. */
progress deliver(courier *c, queue *q);

#endif
