/* Bounds incast: the bytes in flight to one receiver, where several boxes send to its switch port.
 *
 * Each sender keeps to a fixed share of the bound, and writes a long message in parts ("slices") that fit. It
 * waits only for the NIC to acknowledge its own writes, which go into posted buffers, and never for a caller
 * at either end. So the bound cannot deadlock. */
#include <string.h>

#include "transport/flow/internal.h"

/* Counts the boxes that have a lane to the device at this lane's far end. On a direct cable that is one. */
static unsigned count_senders(const arx_map *map, const arx_lane *lane) {
  uint64_t boxes[ARX_MAX_LANES];
  unsigned count = 0;
  int peer = arx_map_find(map, lane->peer.node);
  for (size_t e = 0; peer != ARX_NO_NODE && e < map->nodes[peer].edge_count; e++) {
    const arx_edge *edge = &map->nodes[peer].edges[e];
    int far = (int)map->far_end[peer][e];
    if (far == ARX_NO_NODE || edge->kind != ARX_LANE_RDMA ||
        strcmp(edge->device, lane->peer_port.device) != 0)
      continue;
    unsigned at = 0;
    while (at < count && boxes[at] != map->nodes[far].box) at++;
    if (at == count) boxes[count++] = map->nodes[far].box;
  }
  return count;
}

void arx_incast_set_shares(arx_flows *flows) {
  uint32_t bound = flows->context->config.incast_bytes;
  ARX_EACH_LANE (flows->links, lane) {
    unsigned senders = lane->state == ARX_UP && lane->pd ? count_senders(&flows->wireup->map, lane) : 0;
    lane->share = senders > 1 ? bound / senders : 0;
  }
}

uint32_t arx_incast_admit(arx_lane *const *lanes, unsigned count, uint32_t left) {
  uint32_t share = 0;
  uint64_t in_flight = 0;
  for (unsigned i = 0; i < count; i++) {
    if (!lanes[i]->share) continue;
    if (!share || lanes[i]->share < share) share = lanes[i]->share;
    in_flight += lanes[i]->long_in_flight;
  }
  if (!share) return left;
  /* A slice is a quarter of the share, so that the wire stays busy while one is acknowledged. But the limit
   * on a slice, `max`, is at least 2 * ARX_MIN_STRIPE for each lane. Two slices may be in flight even if they
   * exceed the share. */
  uint32_t min = 2 * count * ARX_MIN_STRIPE, max = share / 4 > min ? share / 4 : min;
  /* Even a short slice waits for room for `max` bytes, or short ones could keep a long one out for ever. */
  if (in_flight > max && in_flight + max > share) return 0;
  arx_keep_polling(lanes[0]->context); /* the polling that arx_send began may be about to end */
  /* Cuts what is left into equal slices. Each is over half of `min`, so the last slice has a stripe on every
   * lane, as arx_write_tag requires. */
  return left <= max ? left : left / ((left + max - 1) / max) / ARX_STRIPE_UNIT * ARX_STRIPE_UNIT;
}
