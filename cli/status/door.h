/* The way into a running fabric: a visitor's socket to one of its nodes, on this box or a neighbour. */
#ifndef ARX_CLI_STATUS_DOOR_H
#define ARX_CLI_STATUS_DOOR_H

#include "transport/common/config.h"
#include "transport/common/protocol.h"

/* What was met on the way, for when there is none. */
typedef struct status_signs {
  int silent_pid; /* of a process on this box that took the call and said nothing; -1 if unknown */
  int refusals;   /* by processes on this box */
  char unanswered[ARX_BOX_BYTES]; /* a box that was heard, and dialled */
  char meeting[ARX_BOX_BYTES];    /* one on which `arx run --boxes` has yet to start this job */
  char other_job[ARX_BOX_BYTES], other_version[ARX_BOX_BYTES];
} status_signs;

typedef struct status_door {
  const arx_config *config;
  status_signs signs;
  int fd; /* -1 while it is shut */
  size_t have;
  char in[sizeof(arx_envelope) + ARX_ANSWER_BYTES];
} status_door;

/* Calls on every node that it can find, and keeps the first that answers. That answer is the next to take. */
bool status_door_open(status_door *door, uint64_t deadline);
void status_door_shut(status_door *door);

void status_door_ask(const status_door *door, uint64_t node);

/* The next answer, which lasts until the next call. NULL at the deadline, or once the door has shut. */
const char *status_door_take(status_door *door, uint64_t deadline, size_t *bytes);

#endif
