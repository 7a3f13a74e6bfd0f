/* The status client: a socket to one process of a running fabric, on this box or a neighbour. That process
 * forwards questions to the others. The client never joins the fabric. */
#ifndef ARX_CLI_STATUS_CLIENT_H
#define ARX_CLI_STATUS_CLIENT_H

#include "transport/common/config.h"
#include "transport/common/status_reply.h"

/* What the search saw, to explain why nobody answered. */
typedef struct status_clues {
  int silent_pid; /* of a process on this box that accepted and did not answer; -1 if unknown */
  int refusals;   /* by processes on this box */
  char unanswered[ARX_BOX_BYTES]; /* a box whose hello arrived, and which was dialled */
  char other_job[ARX_BOX_BYTES], other_version[ARX_BOX_BYTES];
} status_clues;

typedef struct status_client {
  const arx_config *config;
  status_clues clues;
  int fd;        /* -1 while disconnected */
  uint64_t node; /* that it is connected to */
  size_t have;   /* bytes in `in` */
  char in[sizeof(arx_envelope) + ARX_STATUS_REPLY_BYTES];
} status_client;

/* Dials every process that it can find, and keeps the first that answers. status_receive returns that answer.
 */
bool status_connect(status_client *client, uint64_t deadline);
void status_disconnect(status_client *client);

void status_ask(const status_client *client, uint64_t node);

/* The next answer, valid until the next call. NULL at the deadline, or if the connection has closed. */
const char *status_receive(status_client *client, uint64_t deadline, size_t *bytes);

/* The lowest pid of an `arx run` on this box, or of a process that has the interposer loaded. 0 if none. */
int status_find_starting_job(void);

#endif
