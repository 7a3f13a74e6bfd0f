/* Each box tells the head how its command has ended, and the head tells all of the first end that counts. */
#include "cli/job/keeper.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/job/calls.h"
#include "cli/job/frameworks.h"

/* Each of the middle two lasts for --grace. */
typedef enum phase { RUNNING, FINISHING /* the head has ended well */, TERMINATED, KILLED } phase;
enum { KILL_WITHIN_S = 60 };

typedef struct keeper {
  const job_options *options;
  job_plan *plan;
  pid_t command;
  bool is_doctor; /* whose status is a verdict on its own box */
  int launcher;
  int interrupted_by; /* a signal, or 0 */
  phase phase;
  uint64_t phase_ends;
  job_note cause; /* after RUNNING */
} keeper;

static bool is_success(const keeper *k, const job_note *note) {
  return note->kind == JOB_NOTE_EXITED && (!note->number || k->is_doctor);
}

static void say_why(const keeper *k) {
  const job_note *cause = &k->cause;
  char box[JOB_NAME_BYTES + 16] = "", why[ARX_ERROR_BYTES] = "";
  arx_append(box, sizeof box, "%s%s", k->plan->names[cause->about],
             cause->about == k->plan->head ? " (the head)" : "");
  if (cause->kind == JOB_NOTE_EXITED)
    arx_append(why, sizeof why, "the one on %s ended with status %d", box, cause->number);
  else if (cause->kind == JOB_NOTE_DIED)
    arx_append(why, sizeof why, "the one on %s died of signal %d (%s)", box, cause->number,
               strsignal(cause->number));
  else if (cause->kind == JOB_NOTE_INTERRUPTED)
    arx_append(why, sizeof why, "the one on %s ended after signal %d (%s)", box, cause->number,
               strsignal(cause->number));
  else if (cause->kind == JOB_NOTE_KILLED)
    arx_append(why, sizeof why, "`arx run` on %s was killed, or its box has restarted", box);
  else
    arx_append(why, sizeof why, "%s has not answered for %d s (--silence); check its power and its network",
               box, cause->number);
  arx_say(0, "stopping the command, because %s", why);
}

static void enter(keeper *k, phase next) {
  k->phase = next;
  k->phase_ends = arx_now() + (next == KILLED ? KILL_WITHIN_S : k->options->grace_s) * ARX_SECOND;
  if (next == TERMINATED) {
    say_why(k);
    kill(k->command, SIGTERM);
    kill(k->command, SIGCONT);
  } else if (next == KILLED) {
    arx_say(0, "killing the command, which still runs %d s (--grace) after SIGTERM", k->options->grace_s);
    kill(k->command, SIGKILL);
  }
}

/* A box says one thing, and then no more. */
static void tell_and_hang_up(keeper *k, const job_note *note) {
  for (int *fd = k->plan->sockets; fd < k->plan->sockets + k->plan->boxes; fd++) {
    if (*fd >= 0) job_note_send(*fd, note);
    job_hang_up(fd);
  }
}

static void stop(keeper *k, job_note cause) {
  tell_and_hang_up(k, &cause);
  if (k->phase >= TERMINATED) return;
  k->cause = cause;
  enter(k, is_success(k, &cause) ? FINISHING : TERMINATED);
}

static void hear_box(keeper *k, int box) {
  job_plan *plan = k->plan;
  job_note note;
  const job_outcome outcome = job_note_receive(plan->sockets[box], &note);
  if (outcome == JOB_PENDING) return;
  if (outcome == JOB_BROKEN && errno && errno != ECONNRESET)
    note = (job_note){.kind = JOB_NOTE_SILENT, (uint16_t)k->options->silence_s, .about = (uint8_t)box};
  else if (outcome == JOB_BROKEN || note.kind < JOB_NOTE_EXITED || note.kind >= JOB_NOTE_KINDS ||
           note.about >= plan->boxes)
    note = (job_note){.kind = JOB_NOTE_KILLED, .about = (uint8_t)box};
  job_hang_up(&plan->sockets[box]);
  if (box == plan->head || !is_success(k, &note)) stop(k, note);
}

