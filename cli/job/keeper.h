/* Runs this box's command, and ends it with the job. */
#ifndef ARX_CLI_JOB_KEEPER_H
#define ARX_CLI_JOB_KEEPER_H

#include "cli/job/children.h"
#include "cli/job/plan.h"

/* What the launcher sends its keeper for each signal. */
typedef struct job_signal {
  int number;
  int delivered; /* the terminal has sent it to the command too */
} job_signal;

/* Returns the command's status from waitpid, once no process of it is left. `launcher` is a socket that
 * brings signals, and closes if the launcher is killed. */
int job_keep(const job_options *options, job_plan *plan, char **command, const job_signals *signals,
             int launcher);

#endif
