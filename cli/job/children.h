/* This process's children and signals. */
#ifndef ARX_CLI_JOB_CHILDREN_H
#define ARX_CLI_JOB_CHILDREN_H

#include <poll.h>
#include <signal.h>
#include <stdbool.h>

#include "cli/commands.h"

enum { JOB_SIGNAL_STATUS = 128 /* plus a signal's number, as in a shell */, JOB_KILL_TIMEOUT_S = 60 };

/* arx_say, but the line is dropped if standard error is a full pipe: a job must start and stop regardless. */
#define JOB_SAY(...) (void)(poll(&(struct pollfd){2, POLLOUT}, 1, 0) > 0 && arx_say(0, __VA_ARGS__))

/* The signals that reach the command through the launcher. They and SIGCHLD are blocked from then on. */
typedef struct job_signals {
  sigset_t watched, before;
} job_signals;

void job_signals_block(job_signals *signals);

/* Whether the signal asks for the job's end. One that the launcher was started to ignore does not. */
bool job_signal_ends(int number);

/* Takes a status from waitpid. Dies of its signal if it has one, and otherwise returns its exit status. */
int job_end_like(int status);

/* Forks a child that gets `death_signal` when this process dies. Orphans further down become this process's
 * children, whatever their process group or session. */
pid_t job_fork(int death_signal);

/* Ends all descendants: with SIGTERM, and after so many seconds with SIGKILL. */
void job_end_children(int grace_s);

#endif
