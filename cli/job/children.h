/* The signals and the child processes of the launcher and the supervisor. */
#ifndef ARX_CLI_JOB_CHILDREN_H
#define ARX_CLI_JOB_CHILDREN_H

#include <poll.h>
#include <signal.h>

#include "cli/commands.h"

enum { JOB_SIGNAL_STATUS = 128 /* plus a signal's number, as in a shell */, JOB_KILL_TIMEOUT_S = 60 };

/* The launcher forwards each signal to the supervisor as the value of this real-time signal, which keeps them
 * in order. With no value, it is the kernel's notice that the launcher has died. */
#define JOB_FORWARDED SIGRTMIN
enum { JOB_FROM_TERMINAL = 0x100 }; /* added to the value if the terminal has sent it to the command too */

/* arx_say, but the line is dropped if standard error is a full pipe: a job must start and stop regardless. */
#define JOB_SAY(...) (void)(poll(&(struct pollfd){2, POLLOUT}, 1, 0) > 0 && arx_say(0, __VA_ARGS__))

/* Blocks SIGCHLD and the signals that are forwarded. job_exec unblocks them again, and does not return. */
void job_block_signals(void);
void job_exec(char **command);

/* Whether the signal asks for the job's end. One that the launcher was started to ignore does not. */
bool job_signal_ends(int number);

/* Forks a child that gets `death_signal` when this process dies. Orphans further down become this process's
 * children, whatever their process group or session. On failure it says why, and exits. */
pid_t job_fork(int death_signal);

/* Returns true once the child has ended, or false with the next signal. It reaps adopted orphans too. */
bool job_await_child(pid_t child, int *status, siginfo_t *received);

/* Ends all descendants: with SIGTERM, and after so many seconds with SIGKILL. */
void job_end_children(int grace_s);

/* Returns only in a container's first process, which cannot die so; and then a shell's status for it. */
int job_die_of(int number);

#endif
