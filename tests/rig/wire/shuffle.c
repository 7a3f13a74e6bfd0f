#include "tests/rig/wire/shuffle.h"

#include "bench/scramble.h"
#include "tests/rig/wire/pacing.h"

/* The kernel may copy fewer than 8 bytes one by one, which would tear a word. */
enum { WORD = 4, LEAST_BY_SYSTEM_CALL = 8, MOST_SYSTEM_CALLS = 64, MOST_OVERTAKEN = 7 };

static uint64_t draw(const work *w) {
  static _Atomic uint64_t draws;
  return scramble(scramble(w->order.seed) + ++draws);
}

static uint64_t start_of(const work *w) { return w->wr.wr.rdma.remote_addr; }

static bool overlap(const work *a, const work *b) {
  return start_of(a) < start_of(b) + b->bytes && start_of(b) < start_of(a) + a->bytes;
}

/* A write overtakes only writes to other addresses, so that memory ends up as it would without the fault. */
static bool may_overtake(const queue *q, unsigned count) {
  const work *w = work_at(q, count);
  for (unsigned earlier = q->executed; earlier != count; earlier++)
    if (!work_at(q, earlier)->order.seed || overlap(work_at(q, earlier), w)) return false;
  return w->order.seed && !shuffle_has_landed(w);
}

work *shuffle_choose(queue *q) {
  work *oldest = work_at(q, q->executed);
  unsigned later = q->posted - q->executed - 1;
  unsigned chosen = q->executed + draw(oldest) % (1 + (later < MOST_OVERTAKEN ? later : MOST_OVERTAKEN));
  return may_overtake(q, chosen) ? work_at(q, chosen) : oldest;
}

static void cut(work *w, bool mapped) {
  uint32_t unit = mapped ? WORD : LEAST_BY_SYSTEM_CALL;
  while (!mapped && w->bytes / unit > MOST_SYSTEM_CALLS) unit *= 2;
  w->order.unit = unit;
  w->order.pieces = (start_of(w) % unit + w->bytes + unit - 1) / unit;
  w->order.seed = draw(w) | 1;
}

/* Each portion takes a random share of the rest, so a write often lingers with only a word or two missing. */
uint32_t shuffle_portion(work *w, bool mapped) {
  if (!w->order.pieces) cut(w, mapped);
  uint32_t pieces = 1 + draw(w) % (w->order.pieces - w->order.landed), most = 1 + BURST_BYTES / w->order.unit;
  return pieces < most ? pieces : most;
}

/* A permutation of [0, count). Each step permutes the numbers of `bits` bits, and is repeated until the
 * result is in range. */
static uint64_t permute(uint64_t index, uint64_t count, uint64_t key) {
  int bits = 64 - __builtin_clzll(count);
  do {
    for (int shift = 0; shift < 48; shift += 16) {
      index = (index * (key >> shift | 1) + (key >> (shift + 8))) & ((UINT64_C(1) << bits) - 1);
      index ^= index >> (bits + 1) / 2;
    }
  } while (index >= count);
  return index;
}

extent shuffle_next(const work *w) {
  uint64_t unit = w->order.unit, skew = start_of(w) % unit;
  uint64_t first = permute(w->order.landed, w->order.pieces, w->order.seed) * unit, end = first + unit - skew;
  first = first ? first - skew : 0;
  return (extent){first, (end < w->bytes ? end : w->bytes) - first};
}
