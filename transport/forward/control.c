/* Routes control messages and datagrams, hop by hop, over the lanes' sockets. */
#include <string.h>

#include "transport/forward/forward.h"

static void pass_on(arx_forward *forward, const arx_control *control) {
  const arx_route *route = arx_route_to(forward->wireup, control->to);
  arx_lane *lane = route->path_count ? arx_lane_up(forward->links, route->paths[0].lane_ids[0]) : NULL;
  /* Only these may go without a route. If a PROBE could, a flow with no route would never time out. */
  if (!route->path_count && (control->type == ARX_CONTROL_CLOSE || control->type == ARX_CONTROL_CLOSED))
    lane = arx_wireup_any_lane_to(forward->wireup, control->to);
  if (lane)
    arx_lane_send_message(lane, ARX_MESSAGE_CONTROL, control,
                          offsetof(arx_control, text) + control->text_bytes);
}

void arx_forward_control(arx_forward *forward, arx_control *control) {
  control->from = forward->context->self.node;
  control->hops_left = ARX_MAX_NODES; /* maps that briefly disagree can make a loop */
  pass_on(forward, control);
}

bool arx_forward_control_arrived(arx_forward *forward, const void *data, size_t bytes) {
  arx_control control;
  if (bytes < offsetof(arx_control, text) || bytes > sizeof control) return false;
  memcpy(&control, data, bytes);
  if (bytes != offsetof(arx_control, text) + control.text_bytes || !control.from) return false;
  if (control.to == forward->context->self.node)
    forward->deliver_control(forward->context, &control);
  else if (control.hops_left-- > 1)
    pass_on(forward, &control);
  return true;
}

/* Nothing goes to a frozen node, or through one, or its socket's buffer would fill. */
static void route_datagram(arx_forward *forward, arx_datagram_header *header, const void *payload,
                           size_t bytes) {
  arx_wireup *w = forward->wireup;
  arx_lane *lane = NULL;
  int index = arx_map_find(&w->map, header->to);
  if (header->to == forward->context->self.node && !header->to_client) {
    forward->deliver_datagram(forward->context, header, payload, bytes);
  } else if (header->to == forward->context->self.node) {
    lane = arx_lane_any(forward->links, header->to_client - 1);
    if (lane && !lane->status_client) return;
  } else if (index != ARX_NO_NODE && w->map.liveness[index] == ARX_LIVE && header->hops_left--) {
    const arx_route *route = arx_route_to(w, header->to);
    if (route->path_count) lane = arx_lane_up(forward->links, route->paths[0].lane_ids[0]);
  }
  if (lane && !lane->stalled) arx_lane_send_datagram(lane, header, payload, bytes);
}

void arx_forward_datagram(arx_forward *forward, uint64_t to, uint32_t to_client, unsigned service,
                          const void *payload, size_t bytes) {
  const arx_identity *self = &forward->context->self;
  arx_datagram_header header = {self->magic,
                                self->version,
                                self->job,
                                to,
                                self->node,
                                to_client,
                                .service = (uint16_t)service,
                                .hops_left = ARX_MAX_NODES};
  route_datagram(forward, &header, payload, bytes);
}

bool arx_forward_datagram_arrived(arx_forward *forward, arx_lane *lane, const char *data, size_t bytes) {
  const arx_identity *self = &forward->context->self;
  arx_datagram_header header;
  if (bytes < sizeof header) return false;
  memcpy(&header, data, sizeof header);
  if (header.magic != self->magic || header.version != self->version || header.job != self->job) return false;
  if (lane->state == ARX_JOINING) { /* a socket that has not joined may ask for status, and nothing else */
    if (bytes != sizeof header || header.service != ARX_SERVICE_STATUS || header.to_client) return false;
    /* Like a JOIN, it must know this node's id. A reply lists the ids of all nodes. */
    if (header.from != self->node) return false;
    lane->status_client = true;
    header.to = header.to ? header.to : header.from;
    header.from_client = lane->id + 1U;
    header.hops_left = ARX_MAX_NODES;
  }
  route_datagram(forward, &header, data + sizeof header, bytes - sizeof header);
  return true;
}
