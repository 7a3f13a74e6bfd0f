/* Hands each message on a lane's socket to the part that it is for. */
#include <string.h>

#include "transport/gossip.h"
#include "transport/handshake.h"
#include "transport/lane.h"
#include "transport/note.h"
#include "transport/relay.h"

static bool take_frame(arx_lane *lane, const arx_envelope *envelope, const char *body) {
  arx_queue channel = envelope->type == ARX_MESSAGE_SMALL ? ARX_SMALL : ARX_BULK;
  if (lane->kind == ARX_LANE_RDMA || (channel == ARX_SMALL && envelope->bytes > ARX_SMALL_BYTES))
    return false;
  arx_relay_arrived(lane, channel, envelope->credits, body, envelope->bytes, NULL);
  return true;
}

static bool dispatch(arx_lane *lane, const arx_envelope *envelope, const char *body) {
  if (lane->state == ARX_JOINING)
    return envelope->type == ARX_MESSAGE_JOIN && arx_handshake_join(lane, body, envelope->bytes);
  switch (envelope->type) {
    case ARX_MESSAGE_BEAT: return true;
    case ARX_MESSAGE_WAKE: arx_keep_warm(lane->fabric); return true;
    case ARX_MESSAGE_BYE:
      arx_lane_fail(lane, ARX_LOSS_MEANT, "the process there closed it");
      lane->loss = ARX_LOSS_MEANT;
      return true;
    case ARX_MESSAGE_NODE: return arx_gossip_heard(lane, body, envelope->bytes);
    case ARX_MESSAGE_NOTE: return arx_note_arrived(lane->fabric, body, envelope->bytes);
    case ARX_MESSAGE_WANT_BULK: arx_relay_grant_bulk(lane); return true;
    case ARX_MESSAGE_SMALL:
    case ARX_MESSAGE_BULK: return take_frame(lane, envelope, body);
    default: return false;
  }
}

bool arx_lane_read(arx_lane *lane) {
  if (lane->state >= ARX_FAILED && !lane->was_up) return false;
  bool any = false;
  /* A lane that has failed is read to its end, so that a goodbye is not taken for a fault. */
  for (int rounds = lane->state == ARX_FAILED ? 64 : 1; rounds && arx_socket_fill(&lane->socket); rounds--) {
    arx_envelope envelope;
    const char *body;
    while ((lane->was_up || lane->state < ARX_FAILED) &&
           (body = arx_socket_next(
                &lane->socket, lane->state == ARX_JOINING ? ARX_SMALL_BYTES : ARX_BULK_BYTES, &envelope))) {
      if (!dispatch(lane, &envelope, body))
        arx_lane_fail(lane, ARX_LOSS_FAULT, "it carried a malformed message");
    }
    lane->heard_at = lane->fabric->now;
    any = true;
  }
  arx_lane_check_socket(lane);
  return any;
}
