/* Runs this box's command, and stops it when the job fails.
 *
 * Each box tells the head how its command has ended. The head passes on the first failure, or that all have
 * succeeded. No box exits before it knows the outcome, so that status 0 on one box means success on all.
 * There are two exceptions: `arx doctor`, and a command that the user stops with a signal, keep their own
 * status. */
#include <errno.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/job/job.h"

enum { TICK_MS = 50 };

typedef enum note_kind {
  EXITED,    /* the box's command has exited with status `number` */
  DIED,      /* the command has died of signal `number` */
  CUT_SHORT, /* arx had to stop the command, so its work may be unfinished */
  QUIT,      /* the head's server has exited with status 0, though nobody signalled its launcher */
  VANISHED,  /* the box's launcher was killed */
  SILENT,    /* the box has not answered for `number` seconds */
  ALL_SUCCEEDED
} note_kind;

/* What has happened to one box. It crosses the wire. */
typedef struct job_note {
  uint8_t kind, box;
  uint8_t stop_signal, stopped_box; /* the signal that the user sent to stopped_box's launcher, or 0 */
  int32_t number;
} job_note;

/* The command's phases, in order. FINISHING (the head's command has succeeded) and TERMINATED (SIGTERM was
 * sent) each last for --grace at most. KILLED means that SIGKILL was sent, and ENDED that the command is
 * gone. */
typedef enum phase { RUNNING, FINISHING, TERMINATED, KILLED, ENDED } phase;

typedef struct supervisor {
  const job_options *options;
  const job_plan *plan;
  cluster_star *star;
  pid_t command;
  int status;      /* the command's exit status, as a shell would give it */
  int stop_signal; /* the last signal that asked this box's launcher to stop, or 0 */
  phase phase;
  uint64_t phase_ends;
  unsigned succeeded; /* a bit for each box whose command has succeeded */
  bool decided;       /* `cause` is the job's outcome */
  job_note cause;     /* until `decided` is set, why the command is being stopped */
} supervisor;

static arx_line describe(const supervisor *s, job_note note) {
  const arx_line box =
      arx_format("%s%s", s->plan->names[note.box], note.box == s->star->head ? " (the head)" : "");
  if (note.kind == EXITED) return arx_format("the command on %s ended with status %d", box.text, note.number);
  if (note.kind == DIED)
    return arx_format("the command on %s died of signal %d (%s)", box.text, note.number,
                      strsignal(note.number));
  if (note.kind == CUT_SHORT)
    return arx_format(
        "the command on %s was stopped after the head's command ended; raise --grace if it needs longer",
        box.text);
  if (note.kind == QUIT) return arx_format("the server on %s ended by itself; see its log", box.text);
  if (note.kind == VANISHED)
    return arx_format("`arx run` on %s was killed, or its box has restarted", box.text);
  return arx_format("%s has not answered for %d s (--silence); check its power and its network", box.text,
                    note.number);
}

static void say_cause(const supervisor *s, const char *consequence) {
  const int number = s->cause.stop_signal;
  const arx_line before = arx_format("`arx run` on %s got signal %d (%s); then ",
                                     s->plan->names[s->cause.stopped_box], number, strsignal(number));
  JOB_SAY("%s, because %s%s", consequence, number ? before.text : "", describe(s, s->cause).text);
}

static void enter(supervisor *s, phase next) {
  s->phase = next;
  s->phase_ends = arx_now() + (next == KILLED ? JOB_KILL_TIMEOUT_S : s->options->grace_s) * ARX_SECOND;
  if (next == TERMINATED) {
    say_cause(s, "stopping the command");
    if (s->stop_signal != SIGTERM) kill(s->command, SIGTERM); /* a second SIGTERM cuts clean-up short */
    kill(s->command, SIGCONT);
  } else if (next == KILLED) {
    JOB_SAY("killing the command, which still runs %d s (--grace) after SIGTERM", s->options->grace_s);
    kill(s->command, SIGKILL);
  }
}

/* Takes a note from this box or another. A failure decides the job's outcome at once. Success is decided by
 * the head, once every box's command has succeeded. */
static void take_note(supervisor *s, job_note note) {
  cluster_star *star = s->star;
  if (s->decided) return;
  /* If the user has signalled this launcher, record the signal in a note about this box, and in another box's
   * failure that names no signal yet. */
  if (s->stop_signal && (note.box == star->self || (!note.stop_signal && note.number))) {
    note.stop_signal = (uint8_t)s->stop_signal;
    note.stopped_box = (uint8_t)star->self;
  }
  /* The status of `arx doctor` is a verdict on its own box, and does not fail the other boxes. */
  if (note.kind == EXITED && !note.stop_signal && (!note.number || s->options->command.is_doctor)) {
    s->succeeded |= 1U << note.box;
    if (note.box == star->self) cluster_star_send(star, &note, sizeof note);
    if (note.box == star->head && s->phase == RUNNING) {
      s->cause = note;
      enter(s, FINISHING);
    }
    if (star->self != star->head || s->succeeded != (1U << star->size) - 1) return;
    note = (job_note){ALL_SUCCEEDED};
  }
  cluster_star_send(star, &note, sizeof note);
  cluster_star_close(star);
  s->cause = note;
  s->decided = true;
  if (s->phase < TERMINATED) enter(s, TERMINATED);
}

