/* Routes datagrams, hop by hop, over the lanes' sockets. */
#include <string.h>

#include "transport/forward/forward.h"

static arx_lane *next_lane(arx_forward *forward, const arx_datagram_header *header) {
  arx_wireup *w = forward->wireup;
  if (header->to == forward->context->self.node && header->to_client) {
    arx_lane *lane = arx_lane_any(forward->links, header->to_client - 1);
    return lane && lane->status_client ? lane : NULL;
  }
  const arx_route *route = arx_route_to(w, header->to);
  if (!route->path_count) return header->any_lane ? arx_wireup_any_lane_to(w, header->to) : NULL;
  arx_lane *lane = arx_lane_up(forward->links, route->paths[0].lane_ids[0]);
  if (!lane || header->urgent) return lane;
  /* A datagram that is not urgent goes neither to a frozen node nor through one: the socket would fill. */
  return !lane->stalled && arx_map_liveness(&w->map, header->to) == ARX_LIVE ? lane : NULL;
}

static void pass_on(arx_forward *forward, arx_datagram_header *header, const void *payload, size_t bytes) {
  arx_lane *lane = header->hops_left-- ? next_lane(forward, header) : NULL;
  if (lane) arx_lane_send_datagram(lane, header, payload, bytes);
}

void arx_forward_datagram(arx_forward *forward, arx_datagram_header header, const void *payload,
                          size_t bytes) {
  const arx_identity *self = &forward->context->self;
  header.magic = self->magic;
  header.version = self->version;
  header.job = self->job;
  header.from = self->node;
  header.hops_left = ARX_MAX_NODES; /* maps that briefly disagree can make a loop */
  pass_on(forward, &header, payload, bytes);
}

bool arx_forward_datagram_arrived(arx_forward *forward, arx_lane *lane, const char *data, size_t bytes) {
  const arx_identity *self = &forward->context->self;
  arx_datagram_header header;
  if (bytes < sizeof header) return false;
  memcpy(&header, data, sizeof header);
  if (header.magic != self->magic || header.version != self->version || header.job != self->job ||
      !header.from)
    return false;
  if (lane->state == ARX_JOINING) {
    /* A socket that has sent no JOIN may only ask for status. Like a JOIN, its request must show that it
     * knows this node's id, since the reply lists the ids of all nodes. */
    if (bytes != sizeof header || header.service != ARX_SERVICE_STATUS || header.to_client || header.urgent ||
        header.any_lane || header.from != self->node)
      return false;
    lane->status_client = true;
    header.to = header.to ? header.to : header.from;
    header.from_client = lane->id + 1U;
    header.hops_left = ARX_MAX_NODES;
  }
  if (header.to == self->node && !header.to_client)
    return forward->deliver_datagram(forward->context, &header, data + sizeof header, bytes - sizeof header);
  pass_on(forward, &header, data + sizeof header, bytes - sizeof header);
  return true;
}
