/* The fault `shuffle`: the order in which the parts of writes land.
 *
 * A write is cut into pieces at aligned addresses of its destination. They land in a random order, a random
 * number of them (a portion) at a time, and the portions of a queue pair's writes are mixed. Requests still
 * complete in order, each once all of it has landed. */
#ifndef ARX_TESTS_RIG_WIRE_SHUFFLE_H
#define ARX_TESTS_RIG_WIRE_SHUFFLE_H

#include "tests/rig/wire/queues.h"

/* The write that is to land its next portion: the queue's oldest request, or one that may overtake it. */
work *shuffle_choose(queue *q);

/* How many pieces that portion has. The first call for a write cuts it: into words if its destination is
 * `mapped`, and otherwise into longer pieces, since each then costs a system call. */
uint32_t shuffle_portion(work *w, bool mapped);

/* Where the piece that lands next lies in the write. */
typedef struct extent {
  uint64_t offset, bytes;
} extent;

extent shuffle_next(const work *w);

static inline bool shuffle_has_landed(const work *w) {
  return !w->bytes || (w->order.pieces && w->order.landed == w->order.pieces);
}

#endif
