/* A process's answer, validated, with its text safe to print. */
#ifndef ARX_CLI_STATUS_REPLY_H
#define ARX_CLI_STATUS_REPLY_H

#include "fused_kernels/rank_record.h"
#include "transport/common/status_reply.h"

typedef struct status_reply {
  arx_node_record *nodes;
  arx_port_record *ports;
  arx_lane_record *lanes;
  arx_loss_record *losses;
  arx_rank_record *ranks;
  arx_status_reply answer; /* last: its records follow it */
} status_reply;

/* One block to free, or NULL if the bytes are malformed. */
status_reply *status_read_reply(const char *data, size_t bytes);

#define STATUS_CLEAN(array) arx_clean_name(array, sizeof(array))

#endif
