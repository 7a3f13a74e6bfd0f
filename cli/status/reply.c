#include <stdlib.h>
#include <string.h>

#include "cli/status/status.h"

static bool clean_and_check(status_reply *reply) {
  arx_status_reply *header = &reply->header;
  bool good = true;
  ARX_CLEAN(header->name);
  ARX_CLEAN(header->program);
  for (arx_node_record *node = reply->nodes; node < reply->nodes + header->nodes; node++) {
    ARX_CLEAN(node->name);
    good &= node->id && node->liveness <= ARX_LIVE; /* ARX_LIVE is the last valid value */
  }
  for (arx_port_record *port = reply->ports; port < reply->ports + header->ports; port++) {
    ARX_CLEAN(port->device);
    ARX_CLEAN(port->netdev);
  }
  for (arx_lane_report *lane = reply->lanes; lane < reply->lanes + header->lanes; lane++) {
    ARX_CLEAN(lane->device);
    ARX_CLEAN(lane->peer_device);
    ARX_CLEAN(lane->peer_box);
    good &= lane->kind < ARX_LANE_KINDS;
  }
  for (arx_loss_record *loss = reply->losses; loss < reply->losses + header->losses; loss++) {
    ARX_CLEAN(loss->device);
    ARX_CLEAN(loss->peer_box);
    ARX_CLEAN(loss->why);
  }
  for (arx_rank_record *rank = reply->ranks; rank < reply->ranks + header->records; rank++) {
    for (int i = 0; i < ARX_MAX_RANKS; i++) ARX_CLEAN(rank->boxes[i]);
    ARX_CLEAN(rank->call);
    ARX_CLEAN(rank->failure);
    good &= rank->world <= ARX_MAX_RANKS && rank->rank < rank->world && !(rank->awaits >> rank->world);
  }
  return good;
}

static int by_far_end(const void *one, const void *other) {
  const arx_lane_report *a = one, *b = other;
  int order = strverscmp(a->peer_box, b->peer_box);
  if (!order) order = (a->peer > b->peer) - (a->peer < b->peer);
  return order ? order : strverscmp(a->device, b->device);
}

status_reply *status_read_reply(const char *data, size_t bytes) {
  arx_status_reply header;
  if (bytes < sizeof header) return NULL;
  memcpy(&header, data, sizeof header);
  if (header.head.magic != ARX_MAGIC || header.head.version != ARX_WIRE_VERSION || !header.head.from ||
      bytes != sizeof header + header.nodes * sizeof(arx_node_record) +
                   header.ports * sizeof(arx_port_record) + header.lanes * sizeof(arx_lane_report) +
                   header.losses * sizeof(arx_loss_record) + header.records * sizeof(arx_rank_record))
    return NULL;
  status_reply *reply = malloc(offsetof(status_reply, header) + bytes);
  if (!reply) return NULL;
  memcpy((char *)reply + offsetof(status_reply, header), data, bytes);
  reply->nodes = (void *)(reply + 1);
  reply->ports = (void *)(reply->nodes + header.nodes);
  reply->lanes = (void *)(reply->ports + header.ports);
  reply->losses = (void *)(reply->lanes + header.lanes);
  reply->ranks = (void *)(reply->losses + header.losses);
  if (!clean_and_check(reply)) {
    free(reply);
    return NULL;
  }
  qsort(reply->lanes, header.lanes, sizeof *reply->lanes, by_far_end);
  return reply;
}
