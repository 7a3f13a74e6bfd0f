#include "cli/job/children.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"

#define POLL_EVERY (50 * ARX_MS)
enum { MAX_TERMINATED = 1024 };

void job_signals_block(job_signals *signals) {
  static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGCHLD, SIGPIPE};
  signal(SIGCHLD, SIG_DFL); /* if it is ignored, children leave no status */
  sigemptyset(&signals->watched);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&signals->watched, numbers[i]);
  sigprocmask(SIG_BLOCK, &signals->watched, &signals->before);
  sigdelset(&signals->watched, SIGPIPE); /* a closed log must not keep arx from cleaning up */
}

bool job_signal_ends(int number) {
  struct sigaction action;
  return (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) &&
         !sigaction(number, NULL, &action) && action.sa_handler != SIG_IGN;
}

int job_end_like(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(status));
  prctl(PR_SET_DUMPABLE, 0); /* no core file of arx after SIGQUIT */
  signal(WTERMSIG(status), SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only, NULL);
  raise(WTERMSIG(status));
  return JOB_SIGNAL_STATUS + WTERMSIG(status); /* a container's first process cannot die so */
}

pid_t job_fork(int death_signal) {
  const pid_t parent = getpid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child || !death_signal) return child;
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (getppid() != parent) _exit(ARX_EXIT_FAILURE);
  return 0;
}

/* The children that have had their SIGTERM. Many programs skip their clean-up on a second one. */
typedef struct terminated {
  pid_t pids[MAX_TERMINATED];
  int count;
} terminated;

static bool is_new(terminated *known, pid_t pid) {
  for (int i = 0; i < known->count; i++)
    if (known->pids[i] == pid) return false;
  if (known->count == MAX_TERMINATED) return false;
  known->pids[known->count++] = pid;
  return true;
}

/* A child keeps its pid until it is reaped, so no unrelated process can get the signal. */
static void signal_children(int number, terminated *known) {
  DIR *processes = opendir("/proc");
  if (!processes) return;
  for (const struct dirent *entry; (entry = readdir(processes));) {
    const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    siginfo_t ended;
    if (pid > 0 && !waitid(P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT) &&
        (number == SIGKILL || is_new(known, pid)))
      kill(pid, number);
  }
  closedir(processes);
}

void job_end_children(int grace_s) {
  const uint64_t kill_at = arx_now() + grace_s * ARX_SECOND;
  terminated known = {.count = 0};
  for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
    if (reaped) continue;
    if (arx_now() >= kill_at + JOB_KILL_TIMEOUT_S * ARX_SECOND) {
      JOB_SAY("some of the command's processes are left %d s after SIGKILL; see `ps`", JOB_KILL_TIMEOUT_S);
      return;
    }
    signal_children(arx_now() < kill_at ? SIGTERM : SIGKILL, &known);
    arx_sleep(POLL_EVERY);
  }
}
