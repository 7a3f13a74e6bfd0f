/* What `arx status` asks, and what a node answers. All of it crosses the wire, and none of it is a token, a
 * key or a message's data.
 *
 * The asker is a visitor: it connects to one node's listening socket and never joins, so it is on no map.
 * That node passes its questions on to the others, and their answers back. */
#ifndef ARX_TRANSPORT_COMMON_ANSWER_H
#define ARX_TRANSPORT_COMMON_ANSWER_H

#include <arx/arx.h>

#include "base/counters.h"
#include "topology/map.h"

/* It also starts the answer, with `to` and `from` exchanged. Either can be lost. */
typedef struct arx_question {
  uint32_t magic, version;
  uint64_t job;
  uint64_t to, from; /* a visitor gives 0 for the node that it has connected to */
  uint16_t label;    /* of the visitor's socket at that node */
  uint16_t hops_left;
  uint32_t unused;
} arx_question;

/* A node of the map. */
typedef struct arx_node_record {
  uint64_t id, box;
  char name[ARX_BOX_BYTES];
  uint32_t standing, unused;
} arx_node_record;

/* A port that the settings allow. */
typedef struct arx_port_record {
  char device[ARX_NAME_BYTES], netdev[16];
  uint32_t up, megabits;
} arx_port_record;

typedef struct arx_lane_record {
  uint64_t peer, sent_bytes, received_bytes;
  char device[ARX_NAME_BYTES], peer_device[ARX_NAME_BYTES], peer_name[ARX_BOX_BYTES];
  uint32_t peer_pid, megabits, faults;
  uint16_t label, kind;
} arx_lane_record;

/* The lanes from one device to one box that have ended. */
typedef struct arx_loss_record {
  uint64_t peer_box, peer, at; /* `peer`, `at`, `by_fault` and `why` are of the last */
  char device[ARX_NAME_BYTES], peer_name[ARX_BOX_BYTES], why[128];
  uint32_t faults;
  uint16_t by_fault, replaced;
} arx_loss_record;

typedef enum arx_call_path {
  ARX_BY_ONE_SHOT,
  ARX_BY_TWO_SHOTS,
  ARX_BY_REDUCE_SCATTER,
  ARX_BY_ALL_GATHER,
  ARX_BY_MOE_FINALIZE,
  ARX_BY_REDUCE,
  ARX_BY_NCCL,
  ARX_CALL_PATHS
} arx_call_path;

/* One rank of a communicator. */
typedef struct arx_rank_record {
  uint64_t communicator; /* the same on all ranks */
  uint32_t rank, world;
  uint64_t members[ARX_MAX_RANKS];
  char boxes[ARX_MAX_RANKS][32]; /* shortened */
  uint64_t one_shot_bytes, chunk_bytes, slot_bytes;
  uint64_t coded_shard_bytes, coded_bytes, decoded_bytes;
  uint64_t calls[ARX_CALL_PATHS];
  uint64_t waited; /* nanoseconds */
  uint32_t awaits; /* a bit for each rank */
  uint16_t failed, aborted;
  char call[96]; /* in which it waits, or empty */
  char failure[512];
} arx_rank_record;

/* The records follow in the order of their counts. Only the visited node lists its map. */
typedef struct arx_answer {
  arx_question head;
  uint64_t box, clock;
  char name[ARX_BOX_BYTES], program[32];
  uint32_t pid, flags; /* as in arx_node */
  arx_counter_set counters;
  uint16_t nodes, ports, lanes, losses, ranks;
  uint16_t ranks_left_out, unused[2];
} arx_answer;

enum { ARX_ANSWER_BYTES = 64 << 10, ARX_MAX_LOSSES = 32 };

static_assert(sizeof(arx_question) == 40 && sizeof(arx_answer) == 184 + sizeof(arx_counter_set),
              "arx_answer");
static_assert(sizeof(arx_node_record) == 96 && sizeof(arx_port_record) == 56 &&
                  sizeof(arx_lane_record) == 176 && sizeof(arx_loss_record) == 264 &&
                  sizeof(arx_rank_record) == 1384,
              "each record keeps the next aligned");
static_assert(sizeof(arx_answer) + ARX_MAX_NODES * sizeof(arx_node_record) +
                      ARX_MAX_PORTS * sizeof(arx_port_record) + ARX_MAX_LANES * sizeof(arx_lane_record) +
                      ARX_MAX_LOSSES * sizeof(arx_loss_record) <
                  ARX_ANSWER_BYTES,
              "only ranks can be left out");

#endif
