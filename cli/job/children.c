/* Signals and child processes. */
#include <dirent.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/job/job.h"

#define POLL_EVERY (50 * ARX_MS)
enum { MAX_PIDS = 1 << 22 }; /* the kernel's limit */

static sigset_t watched, original_mask;

void job_block_signals(void) {
  static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};
  signal(SIGCHLD, SIG_DFL); /* with SIGCHLD ignored, children leave no exit status */
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&watched, numbers[i]);
  sigaddset(&watched, JOB_FORWARDED);
  sigset_t blocked = watched;
  sigaddset(&blocked, SIGPIPE); /* a closed log must not keep arx from cleaning up */
  sigprocmask(SIG_BLOCK, &blocked, &original_mask);
}

void job_exec(char **command) {
  sigprocmask(SIG_SETMASK, &original_mask, NULL);
  _exit(arx_exec(command));
}

bool job_signal_ends(int number) {
  struct sigaction action;
  return (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM) &&
         !sigaction(number, NULL, &action) && action.sa_handler != SIG_IGN;
}

pid_t job_fork(int death_signal) {
  const pid_t parent = getpid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = fork();
  if (child < 0) exit(JOB_FAIL("cannot start a process: %m"));
  if (!child && (prctl(PR_SET_PDEATHSIG, death_signal) || getppid() != parent)) _exit(ARX_EXIT_FAILURE);
  return child;
}

pid_t job_await(int *status, siginfo_t *received) {
  for (;;) {
    const pid_t reaped = waitpid(-1, status, WNOHANG);
    if (reaped > 0) return reaped;
    if (sigwaitinfo(&watched, received) > 0 && received->si_signo != SIGCHLD) return 0;
  }
}

/* Signals every child. A child keeps its pid until it is reaped, so no unrelated process can be hit. */
static void signal_children(int number, pid_t terminated) {
  static bool has_had_sigterm[MAX_PIDS]; /* many programs skip their clean-up on a second SIGTERM */
  DIR *processes = opendir("/proc");
  if (!processes) return;
  for (const struct dirent *entry; (entry = readdir(processes));) {
    const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    const bool is_child = pid > 0 && !waitid(P_PID, pid, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT);
    if (is_child &&
        (number == SIGKILL || !(has_had_sigterm[pid] || (terminated && getpgid(pid) == terminated))))
      kill(pid, number);
    has_had_sigterm[pid] = is_child;
  }
  closedir(processes);
}

bool job_has_children(void) {
  pid_t reaped;
  while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0) continue;
  return !reaped;
}

void job_end_children(int grace_s, pid_t terminated) {
  const uint64_t kill_at = arx_now() + grace_s * ARX_SECOND;
  while (job_has_children()) {
    if (arx_now() >= kill_at + JOB_KILL_TIMEOUT_S * ARX_SECOND) {
      job_say("some of the command's processes are left %d s after SIGKILL; see `ps`", JOB_KILL_TIMEOUT_S);
      return;
    }
    signal_children(arx_now() < kill_at ? SIGTERM : SIGKILL, terminated);
    arx_sleep(POLL_EVERY);
  }
}
