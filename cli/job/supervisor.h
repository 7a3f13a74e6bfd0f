/* Runs this box's command, stops it when the job fails, and learns how the job has ended. */
#ifndef ARX_CLI_JOB_SUPERVISOR_H
#define ARX_CLI_JOB_SUPERVISOR_H

#include "cli/job/children.h"
#include "cli/job/job.h"

/* What the launcher sends its supervisor for each signal. */
typedef struct job_signal {
  int number;
  int delivered; /* the terminal has sent it to the command too */
} job_signal;

/* Returns this box's exit status, once the job has ended and no process of the command is left. `launcher` is
 * a socket that brings signals, and closes if the launcher is killed. */
int job_supervise(const job_options *options, job_plan *plan, char **command, const job_signals *signals,
                  int launcher);

#endif
