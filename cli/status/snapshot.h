/* A snapshot of a fabric: its processes, and each one's answer. */
#ifndef ARX_CLI_STATUS_SNAPSHOT_H
#define ARX_CLI_STATUS_SNAPSHOT_H

#include "cli/status/client.h"
#include "cli/status/reply.h"

typedef struct status_process {
  arx_node_record node;
  status_reply *reply, *earlier; /* its latest answer and, for rates, its first. Either may be NULL */
  uint64_t ask_at;
  bool name_is_shared; /* with another box */
} status_process;

/* The ranks of one communicator, as far as they have answered. */
typedef struct status_communicator {
  const arx_rank_record *any, *ranks[ARX_MAX_RANKS];
} status_communicator;

enum { STATUS_MAX_COMMUNICATORS = 1024 };

typedef struct status_snapshot {
  status_client client;
  int count, communicator_count;
  status_process processes[ARX_MAX_NODES]; /* sorted by their boxes' names */
  status_communicator communicators[STATUS_MAX_COMMUNICATORS];
} status_snapshot;

/* Returns whether anybody has answered. For `rates`, each process is asked twice. */
bool status_take_snapshot(status_snapshot *snapshot, const arx_config *config, bool rates, uint64_t deadline);
void status_clear_snapshot(status_snapshot *snapshot);

/* NULL for a process that has ended, or is unreachable. */
const status_process *status_find(const status_snapshot *snapshot, uint64_t node);

/* From its own answer or a neighbour's; 0 if unknown. */
uint32_t status_pid(const status_snapshot *snapshot, const status_process *process);

#endif
