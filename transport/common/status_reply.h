/* A node's reply to a status request. It crosses the wire, and holds no token, rkey or message data.
 *
 * A status client connects to one node's listening socket and sends no JOIN, so it never becomes a node. Its
 * request is an empty datagram for ARX_SERVICE_STATUS, which that node answers if `to` is 0 or its own id.
 * Otherwise the node forwards the request to `to`. */
#ifndef ARX_TRANSPORT_COMMON_STATUS_REPLY_H
#define ARX_TRANSPORT_COMMON_STATUS_REPLY_H

#include "transport/common/protocol.h"

/* A node of the map. */
typedef struct arx_node_record {
  uint64_t id, box;
  char name[ARX_BOX_BYTES];
  uint32_t liveness, unused; /* an arx_liveness */
} arx_node_record;

/* A port that the settings allow. */
typedef struct arx_port_record {
  char device[ARX_NAME_BYTES], netdev[16];
  uint32_t up, megabits;
} arx_port_record;

/* All closed lanes from one device to one box. */
typedef struct arx_loss_record {
  uint64_t peer_box_id, peer, at; /* `peer`, `at`, `by_fault` and `why` describe the last of them */
  char device[ARX_NAME_BYTES], peer_box[ARX_BOX_BYTES], why[128];
  uint32_t faults, megabits, unused;
  uint16_t by_fault, replaced; /* `replaced`: the device has a lane to that box again */
} arx_loss_record;

/* The start of a reply. The records follow it, in the order of the counts below. Only the node that the
 * client is connected to lists the nodes. The last records come from the status callbacks (fabric.h). */
typedef struct arx_status_reply {
  arx_datagram_header head;
  uint64_t box, clock; /* `clock`: the node's time in nanoseconds, as in arx_loss_record's `at` */
  char name[ARX_BOX_BYTES], program[32];
  uint32_t pid, flags; /* `flags` is as in arx_node */
  arx_counter_set counters;
  uint16_t nodes, ports, lanes, losses, records;
  uint16_t records_left_out, unused[2];
} arx_status_reply;

enum { ARX_STATUS_REPLY_BYTES = 64 << 10, ARX_MAX_LOSSES = 32 };

static_assert(sizeof(arx_status_reply) == 192 + sizeof(arx_counter_set), "arx_status_reply");
static_assert(sizeof(arx_node_record) == 96 && sizeof(arx_port_record) == 56 &&
                  sizeof(arx_lane_report) == 192 && sizeof(arx_loss_record) == 272,
              "each record keeps the next aligned");
static_assert(sizeof(arx_status_reply) + ARX_MAX_NODES * sizeof(arx_node_record) +
                      ARX_MAX_PORTS * sizeof(arx_port_record) + ARX_MAX_LANES * sizeof(arx_lane_report) +
                      ARX_MAX_LOSSES * sizeof(arx_loss_record) <
                  ARX_STATUS_REPLY_BYTES,
              "only the callbacks' records can be left out");

#endif
