/* The record that a communicator's status callback sends to `arx status`. The transport carries it unread.
 * The record crosses the wire, so any change needs a new ARX_WIRE_VERSION. */
#ifndef ARX_FUSED_KERNELS_RANK_RECORD_H
#define ARX_FUSED_KERNELS_RANK_RECORD_H

#include <arx/arx.h>
#include <assert.h>

/* What carried out a call: one of arx's kernels, or NCCL. */
typedef enum arx_call_path {
  ARX_BY_ONE_SHOT,
  ARX_BY_TWO_SHOTS,
  ARX_BY_REDUCE_SCATTER,
  ARX_BY_ALL_GATHER,
  ARX_BY_MOE_FINALIZE,
  ARX_BY_REDUCE,
  ARX_BY_BROADCAST,
  ARX_BY_ALL_TO_ALL,
  ARX_BY_NCCL,
  ARX_CALL_PATHS
} arx_call_path;

/* One rank of a communicator. */
typedef struct arx_rank_record {
  uint64_t communicator; /* the communicator's id, the same on all ranks */
  uint32_t rank, world;
  uint64_t members[ARX_MAX_RANKS];                  /* each rank's node id */
  char boxes[ARX_MAX_RANKS][32];                    /* each rank's box name, shortened to fit */
  uint64_t one_shot_bytes, chunk_bytes, slot_bytes; /* the largest sizes; see arx_tuning (plan.h) */
  uint64_t coded_shard_bytes;          /* a rank's part of a call is compressed from this size; 0: never */
  uint64_t coded_bytes, decoded_bytes; /* totals of the compressed chunks received: as sent, and decoded */
  uint64_t calls[ARX_CALL_PATHS];
  uint64_t waited;          /* for how long `call` has waited, in nanoseconds */
  uint32_t awaits;          /* a bit for each rank that `call` waits for */
  uint16_t failed, aborted; /* 0 or 1; `aborted`: the failure is some rank's abort */
  char call[96];            /* the call in which this rank waits, or empty */
  char failure[512];
} arx_rank_record;

static_assert(sizeof(arx_rank_record) == 1400, "arx_rank_record");

#endif
