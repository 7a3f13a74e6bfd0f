/* Takes a plan, with its sockets, from one process to another over a Unix socket. */
#ifndef ARX_CLI_JOB_HANDOVER_H
#define ARX_CLI_JOB_HANDOVER_H

#include "cli/job/plan.h"

bool job_plan_send(int channel, const job_plan *plan);
bool job_plan_receive(int channel, job_plan *plan);

#endif