static void read_box(supervisor *s, int box) {
  job_note note;
  const cluster_outcome outcome = cluster_read(s->star->sockets[box], &note, sizeof note);
  if (outcome == CLUSTER_PENDING) return;
  if (outcome == CLUSTER_BROKEN && errno != ECONNRESET)
    note = (job_note){SILENT, (uint8_t)box, .number = s->options->silence_s};
  else if (outcome == CLUSTER_BROKEN || note.kind > ALL_SUCCEEDED || note.box >= s->star->size ||
           note.stopped_box >= s->star->size)
    note = (job_note){VANISHED, (uint8_t)box};
  take_note(s, note);
}

/* Handles a JOB_FORWARDED signal with this value, and passes the original signal to the command. */
static void take_signal(supervisor *s, int value) {
  const int number = value & ~JOB_FROM_TERMINAL;
  /* Avoid a duplicate: the terminal signals the command directly, and `enter` may have sent it SIGTERM. */
  const bool already_delivered =
      value != number || (number == SIGTERM && s->phase >= TERMINATED && !s->stop_signal);
  if (!number) take_note(s, (job_note){VANISHED, (uint8_t)s->star->self}); /* the launcher has died */
  if (number && s->phase != ENDED && !already_delivered) kill(s->command, number);
  if (!job_signal_ends(number)) return;
  s->stop_signal = number;
  if (s->phase != ENDED) return;
  take_note(s, (job_note){EXITED, (uint8_t)s->star->self, .number = s->status});
  s->status = JOB_SIGNAL_STATUS + number;
}

/* Records that the command has ended, and ends its leftover processes. `status` is as from waitpid. */
static void end_command(supervisor *s, int status) {
  const int died_of = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const phase last = s->phase;
  s->phase = ENDED;
  s->status = died_of ? JOB_SIGNAL_STATUS + died_of : WEXITSTATUS(status);
  job_note note = {died_of ? DIED : EXITED, (uint8_t)s->star->self, .number = died_of ? died_of : s->status};
  /* Whether arx stopped this command only because the head's command had succeeded. That is how a server's
   * worker ends. Any other command was interrupted, even if it answers SIGTERM with status 0, as Lightning
   * does. */
  const bool outlived_head = last >= TERMINATED && !s->decided && !s->stop_signal;
  if (outlived_head && s->options->command.is_server) {
    note = (job_note){EXITED, note.box};
    s->status = 0;
  } else if (outlived_head || (status && last >= TERMINATED && !(died_of && died_of == s->stop_signal))) {
    note.kind = CUT_SHORT;
    if (died_of || !status) s->status = ARX_EXIT_FAILURE;
  } else if (!status && !s->stop_signal && s->options->command.is_server && note.box == s->star->head) {
    note.kind = QUIT; /* vLLM exits with status 0 when its engine has died */
  }
  take_note(s, note);
  job_end_children(last == KILLED ? 0 : s->options->grace_s);
}

static void handle_events(supervisor *s, int signals) {
  struct pollfd watched[1 + JOB_MAX_BOXES] = {{signals, POLLIN}}, *boxes = watched + 1;
  int status;
  for (int box = 0; box < s->star->size; box++) boxes[box] = (struct pollfd){s->star->sockets[box], POLLIN};
  poll(watched, 1 + s->star->size, s->phase == RUNNING || s->phase == ENDED ? -1 : TICK_MS);
  for (struct signalfd_siginfo got; read(signals, &got, sizeof got) > 0;)
    if (got.ssi_signo != SIGCHLD) take_signal(s, got.ssi_int);
  for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
    if (reaped == s->command) end_command(s, status);
  for (int box = 0; box < s->star->size; box++)
    if (boxes[box].revents && s->star->sockets[box] >= 0) read_box(s, box);
  if (s->phase == RUNNING || s->phase == ENDED || arx_now() < s->phase_ends) return;
  if (s->phase == KILLED)
    end_command(s, W_EXITCODE(0, SIGKILL)); /* it is stuck in the kernel */
  else
    enter(s, s->phase + 1);
}

int job_supervise(const job_options *options, job_plan *plan) {
  supervisor s = {options, plan, &plan->star};
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGCHLD);
  sigaddset(&wanted, JOB_FORWARDED);
  const int signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
  if (signals < 0) return arx_say(ARX_EXIT_FAILURE, "cannot start a process: %m");
  for (int box = 0; box < s.star->size; box++)
    if (s.star->sockets[box] >= 0) cluster_limit_silence(s.star->sockets[box], options->silence_s);
  if (!(s.command = job_fork(SIGTERM))) job_exec(options->command.words);
  /* The command stays in the launcher's process group, with the terminal. The supervisor leaves that group,
   * to survive a SIGKILL sent to all of it. It leaves the session too: otherwise its exit could orphan the
   * group, and the kernel would send SIGHUP to the group's stopped processes. */
  setsid();
  while (s.phase != ENDED || !s.decided) handle_events(&s, signals);
  /* `was_stopped`: the job ended on a box that the user had signalled. Each signalled box then keeps its
   * command's status. */
  const bool was_stopped = s.cause.stop_signal && s.cause.stopped_box == s.cause.box;
  if (s.cause.kind == ALL_SUCCEEDED || (was_stopped && s.stop_signal)) return s.status;
  say_cause(&s, s.cause.stop_signal ? "the job was stopped" : "the job has failed");
  return s.status ? s.status : ARX_EXIT_FAILURE;
}
