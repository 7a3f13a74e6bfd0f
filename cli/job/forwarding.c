/* The launcher forwards its signals to the supervisor, and says which of them the command has got too.
 *
 * The kernel does not say whether a signal went to one process or to its whole group, as from `kill %1` or
 * systemd. So the launcher keeps a sentinel in its group: an idle `cat`, which dies of any signal that the
 * group gets. It is not a fork of arx, or `pkill arx` would look like a signal to the group. */
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/job/job.h"

enum { SENTINEL_WAIT_MS = 100 }; /* systemd signals a service's processes one by one, the launcher first */

typedef struct sentinel {
  pid_t pid;        /* 0 if there is none; every signal is then taken to be the launcher's alone */
  int input;        /* a pipe, whose closing ends the sentinel if the launcher is killed */
  sigset_t died_of; /* signals that the group got, and that the launcher has yet to forward */
} sentinel;

static void start_sentinel(sentinel *s) {
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t all, quit;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return;
  sigfillset(&all);
  sigemptyset(&quit);
  sigaddset(&quit, SIGQUIT); /* which would leave a core file */
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &quit);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  if (posix_spawn(&s->pid, "/bin/cat", &files, &attributes, (char *[]){"cat", NULL}, (char *[]){NULL}))
    s->pid = 0;
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  close(ends[0]);
  s->input = ends[1];
}

/* Returns the status as from waitpid. A signal that is already ending the sentinel wins over SIGKILL. */
static int end_sentinel(const sentinel *s) {
  int status = 0;
  kill(s->pid, SIGKILL);
  waitpid(s->pid, &status, 0);
  return status;
}

/* Records what the sentinel died of, if the launcher has that signal too: `in_hand`, or still pending. */
static void replace_sentinel(sentinel *s, int status, int in_hand) {
  sigset_t pending;
  sigpending(&pending);
  cluster_close(&s->input);
  s->pid = 0;
  if (!WIFSIGNALED(status)) return;
  const int number = WTERMSIG(status);
  if (number == in_hand || sigismember(&pending, number) > 0) sigaddset(&s->died_of, number);
  start_sentinel(s);
}

static bool went_to_group(sentinel *s, const siginfo_t *received) {
  const int number = received->si_signo;
  if (s->pid && !sigismember(&s->died_of, number)) {
    poll(&(struct pollfd){s->input}, 1, SENTINEL_WAIT_MS); /* POLLERR, once the pipe has no reader */
    replace_sentinel(s, end_sentinel(s), number);
  }
  const bool from_terminal = received->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
  const bool sentinel_got_it = sigismember(&s->died_of, number);
  sigdelset(&s->died_of, number);
  return sentinel_got_it || from_terminal;
}

int job_forward_signals(pid_t supervisor, int *stop_signal) {
  sentinel s = {.input = -1};
  bool has_command = false; /* the supervisor first asks to catch up once it has forked the command */
  siginfo_t received;
  int status;
  for (pid_t ended; (ended = job_await(&status, &received)) != supervisor;) {
    if (ended && ended == s.pid) replace_sentinel(&s, status, 0);
    if (ended) continue;
    int value = received.si_signo;
    if (job_signal_ends(value)) *stop_signal = value;
    if (value == JOB_FORWARDED) {
      if (!has_command) start_sentinel(&s);
      has_command = true;
      value = JOB_CAUGHT_UP;
    } else if (has_command && went_to_group(&s, &received)) {
      value += JOB_TO_GROUP;
    }
    sigqueue(supervisor, JOB_FORWARDED, (union sigval){value});
  }
  if (s.pid) end_sentinel(&s);
  return status;
}
