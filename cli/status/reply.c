#include "cli/status/reply.h"

#include <stdlib.h>
#include <string.h>

static bool check_records(status_reply *reply) {
  arx_status_reply *answer = &reply->answer;
  bool good = true;
  STATUS_CLEAN(answer->name);
  STATUS_CLEAN(answer->program);
  for (arx_node_record *node = reply->nodes; node < reply->nodes + answer->nodes; node++) {
    STATUS_CLEAN(node->name);
    good &= node->id && node->liveness <= ARX_LIVE;
  }
  for (arx_port_record *port = reply->ports; port < reply->ports + answer->ports; port++) {
    STATUS_CLEAN(port->device);
    STATUS_CLEAN(port->netdev);
  }
  for (arx_lane_record *lane = reply->lanes; lane < reply->lanes + answer->lanes; lane++) {
    STATUS_CLEAN(lane->device);
    STATUS_CLEAN(lane->peer_device);
    STATUS_CLEAN(lane->peer_name);
    good &= lane->kind < ARX_LANE_KINDS;
  }
  for (arx_loss_record *loss = reply->losses; loss < reply->losses + answer->losses; loss++) {
    STATUS_CLEAN(loss->device);
    STATUS_CLEAN(loss->peer_name);
    STATUS_CLEAN(loss->why);
  }
  for (arx_rank_record *rank = reply->ranks; rank < reply->ranks + answer->records; rank++) {
    for (int i = 0; i < ARX_MAX_RANKS; i++) STATUS_CLEAN(rank->boxes[i]);
    STATUS_CLEAN(rank->call);
    STATUS_CLEAN(rank->failure);
    good &= rank->world <= ARX_MAX_RANKS && rank->rank < rank->world && !(rank->awaits >> rank->world);
  }
  return good;
}

static int by_far_end(const void *one, const void *other) {
  const arx_lane_record *a = one, *b = other;
  int order = strverscmp(a->peer_name, b->peer_name);
  if (!order) order = (a->peer > b->peer) - (a->peer < b->peer);
  return order ? order : strverscmp(a->device, b->device);
}

status_reply *status_read_reply(const char *data, size_t bytes) {
  arx_status_reply answer;
  if (bytes < sizeof answer) return NULL;
  memcpy(&answer, data, sizeof answer);
  if (answer.head.magic != ARX_MAGIC || answer.head.version != ARX_WIRE_VERSION || !answer.head.from ||
      bytes != sizeof answer + answer.nodes * sizeof(arx_node_record) +
                   answer.ports * sizeof(arx_port_record) + answer.lanes * sizeof(arx_lane_record) +
                   answer.losses * sizeof(arx_loss_record) + answer.records * sizeof(arx_rank_record))
    return NULL;
  status_reply *reply = malloc(offsetof(status_reply, answer) + bytes);
  if (!reply) return NULL;
  memcpy((char *)reply + offsetof(status_reply, answer), data, bytes);
  reply->nodes = (void *)(reply + 1);
  reply->ports = (void *)(reply->nodes + answer.nodes);
  reply->lanes = (void *)(reply->ports + answer.ports);
  reply->losses = (void *)(reply->lanes + answer.lanes);
  reply->ranks = (void *)(reply->losses + answer.losses);
  if (!check_records(reply)) {
    free(reply);
    return NULL;
  }
  qsort(reply->lanes, answer.lanes, sizeof *reply->lanes, by_far_end);
  return reply;
}
