/* Each box tells the head how its command has ended. The head passes on the first failure, or that all have
 * succeeded. No box exits before it knows which, so that status 0 on one box means success on all. */
#include "cli/job/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/job/frameworks.h"

/* What has become of the box `about`. It crosses the wire. */
typedef struct job_note {
  uint16_t kind, number, about;
} job_note;

enum {
  EXITED,      /* its command has, with status `number` */
  DIED,        /* its command has, of signal `number` */
  INTERRUPTED, /* its command has ended because the launcher got signal `number` */
  CUT_SHORT,   /* its command has failed because arx stopped it */
  VANISHED,    /* its launcher was killed */
  SILENT,      /* it has not answered for `number` seconds */
  ALL_SUCCEEDED
};

/* Of the command. FINISHING (the head's has succeeded) and TERMINATED each last for --grace. */
typedef enum phase { RUNNING, FINISHING, TERMINATED, KILLED, ENDED } phase;
typedef enum verdict { UNDECIDED, SUCCEEDED, FAILED } verdict;

typedef struct supervisor {
  const job_options *options;
  const job_plan *plan;
  cluster_star *star;
  pid_t command;
  int status;     /* the command's, as a shell would give it */
  bool is_doctor; /* its status is a verdict on its own box, and fails no other */
  int launcher, child_signals;
  int interrupted_by; /* a signal to the launcher, or 0 */
  phase phase;
  uint64_t phase_ends;
  unsigned succeeded; /* a bit for each box whose command has */
  verdict verdict;
  job_note cause; /* why the command is being stopped, or the job has failed */
} supervisor;

static void say_cause(const supervisor *s, const char *consequence) {
  const int number = s->cause.number;
  char box[ARX_BOX_BYTES + 16] = "";
  arx_append(box, sizeof box, "%s%s", s->plan->names[s->cause.about],
             s->cause.about == s->star->head ? " (the head)" : "");
  if (s->cause.kind == EXITED)
    JOB_SAY("%s, because the command on %s ended with status %d", consequence, box, number);
  else if (s->cause.kind == DIED || s->cause.kind == INTERRUPTED)
    JOB_SAY("%s, because the command on %s %s signal %d (%s)", consequence, box,
            s->cause.kind == DIED ? "died of" : "ended after", number, strsignal(number));
  else if (s->cause.kind == CUT_SHORT)
    JOB_SAY(
        "%s, because the command on %s was stopped when the head's had ended; if it needs longer, raise "
        "--grace",
        consequence, box);
  else if (s->cause.kind == VANISHED)
    JOB_SAY("%s, because `arx run` on %s was killed, or its box has restarted", consequence, box);
  else
    JOB_SAY("%s, because %s has not answered for %d s (--silence); check its power and its network",
            consequence, box, number);
}

static void enter(supervisor *s, phase next) {
  s->phase = next;
  s->phase_ends = arx_now() + (next == KILLED ? JOB_KILL_TIMEOUT_S : s->options->grace_s) * ARX_SECOND;
  if (next == TERMINATED) {
    say_cause(s, "stopping the command");
    if (s->interrupted_by != SIGTERM) kill(s->command, SIGTERM); /* a second one would cut its exit short */
    kill(s->command, SIGCONT);
  } else if (next == KILLED) {
    JOB_SAY("killing the command, which still runs %d s (--grace) after SIGTERM", s->options->grace_s);
    kill(s->command, SIGKILL);
  }
}

static void decide(supervisor *s, job_note note) {
  if (s->verdict) return;
  cluster_star_send(s->star, &note, sizeof note);
  cluster_star_close(s->star);
  s->cause = note;
  s->verdict = note.kind == ALL_SUCCEEDED ? SUCCEEDED : FAILED;
  if (s->verdict == FAILED && s->phase < TERMINATED) enter(s, TERMINATED);
}

static void take_note(supervisor *s, job_note note) {
  if (note.kind != EXITED || (note.number && !s->is_doctor)) {
    decide(s, note);
    return;
  }
  s->succeeded |= 1U << note.about;
  if (note.about == s->star->self) cluster_star_send(s->star, &note, sizeof note);
  if (note.about == s->star->head && s->phase == RUNNING) {
    s->cause = note;
    enter(s, FINISHING);
  }
  if (s->star->self == s->star->head && s->succeeded == (1U << s->star->size) - 1)
    decide(s, (job_note){ALL_SUCCEEDED});
}

static void read_box(supervisor *s, int box) {
  job_note note;
  const cluster_outcome outcome = cluster_read(s->star->sockets[box], &note, sizeof note);
  if (outcome == CLUSTER_PENDING) return;
  if (outcome == CLUSTER_BROKEN && errno != ECONNRESET)
    note = (job_note){SILENT, (uint16_t)s->options->silence_s, (uint16_t)box};
  else if (outcome == CLUSTER_BROKEN || note.kind > ALL_SUCCEEDED || note.about >= s->star->size)
    note = (job_note){VANISHED, .about = (uint16_t)box};
  take_note(s, note);
}