static void hear_launcher(keeper *k) {
  job_signal got;
  if (read(k->launcher, &got, sizeof got) != sizeof got) {
    k->launcher = -1;
    stop(k, (job_note){.kind = JOB_NOTE_KILLED, .about = (uint8_t)k->plan->self});
    return;
  }
  if (job_signal_ends(got.number)) k->interrupted_by = got.number;
  if (!got.delivered) kill(k->command, got.number);
}

static bool has_ended(const keeper *k, int *status) {
  for (pid_t reaped; (reaped = waitpid(-1, status, WNOHANG)) > 0;)
    if (reaped == k->command) return true;
  return false;
}

static int wait_ms(const keeper *k) {
  const uint64_t now = arx_now();
  if (k->phase == RUNNING) return -1;
  return now < k->phase_ends ? (int)((k->phase_ends - now) / ARX_MS) + 1 : 0;
}

static int await_command(keeper *k, int child_signals) {
  enum { CHILDREN, LAUNCHER, BOXES };
  int status;
  while (!has_ended(k, &status)) {
    struct pollfd watched[BOXES + JOB_MAX_BOXES] = {{child_signals, POLLIN}, {k->launcher, POLLIN}};
    struct signalfd_siginfo child;
    for (int box = 0; box < k->plan->boxes; box++)
      watched[BOXES + box] = (struct pollfd){k->plan->sockets[box], POLLIN};
    poll(watched, BOXES + k->plan->boxes, wait_ms(k));
    if (watched[LAUNCHER].revents) hear_launcher(k);
    if (read(child_signals, &child, sizeof child) > 0) continue;
    for (int box = 0; box < k->plan->boxes; box++)
      if (watched[BOXES + box].revents && k->plan->sockets[box] >= 0) hear_box(k, box);
    if (wait_ms(k)) continue;
    if (k->phase == KILLED) return W_EXITCODE(0, SIGKILL); /* it is stuck in the kernel */
    enter(k, k->phase + 1);
  }
  return status;
}

static job_note note_of(const keeper *k, int status) {
  job_note note = {.kind = JOB_NOTE_EXITED, WEXITSTATUS(status), .about = (uint8_t)k->plan->self};
  if (WIFSIGNALED(status)) {
    note.kind = JOB_NOTE_DIED;
    note.number = WTERMSIG(status);
  } else if (!note.number && k->interrupted_by) {
    note.kind = JOB_NOTE_INTERRUPTED;
    note.number = (uint16_t)k->interrupted_by;
  }
  return note;
}

/* The command stays in the launcher's process group, with the terminal. The keeper leaves it, to outlive a
 * SIGKILL for the whole group. */
static pid_t start(char **command, const job_signals *signals) {
  const pid_t child = job_fork(SIGTERM);
  if (!child) {
    sigprocmask(SIG_SETMASK, &signals->before, NULL);
    _exit(arx_become(command));
  }
  signal(SIGTTOU, SIG_IGN);
  if (child > 0) setpgid(0, 0);
  return child;
}

int job_keep(const job_options *options, job_plan *plan, char **command, const job_signals *signals,
             int launcher) {
  keeper k = {options, plan, .is_doctor = job_is_doctor(command), .launcher = launcher};
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  for (int box = 0; box < plan->boxes; box++)
    if (plan->sockets[box] >= 0) job_limit_silence(plan->sockets[box], options->silence_s);
  const int child_signals = signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC);
  int status = W_EXITCODE(ARX_EXIT_CANNOT_RUN, 0);
  if (child_signals < 0 || (k.command = start(command, signals)) < 0)
    arx_say(0, "cannot start %s: %m", command[0]);
  else
    status = await_command(&k, child_signals);
  const job_note end = note_of(&k, status);
  tell_and_hang_up(&k, &end);
  job_end_children(k.phase == KILLED ? 0 : options->grace_s);
  return status;
}
