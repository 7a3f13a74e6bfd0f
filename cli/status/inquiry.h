/* One look at a fabric: who is on it, and what each has answered. */
#ifndef ARX_CLI_STATUS_INQUIRY_H
#define ARX_CLI_STATUS_INQUIRY_H

#include "cli/status/door.h"
#include "cli/status/reply.h"

typedef struct status_process {
  arx_node_record node;
  status_reply *reply, *earlier; /* either may be NULL */
  uint64_t ask_at;
} status_process;

/* The ranks of one communicator, as far as they have answered. */
typedef struct status_communicator {
  const arx_rank_record *any, *ranks[ARX_MAX_RANKS];
} status_communicator;

enum { STATUS_MAX_COMMUNICATORS = 1024 };

typedef struct status_inquiry {
  status_door door;
  int count, communicator_count;
  status_process processes[ARX_MAX_NODES]; /* by their boxes' names */
  status_communicator communicators[STATUS_MAX_COMMUNICATORS];
} status_inquiry;

/* Returns whether anybody has answered. For `rates`, each node is asked twice. */
bool status_inquire(status_inquiry *inquiry, const arx_config *config, bool rates, uint64_t deadline);
void status_forget(status_inquiry *inquiry);

/* NULL for one that has ended, or is out of reach. */
const status_process *status_find(const status_inquiry *inquiry, uint64_t node);

/* From its own answer or a neighbour's; 0 if nobody has said. */
uint32_t status_pid(const status_inquiry *inquiry, const status_process *process);

#endif
