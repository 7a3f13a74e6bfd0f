/* What the boxes have agreed on. Boxes are counted as in the roster. */
#ifndef ARX_CLI_JOB_PLAN_H
#define ARX_CLI_JOB_PLAN_H

#include "cli/job/interfaces.h"
#include "cli/job/job.h"

typedef struct job_plan {
  int boxes, self, head;
  char names[JOB_MAX_BOXES][JOB_NAME_BYTES];
  int rank;
  job_interface interface;
  struct in_addr head_address;
  int head_port;
  int sockets[JOB_MAX_BOXES]; /* from the head to each other box, or from this one to the head; else -1 */
} job_plan;

#endif
