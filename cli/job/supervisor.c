/* Runs this box's command, and stops it when the job fails.
 *
 * Each box tells the head how its command has ended. The head passes on the first failure, or that all have
 * succeeded. No box exits before it knows the outcome, so that status 0 on one box means success on all.
 * There are two exceptions: `arx doctor`, and a command that the user stops with a signal, keep their own
 * status.
 *
 * Ctrl-C on one box, or a rank that loses its peers, makes the commands on other boxes die too, in any order.
 * So a box announces either at once, and every box can name it as the first cause. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/launcher.h"
#include "base/log.h"
#include "cli/job/job.h"

enum { TICK_MS = 50 };
#define STOP_EXPLAINS_FOR (60 * ARX_SECOND) /* a command may also survive a signal, and fail much later */
#define CATCH_UP_TIMEOUT (5 * ARX_SECOND)   /* reached only if the launcher is stopped, as by Ctrl-Z */

typedef enum note_kind {
  EXITED,    /* the box's command has exited with status `number` */
  DIED,      /* the command has died of signal `number` */
  CUT_SHORT, /* arx had to stop the command, so its work may be unfinished */
  QUIT,      /* the box's server has exited with status 0, though nobody signalled its launcher */
  VANISHED,  /* the box's launcher was killed */
  SILENT,    /* the box has not answered for `number` seconds */
  REFUSED,   /* a framework on the box cannot be part of the job; `text` says why */
  ALL_SUCCEEDED,
  /* The announcements, which decide nothing. */
  SIGNALLED, /* the box's launcher got signal `number`, which asks to end the job */
  FAULTED,   /* a rank on the box has failed; `text` says why */
  NOTE_KINDS
} note_kind;

/* What has happened to one box. It crosses the wire. */
typedef struct job_note {
  uint8_t kind, box, unused[2];
  int32_t number;
  char text[ARX_ERROR_BYTES];
} job_note;

/* The command's phases, in order. FINISHING (the command has reason to end by itself) and TERMINATED (SIGTERM
 * was sent) each last for --grace at most. KILLED means that SIGKILL was sent, and ENDED that the command is
 * gone. */
typedef enum phase { RUNNING, FINISHING, TERMINATED, KILLED, ENDED } phase;

typedef struct supervisor {
  const job_options *options;
  const job_plan *plan;
  cluster_star *star;
  pid_t command, launcher, launchers_group;
  int signals; /* a signalfd */
  arx_launcher_inbox inbox;
  bool is_server;         /* the command is a server, or has started one */
  bool group_had_sigterm; /* all of launchers_group got a SIGTERM */
  bool caught_up;         /* the launcher has sent JOB_CAUGHT_UP */
  int status;             /* the command's exit status, as a shell would give it */
  int stop_signal;        /* the last signal that asked this box's launcher to stop, or 0 */
  phase phase;
  uint64_t phase_ends;
  unsigned succeeded; /* a bit for each box whose command has succeeded */
  bool decided;       /* `cause` is the job's outcome */
  job_note cause;     /* until `decided` is set, why the command is being stopped */
  unsigned signalled; /* a bit for each box that has announced SIGNALLED */
  /* The announcements that may explain `cause`. Their `kind` is 0 while there is none. */
  job_note stop, fault;
  uint64_t stop_expires;
  bool is_stop; /* the job was decided before stop_expires, so `stop` is all that the user needs to know */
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
  if (note.kind == REFUSED) return arx_format("on %s, %s", box.text, note.text);
  if (note.kind == FAULTED) return arx_format("a rank on %s said: %s", box.text, note.text);
  if (note.kind == SIGNALLED)
    return arx_format("`arx run` on %s got signal %d (%s)%s", s->plan->names[note.box], note.number,
                      strsignal(note.number), note.number == SIGINT ? ", as from Ctrl-C" : "");
  if (note.kind == VANISHED)
    return arx_format("`arx run` on %s was killed, or its box has restarted", box.text);
  return arx_format("%s has not answered for %d s (--silence); check its power and its network", box.text,
                    note.number);
}