static void read_launcher(supervisor *s) {
  const uint16_t self = (uint16_t)s->star->self;
  job_signal got;
  if (read(s->launcher, &got, sizeof got) != sizeof got) {
    s->launcher = -1;
    decide(s, (job_note){VANISHED, .about = self});
    return;
  }
  const bool has_had_it =
      got.delivered || (got.number == SIGTERM && s->phase >= TERMINATED && !s->interrupted_by);
  if (s->phase != ENDED && !has_had_it) kill(s->command, got.number);
  if (!job_signal_ends(got.number)) return;
  s->interrupted_by = got.number;
  if (s->phase != ENDED) return;
  s->status = JOB_SIGNAL_STATUS + got.number;
  decide(s, (job_note){INTERRUPTED, (uint16_t)got.number, .about = self});
}

/* `status` is as from waitpid. */
static void end_command(supervisor *s, int status) {
  const int died_of = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const phase last = s->phase;
  s->phase = ENDED;
  s->status = died_of ? JOB_SIGNAL_STATUS + died_of : WEXITSTATUS(status);
  job_note note = {died_of ? DIED : EXITED, died_of ? died_of : s->status, .about = (uint16_t)s->star->self};
  if (s->interrupted_by && (!status || died_of == s->interrupted_by)) {
    note.kind = INTERRUPTED;
    note.number = (uint16_t)s->interrupted_by;
  } else if (status && last >= TERMINATED) {
    note.kind = CUT_SHORT;
    if (died_of) s->status = ARX_EXIT_FAILURE;
  }
  take_note(s, note);
  job_end_children(last == KILLED ? 0 : s->options->grace_s);
}

/* For poll: until the phase ends. */
static int timeout_ms(const supervisor *s) {
  const uint64_t now = arx_now();
  if (s->phase == RUNNING || s->phase == ENDED) return -1;
  return now < s->phase_ends ? (int)((s->phase_ends - now) / ARX_MS) + 1 : 0;
}

static void handle_events(supervisor *s) {
  enum { CHILDREN, LAUNCHER, BOXES };
  struct pollfd watched[BOXES + JOB_MAX_BOXES] = {{s->child_signals, POLLIN}, {s->launcher, POLLIN}};
  struct signalfd_siginfo child;
  int status;
  for (int box = 0; box < s->star->size; box++)
    watched[BOXES + box] = (struct pollfd){s->star->sockets[box], POLLIN};
  poll(watched, BOXES + s->star->size, timeout_ms(s));
  if (watched[LAUNCHER].revents) read_launcher(s);
  while (read(s->child_signals, &child, sizeof child) > 0) continue;
  for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
    if (reaped == s->command) end_command(s, status);
  for (int box = 0; box < s->star->size; box++)
    if (watched[BOXES + box].revents && s->star->sockets[box] >= 0) read_box(s, box);
  if (timeout_ms(s)) return;
  if (s->phase == KILLED)
    end_command(s, W_EXITCODE(0, SIGKILL)); /* it is stuck in the kernel */
  else
    enter(s, s->phase + 1);
}

int job_supervise(const job_options *options, job_plan *plan, char **command, const job_signals *signals,
                  int launcher) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  supervisor s = {options,
                  plan,
                  &plan->star,
                  .is_doctor = job_is_doctor(command),
                  .launcher = launcher,
                  .child_signals = signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC)};
  for (int box = 0; box < s.star->size; box++)
    if (s.star->sockets[box] >= 0) cluster_limit_silence(s.star->sockets[box], options->silence_s);
  if (s.child_signals < 0 || (s.command = job_fork(SIGTERM)) < 0)
    return arx_say(ARX_EXIT_CANNOT_RUN, "cannot start a process: %m");
  if (!s.command) {
    sigprocmask(SIG_SETMASK, &signals->before, NULL);
    _exit(arx_exec(command));
  }
  /* The command stays in the launcher's process group, with the terminal. This process leaves it, to outlive
   * a SIGKILL for the whole group. It leaves the session too, or its exit could orphan that group, for which
   * the kernel sends the group's stopped processes SIGHUP. */
  setsid();
  while (s.phase != ENDED || !s.verdict) handle_events(&s);
  if (s.verdict == SUCCEEDED || (s.interrupted_by && s.cause.kind == INTERRUPTED)) return s.status;
  say_cause(&s, "the job has failed");
  return s.status ? s.status : ARX_EXIT_FAILURE;
}
