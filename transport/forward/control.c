/* Routes control messages, hop by hop. */
#include <string.h>

#include "transport/forward/forward.h"

static void pass_on(arx_forward *forward, const arx_control *control) {
  const arx_route *route = arx_route_to(forward->wireup, control->to);
  arx_lane *lane = route->path_count ? arx_lane_up(forward->links, route->paths[0].labels[0]) : NULL;
  /* No other kind may go so, or a flow with no route would not find its peer silent. */
  if (!route->path_count && (control->type == ARX_CONTROL_CLOSE || control->type == ARX_CONTROL_CLOSED))
    lane = arx_wireup_last_resort(forward->wireup, control->to);
  if (lane)
    arx_lane_say(lane, ARX_MESSAGE_CONTROL, control, offsetof(arx_control, text) + control->text_bytes);
}

void arx_forward_control(arx_forward *forward, arx_control *control) {
  control->from = forward->context->self.node;
  control->hops_left = ARX_MAX_NODES; /* maps that disagree for a moment can make a loop */
  pass_on(forward, control);
}

arx_arrival arx_forward_control_arrived(arx_forward *forward, const void *data, size_t bytes,
                                        arx_control *control) {
  if (bytes < offsetof(arx_control, text) || bytes > sizeof *control) return ARX_MALFORMED;
  memcpy(control, data, bytes);
  if (bytes != offsetof(arx_control, text) + control->text_bytes || !control->from) return ARX_MALFORMED;
  if (control->to == forward->context->self.node) return ARX_FOR_THIS_NODE;
  if (control->hops_left-- > 1) pass_on(forward, control);
  return ARX_PASSED_ON;
}