/* Whether the job has ended because the user asked for that. */
static bool was_stopped(const supervisor *s) { return s->is_stop || s->signalled >> s->cause.box & 1; }

static void say_cause(const supervisor *s, const char *consequence) {
  const job_note *earlier = s->fault.kind && !was_stopped(s) ? &s->fault : &s->stop;
  if (s->is_stop || !earlier->kind)
    job_say("%s, because %s", consequence, describe(s, s->is_stop ? s->stop : s->cause).text);
  else
    job_say("%s, because %s; then %s", consequence, describe(s, *earlier).text, describe(s, s->cause).text);
}

static int grace_of(const supervisor *s) {
  return s->is_stop ? s->options->stop_grace_s : s->options->grace_s;
}

static void enter(supervisor *s, phase next) {
  s->phase = next;
  s->phase_ends = arx_now() + (next == KILLED ? JOB_KILL_TIMEOUT_S : grace_of(s)) * ARX_SECOND;
  if (next == TERMINATED) {
    say_cause(s, "stopping the command");
    if (s->stop_signal != SIGTERM) kill(s->command, SIGTERM); /* a second SIGTERM cuts clean-up short */
    kill(s->command, SIGCONT);
  } else if (next == KILLED) {
    job_say("killing the command, which still runs %d s (--grace) after SIGTERM", grace_of(s));
    kill(s->command, SIGKILL);
  }
}

/* Records an announcement. `passes_on` is set on the box where it arises, and on the head. */
static void take_announcement(supervisor *s, job_note note, bool passes_on) {
  if (s->decided || (note.kind == FAULTED && s->fault.kind)) return;
  arx_log(ARX_LOG_INFO, "%s", describe(s, note).text);
  if (passes_on) cluster_star_send(s->star, &note, sizeof note);
  if (note.kind == FAULTED) {
    s->fault = note;
  } else {
    s->signalled |= 1U << note.box;
    if (arx_now() >= s->stop_expires) s->stop = note;
    s->stop_expires = arx_now() + STOP_EXPLAINS_FOR;
  }
}

/* Takes a note from this box or another. A failure decides the job's outcome at once. Success is decided by
 * the head, once every box's command has succeeded. */
