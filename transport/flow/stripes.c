/* How a message is shared out among the lanes to a neighbour. */
#include "transport/flow/internal.h"

enum { FULL_WEIGHT = 128 };

/* Weights the lanes by speed. Returns false, and leaves `weights` alone, if the slowest lane takes at most
 * 1.5 times as long as the fastest: such a difference may be noise. */
static inline bool weigh_if_unequal(arx_lane *const *lanes, unsigned count, uint64_t weights[ARX_MAX_PATHS]) {
  uint64_t times[ARX_MAX_PATHS], min = UINT64_MAX, max = 0;
  bool measured = true;
  for (unsigned i = 0; i < count; i++) measured &= lanes[i]->ns_per_mib != 0;
  for (unsigned i = 0; i < count; i++) {
    times[i] = (measured ? lanes[i]->ns_per_mib : lanes[i]->nominal_ns_per_mib) | 1;
    if (times[i] < min) min = times[i];
    if (times[i] > max) max = times[i];
  }
  if (2 * max <= 3 * min) return false;
  /* Stripes whose completions are polled together seem to take equally long, which confirms any weights. So
   * the fastest lane gets a sixteenth too little, and a difference that is not real fades. */
  for (unsigned i = 0; i < count; i++)
    weights[i] = times[i] == min ? FULL_WEIGHT - FULL_WEIGHT / 16 : 1 + min * (FULL_WEIGHT - 1) / times[i];
  return true;
}

/* Lowest first: lanes on a root other than `last_root`, and among those the one that wrote longest ago. */
static uint64_t turn_order(const arx_lane *lane, unsigned last_root) {
  return lane->turn | (uint64_t)(lane->port.root == last_root) << 63;
}

/* Chooses among equally fast lanes. PCIe roots take turns, whichever peers their lanes lead to, and so do the
 * lanes of one root. An empty message does not use up a turn. A lane loses its turn if its bytes in
 * flight exceed another's by more than twice `bytes`. */
static inline unsigned first_of_equals(arx_lane *const *lanes, unsigned count, uint64_t bytes,
                                       unsigned last_root) {
  unsigned first = 0;
  for (unsigned i = 1; i < count; i++)
    if (turn_order(lanes[i], last_root) < turn_order(lanes[first], last_root)) first = i;
  for (unsigned i = 0; i < count; i++)
    if (lanes[i]->bytes_in_flight + 2 * bytes < lanes[first]->bytes_in_flight) first = i;
  return first;
}

static unsigned first_to_finish(arx_lane *const *lanes, unsigned count, uint64_t bytes,
                                const uint64_t *weights) {
  unsigned first = 0;
  for (unsigned i = 1; i < count; i++)
    if ((lanes[i]->bytes_in_flight + bytes) * weights[first] <
        (lanes[first]->bytes_in_flight + bytes) * weights[i])
      first = i;
  return first;
}

static inline unsigned first_lane(arx_lane *const *lanes, unsigned count, uint32_t bytes, unsigned last_root,
                                  uint64_t *weights) {
  return weigh_if_unequal(lanes, count, weights) ? first_to_finish(lanes, count, bytes, weights)
                                                 : first_of_equals(lanes, count, bytes, last_root);
}

unsigned arx_stripes_choose(arx_lane *const *lanes, unsigned count, const arx_request *request) {
  const arx_flow *flow = request->flow;
  uint64_t weights[ARX_MAX_PATHS];
  unsigned last_root =
      flow->has_lane_offset ? (request->sequence + flow->lane_offset) % 2 : lanes[0]->links->last_root;
  return first_lane(lanes, count, request->bytes, last_root, weights);
}

arx_stripes arx_stripes_plan(arx_lane *const *lanes, unsigned count, uint32_t bytes, unsigned turn) {
  uint64_t weights[ARX_MAX_PATHS] = {1, 1, 1, 1};
  arx_stripes plan = {.first = first_lane(lanes, count, bytes, lanes[0]->links->last_root, weights),
                      .count = bytes / ARX_MIN_STRIPE < count ? bytes / ARX_MIN_STRIPE : count,
                      .bytes = {bytes}};
  if (count <= 1 || plan.count <= 1) {
    plan.count = 1;
    return plan;
  }
  /* Where lanes share a port or a DMA engine, the stripe that is posted first also ends first. If that were
   * always the same lane's, the others would be measured as slower. */
  if (plan.count == count) plan.first = turn % count;
  uint64_t total = weights[plan.first];
  for (unsigned piece = 1; piece < plan.count; piece++) total += weights[(plan.first + piece) % count];
  for (unsigned piece = 1; piece < plan.count; piece++) {
    plan.bytes[piece] =
        (uint32_t)(bytes * weights[(plan.first + piece) % count] / total / ARX_STRIPE_UNIT * ARX_STRIPE_UNIT);
    plan.bytes[0] -= plan.bytes[piece];
  }
  /* The bytes beyond a multiple of ARX_STRIPE_UNIT go in the last stripe. */
  plan.bytes[plan.count - 1] += plan.bytes[0] % ARX_STRIPE_UNIT;
  plan.bytes[0] -= plan.bytes[0] % ARX_STRIPE_UNIT;
  return plan;
}
