/* Finds the other launchers over the fabric. */
#ifndef ARX_CLI_JOB_MEETING_H
#define ARX_CLI_JOB_MEETING_H

#include "cli/job/plan.h"
#include "cli/job/wishes.h"

/* Returns 0 with a plan, or an exit status once it has said why there is none. The process is a node of the
 * fabric from then on, and its ARX_JOB is changed. */
int job_meet(const job_wishes *wishes, job_plan *plan);

#endif