static void take_note(supervisor *s, job_note note) {
  cluster_star *star = s->star;
  if (s->decided) return;
  /* The status of `arx doctor` is a verdict on its own box, and does not fail the other boxes. */
  if (note.kind == EXITED && !(s->signalled >> note.box & 1) &&
      (!note.number || s->options->command.is_doctor)) {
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
  s->is_stop = arx_now() < s->stop_expires;
  /* A command that is already stopping on Ctrl-C would take SIGTERM for impatience. */
  const bool is_stopping = s->is_stop && s->stop_signal && s->stop_signal != SIGTERM;
  if (s->phase < TERMINATED) enter(s, is_stopping ? FINISHING : TERMINATED);
}

static void read_box(supervisor *s, int box) {
  job_note note;
  const cluster_outcome outcome = cluster_read(s->star->sockets[box], &note, sizeof note);
  if (outcome == CLUSTER_PENDING) return;
  if (outcome == CLUSTER_BROKEN && errno != ECONNRESET)
    note = (job_note){SILENT, (uint8_t)box, .number = s->options->silence_s};
  else if (outcome == CLUSTER_BROKEN || note.kind >= NOTE_KINDS || note.box >= s->star->size)
    note = (job_note){VANISHED, (uint8_t)box};
  ARX_CLEAN(note.text);
  if (note.kind >= SIGNALLED)
    take_announcement(s, note, s->star->self == s->star->head);
  else
    take_note(s, note);
}

/* Reads the announcements that have come from other boxes, and leaves every other note for later. */
static void read_announcements(supervisor *s) {
  job_note next;
  int waiting; /* asked first, since a recv that fails would clear the connection's error */
  for (int box = 0; box < s->star->size; box++)
    while (!ioctl(s->star->sockets[box], FIONREAD, &waiting) && waiting >= (int)sizeof next &&
           recv(s->star->sockets[box], &next, sizeof next, MSG_PEEK) > 0 && next.kind >= SIGNALLED)
      read_box(s, box);
}

/* Reads what the command's processes have told the launcher. */
static void read_inbox(supervisor *s) {
  job_note note = {.box = (uint8_t)s->star->self};
  for (arx_launcher_news news; (news = arx_launcher_read(&s->inbox, note.text));) {
    note.kind = news == ARX_NEWS_FAULT ? FAULTED : REFUSED;
    if (news == ARX_NEWS_SERVER)
      s->is_server = true;
    else if (news == ARX_NEWS_FAULT)
      take_announcement(s, note, true);
    else
      take_note(s, note);
  }
}

/* Handles a JOB_FORWARDED signal with this value, and passes the original signal to the command. */
static void take_signal(supervisor *s, int value) {
  const int number = value & ~JOB_TO_GROUP;
  const uint8_t self = (uint8_t)s->star->self;
  if (!value || value == JOB_CAUGHT_UP) {
    s->caught_up = true;
    if (!value) take_note(s, (job_note){VANISHED, self}); /* the launcher has died */
    return;
  }
  /* Avoid a duplicate: the command may have got the signal with the launcher's process group, unless it has
   * left that group as timeout(1) does; and `enter` may have sent it SIGTERM. */
  const bool already_delivered = (value != number && getpgid(s->command) == s->launchers_group) ||
                                 (number == SIGTERM && s->phase >= TERMINATED && !s->stop_signal);
  const bool ends = job_signal_ends(number);
  s->group_had_sigterm |= value == SIGTERM + JOB_TO_GROUP;
  if (ends) take_announcement(s, (job_note){SIGNALLED, self, .number = number}, true);
  if (s->phase != ENDED && !already_delivered) kill(s->command, number);
  if (!ends) return;
  s->stop_signal = number;
  if (s->phase != ENDED) return;
  take_note(s, (job_note){EXITED, self, .number = s->status});
  s->status = JOB_SIGNAL_STATUS + number;
}

static void read_signals(supervisor *s) {
  for (struct signalfd_siginfo got; read(s->signals, &got, sizeof got) > 0;)
    if (got.ssi_signo != SIGCHLD) take_signal(s, got.ssi_int);
}

/* Takes every signal that the launcher has got so far. A signal to the process group can end the command,
 * here or on another box, before the launcher has forwarded it. */
static void catch_up(supervisor *s) {
  const uint64_t deadline = arx_now() + CATCH_UP_TIMEOUT;
  s->caught_up = getppid() != s->launcher || kill(s->launcher, JOB_FORWARDED);
  for (; !s->caught_up && arx_now() < deadline; read_signals(s))
    poll(&(struct pollfd){s->signals, POLLIN}, 1, TICK_MS);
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
  if (outlived_head && s->is_server) {
    note = (job_note){EXITED, note.box};
    s->status = 0;
  } else if (outlived_head || (status && last >= TERMINATED && !(died_of && died_of == s->stop_signal))) {
    note.kind = CUT_SHORT;
    if (died_of || !status) s->status = ARX_EXIT_FAILURE;
  } else if (!status && !s->stop_signal && s->is_server && last == RUNNING) {
    note.kind = QUIT; /* vLLM exits with status 0 when its engine has died */
  }
  take_note(s, note);
  if (!status && last < TERMINATED && !s->stop_signal && job_has_children())
    job_say("ending the processes that the command has left behind; a server must stay in the foreground");
  job_end_children(last == KILLED ? 0 : grace_of(s), s->group_had_sigterm ? s->launchers_group : 0);
}

/* Reaps adopted orphans, and returns whether the command has ended. The command is left unreaped, so that its
 * pid is still its own. */
static bool command_has_ended(const supervisor *s) {
  for (siginfo_t child = {0}; !waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) && child.si_pid;) {
    if (child.si_pid == s->command && s->phase != ENDED) return true;
    waitpid(child.si_pid, NULL, 0);
  }
  return false;
}

