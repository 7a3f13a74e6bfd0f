/* `arx status` connects to a job (client.c), asks each of its processes (snapshot.c), checks the replies
 * (checks.c), puts all that in a report (report.c), and prints the report as JSON, text or metrics. */
#ifndef ARX_CLI_STATUS_STATUS_H
#define ARX_CLI_STATUS_STATUS_H

#include "base/clock.h"
#include "cli/report/report.h"
#include "fused_kernels/rank_record.h"
#include "transport/common/config.h"
#include "transport/common/status_reply.h"

/* ---- client.c: a socket to one process of the job, which forwards requests to the others ---- */

/* What status_connect saw, to explain why nobody answered. */
typedef struct status_clues {
  /* A process on this box that accepted but did not answer; 0 if none, -1 if its pid is unknown. */
  int silent_pid;
  int refusals;                   /* how many processes on this box closed the connection */
  char unanswered[ARX_BOX_BYTES]; /* a box whose broadcast arrived, and which was dialled */
  /* A box that broadcasts another ARX_JOB, and one that broadcasts another wire version. */
  char other_job[ARX_BOX_BYTES], other_version[ARX_BOX_BYTES];
} status_clues;

typedef struct status_client {
  const arx_config *config;
  status_clues clues;
  int fd;          /* -1 while disconnected */
  uint64_t node;   /* the node id of the process at the other end */
  size_t received; /* bytes in `buffer` */
  char buffer[sizeof(arx_envelope) + ARX_STATUS_REPLY_BYTES];
} status_client;

/* Dials every process that it can find, on this box or a neighbour, and keeps the first that replies.
 * status_receive then returns that reply. The client never joins the fabric. */
bool status_connect(status_client *client, uint64_t deadline);
void status_disconnect(status_client *client);

void status_ask(const status_client *client, uint64_t node);

/* The next reply, valid until the next call. NULL at the deadline, or if the connection has closed. */
const char *status_receive(status_client *client, uint64_t deadline, size_t *bytes);

/* ---- local.c: a job that has started on this box, but is not on the fabric yet ---- */

/* The lowest pid of an `arx run`, or of a process that has loaded the interposer. 0 if there is none. */
int status_find_starting_job(void);

/* ---- reply.c: one process's reply, validated, with its text safe to print ---- */

typedef struct status_reply {
  arx_node_record *nodes;
  arx_port_record *ports;
  arx_lane_report *lanes;
  arx_loss_record *losses;
  arx_rank_record *ranks;
  arx_status_reply header; /* last, since the records follow it */
} status_reply;

/* Parses a reply. NULL if the bytes are malformed. The caller frees the result. */
status_reply *status_read_reply(const char *data, size_t bytes);

/* ---- snapshot.c: all processes, and each one's reply ---- */

typedef struct status_process {
  arx_node_record node;
  status_reply *reply, *earlier; /* its latest reply and, for rates, its first. Either may be NULL */
  uint64_t ask_at;               /* when its next request is due */
  bool name_is_shared;           /* another box has the same name as this process's box */
} status_process;

typedef struct status_communicator {
  const arx_rank_record *any;                  /* any rank's record, for what all ranks have in common */
  const arx_rank_record *ranks[ARX_MAX_RANKS]; /* NULL if no reply has that rank's record */
} status_communicator;

enum { STATUS_MAX_COMMUNICATORS = 1024 };

typedef struct status_snapshot {
  status_client client;
  int count, communicator_count;
  status_process processes[ARX_MAX_NODES]; /* sorted by their boxes' names */
  status_communicator communicators[STATUS_MAX_COMMUNICATORS];
} status_snapshot;

/* Replaces the last snapshot, and returns whether any process replied. With `rates`, asks each one twice. */
bool status_take_snapshot(status_snapshot *snapshot, const arx_config *config, bool rates, uint64_t deadline);

/* Finds a process by its node id. NULL if it has ended, or is unreachable. */
const status_process *status_find(const status_snapshot *snapshot, uint64_t node);

/* A process's pid, from its own reply or a neighbour's; 0 if unknown. */
uint32_t status_pid(const status_snapshot *snapshot, const status_process *process);

/* ---- The report. docs/status.md describes its fields. ---- */

/* A call counts as stuck once it has waited `stuck_after` nanoseconds. NULL if memory has run out. */
json_t *status_report(const status_snapshot *snapshot, uint64_t stuck_after);

void status_print_text(const json_t *report);
void status_print_metrics(const json_t *report); /* in Prometheus's text format */

/* ---- checks.c. docs/status.md lists the findings' codes, which scripts rely on. ---- */

arx_findings status_check(const status_snapshot *snapshot, uint64_t stuck_after);

/* How many calls this rank has begun on arx's own kernels. The count also numbers its latest call, and all
 * ranks give a call the same number. */
uint64_t status_calls_made(const arx_rank_record *record);

/* The RDMA port of a lost lane, if that port has no carrier now. Otherwise NULL. */
const arx_port_record *status_dead_port(const status_reply *reply, const arx_loss_record *loss);

/* Whether a lost lane is a problem. A lane that has been replaced is not. Any other is a problem if its port
 * is down, or if a fault closed it and its peer is still reachable. */
bool status_is_missing(const status_snapshot *snapshot, const status_reply *reply,
                       const arx_loss_record *loss);

#endif