static void handle_events(supervisor *s) {
  struct pollfd watched[2 + JOB_MAX_BOXES] = {{s->signals, POLLIN}, {s->inbox.fd, POLLIN}},
                            *boxes = watched + 2;
  int status;
  bool has_note = false;
  for (int box = 0; box < s->star->size; box++) boxes[box] = (struct pollfd){s->star->sockets[box], POLLIN};
  const int timeout_ms = s->phase == RUNNING || s->phase == ENDED ? -1 : TICK_MS;
  poll(watched, 2 + s->star->size,
       command_has_ended(s) ? 0 : timeout_ms); /* catch_up may have read SIGCHLD */
  for (int box = 0; box < s->star->size; box++) has_note |= boxes[box].revents != 0;
  read_signals(s);
  const bool has_ended = command_has_ended(s);
  if (has_ended || has_note) catch_up(s); /* first learn of everything that may explain the event */
  read_announcements(s);
  read_inbox(s);
  if (has_ended && waitpid(s->command, &status, 0) > 0) end_command(s, status);
  for (int box = 0; box < s->star->size; box++)
    if (boxes[box].revents && poll(&(struct pollfd){s->star->sockets[box], POLLIN}, 1, 0) > 0)
      read_box(s, box);
  if (s->phase == RUNNING || s->phase == ENDED || arx_now() < s->phase_ends) return;
  if (s->phase == KILLED)
    end_command(s, W_EXITCODE(0, SIGKILL)); /* it is stuck in the kernel */
  else
    enter(s, s->phase + 1);
}

/* Starts the command. It waits, with signals blocked, until the launcher can tell which signals it gets too.
 */
static void start_command(supervisor *s, const int gate[2], const job_place *place) {
  const job_command *command = &s->options->command;
  arx_error error;
  if (!(s->command = job_fork(SIGTERM))) {
    close(gate[1]);
    if (read(gate[0], &(char){0}, 1) == 1) job_exec(command->words);
    _exit(ARX_EXIT_USAGE);
  }
  /* The command stays in the launcher's process group, with the terminal. The supervisor leaves that group,
   * to survive a SIGKILL sent to all of it. It leaves the session too: otherwise its exit could orphan the
   * group, and the kernel would send SIGHUP to the group's stopped processes. */
  setsid();
  catch_up(s);
  if (job_command_check(command, place->rank != 0, &error))
    arx_tell_launcher(ARX_NEWS_REFUSAL, error.text);
  else if (write(gate[1], "", 1) == 1 && !command->entry && !command->is_doctor)
    job_start_lookout(place);
  close(gate[0]);
  close(gate[1]);
}

int job_supervise(const job_options *options, job_plan *plan, const job_place *place) {
  supervisor s = {options,
                  plan,
                  &plan->star,
                  .launcher = getppid(),
                  .launchers_group = getpgrp(),
                  .is_server = options->command.framework->is_server && !options->command.only_helps};
  sigset_t wanted;
  int gate[2];
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGCHLD);
  sigaddset(&wanted, JOB_FORWARDED);
  s.signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
  if (s.signals < 0 || pipe2(gate, O_CLOEXEC) || !arx_launcher_open(&s.inbox))
    return JOB_FAIL("cannot start a process: %m");
  for (const int *fd = s.star->sockets; fd < s.star->sockets + s.star->size; fd++) {
    if (*fd < 0) continue;
    cluster_limit_silence(*fd, options->silence_s);
    /* TCP may split a note that follows others, so let poll wait for the whole of one. */
    setsockopt(*fd, SOL_SOCKET, SO_RCVLOWAT, &(int){sizeof(job_note)}, sizeof(int));
  }
  start_command(&s, gate, place);
  while (s.phase != ENDED || !s.decided) handle_events(&s);
  if (s.cause.kind == ALL_SUCCEEDED) return s.status;
  say_cause(&s, was_stopped(&s) ? "the job was stopped" : "the job has failed");
  if (was_stopped(&s) && s.stop_signal) return s.status; /* a signalled box keeps its command's status */
  if (s.cause.kind == REFUSED && s.cause.box == s.star->self) return ARX_EXIT_USAGE;
  return s.status ? s.status : ARX_EXIT_FAILURE;
}
