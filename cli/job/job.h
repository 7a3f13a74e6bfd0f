/* `arx run --boxes`: one command on several boxes. The box with rank 0 is the "head".
 *
 * The launcher (job.c) is the process that the user started. It has two children, one after the other. The
 * first meets the other boxes over the fabric (meeting.c) and exits, so that none of its threads, lanes or
 * pinned pages lasts into the job. The second, the supervisor (supervisor.c), runs the command and keeps a
 * TCP connection to the head. If the launcher or the supervisor is killed, the other stops the command.
 *
 * A command that is a framework gets its multi-node flags from the launcher. Any other, such as a script,
 * runs with hook.c preloaded, so that a framework gets them whenever it starts (stand_in.c). */
#ifndef ARX_CLI_JOB_JOB_H
#define ARX_CLI_JOB_JOB_H

#include <net/if.h>
#include <signal.h>

#include "cli/commands.h"
#include "cli/job/frameworks.h"
#include "cli/report/report.h"
#include "cluster/cluster.h"

enum { JOB_MAX_BOXES = CLUSTER_MAX_MEMBERS, JOB_NONE = -1 };

/* ---- The user's command (command.c) ---- */

typedef struct job_command {
  char **words;
  const job_entry *entry;         /* NULL if the command is no framework */
  const job_framework *framework; /* has no flags in that case */
  /* There are `count` words; the framework's flags are words[first] to words[end - 1]. */
  int count, first, end;
  const char *given[JOB_FLAGS]; /* the value that the user has given each flag, or NULL */
  const char *alone_by;         /* the entry of framework->alone that the command has, or NULL */
  uint16_t digest;              /* a hash of the words that must be the same on every box */
  bool is_worker;               /* it has a flag that rules out rank 0, such as --headless */
  bool is_wrapped;              /* another program, such as `env`, starts the framework */
  bool is_doctor, only_helps, lacks_endpoint;
} job_command;

/* A box's place in a job that has started. The address and the port are the head's. */
typedef struct job_place {
  int boxes, rank, port;
  char address[ARX_SETTING_BYTES];
} job_place;

/* Parses the words where they are. With `anywhere`, the framework need not be the first of them. */
void job_command_read(job_command *command, char **words, bool anywhere);

/* Parses a copy of the words, and erases the originals, which `ps` would show to every user of the box. */
arx_status job_command_take(job_command *command, char **words, arx_error *error);

/* Whether the framework needs this flag to join several boxes, and the user has not given it. */
bool job_command_lacks(const job_command *command, job_flag which);

/* Whether the command's own --nnodes is a number other than `boxes`. */
bool job_command_has_other_size(const job_command *command, int boxes);

/* Fails if no flags can make the command part of one job. A worker is a box other than the head. */
arx_status job_command_check(const job_command *command, bool runs_on_worker, arx_error *error);

/* Inserts the flags that a command from job_command_take lacks, and returns a line that lists them. A process
 * may call this once. */
arx_line job_command_add_flags(job_command *command, const job_place *place);

/* Whether a JOB_LIST has the word. */
bool job_is_among(const char *word, const char *const *list);

/* The flag's last value, which may be ""; or NULL if the command lacks the flag. */
const char *job_command_value(const job_command *command, const char *flag);

/* Adds a word behind a server's flags. */
void job_command_append(job_command *command, const char *word);

/* ---- What --strict, --deterministic and --overlap do to a server's command (serving.c) ---- */

/* Whether these options need the hook, because the framework's variables or flags are not known yet. */
bool job_serving_needs_hook(const job_command *command);

/* Adds the options' flags. Warns where the command takes sums away from NCCL, or fails under --strict; that
 * check is left to the hook if there is one. */
arx_status job_serving_apply(job_command *command, arx_error *error);

/* ---- Frameworks that a script starts (stand_in.c, lookout.c) ---- */

#define JOB_HOOK "libarx-hook.so"

/* Whether a script has its own use for this framework, as with `--nnodes 1`. arx leaves it alone. */
static inline bool job_is_apart(const job_command *command, const job_place *place) {
  return command->only_helps || job_command_has_other_size(command, place->boxes);
}

/* Whether a script's framework makes the script a server, in how the job ends. */
bool job_serves_job(const job_command *command, const job_place *place);

/* Prepares this process's environment for a command that is no framework. Without a `place`, a framework gets
 * no multi-node flags. */
arx_status job_stand_in_prepare(const job_place *place, arx_error *error);

/* Becomes the framework that the hook has handed over: `words` are its path, and then its arguments. */
int job_stand_in(char **words);

/* Starts a thread that looks for frameworks which the hook has missed, and reports them to the supervisor. */
void job_start_lookout(const job_place *place);

/* ---- What the user has asked for (options.c) ---- */

/* The part of the options that the other boxes must agree with. It crosses the wire. */
typedef struct job_request {
  char head[ARX_BOX_BYTES]; /* --head, or "" */
  uint16_t digest;          /* the command's digest; 0 if ARX_JOB is set, which allows different commands */
  uint16_t port;            /* MASTER_PORT, or 0 */
  uint16_t free_port;       /* the port to use if this box is the head and no box has a `port` */
  int16_t boxes, rank;      /* --boxes, and the rank that the user gave or JOB_NONE */
  uint8_t address_given;    /* the user has given the head's address */
  uint8_t address_is_local; /* that address is one of this box's */
  uint8_t plugins_only, tuner_mode; /* --plugins-only, and ARX_TUNER_MODE as a number */
  uint8_t is_worker;                /* as in job_command */
  uint8_t serving;                  /* a bit each for --deterministic and --overlap */
} job_request;

typedef struct job_options {
  int boxes, wait_s, silence_s;
  int grace_s, stop_grace_s; /* after a failure, and after the user has stopped the job */
  const char *head;          /* a box's name, or "" */
  job_command command;
  job_request request;
  char address[ARX_SETTING_BYTES]; /* MASTER_ADDR, or "" */
} job_options;

/* Reads the head's address and port from the command's flags. Each is "" if no flag gives it. */
void job_read_head(const job_command *command, char address[ARX_SETTING_BYTES], char port[ARX_SETTING_BYTES]);

/* Fills in `request` and `address` from the command's flags and from variables such as RANK. */
arx_status job_options_complete(job_options *options, arx_error *error);

/* ---- The job ---- */

/* Kinds of interface, the best first. A LAN comes before the RoCE ports, since it survives a pulled cable. */
typedef enum job_medium { JOB_WIRED_LAN, JOB_ROCE, JOB_WIRELESS_OR_TUNNEL, JOB_MEDIA } job_medium;

typedef struct job_interface {
  char name[IF_NAMESIZE];
  struct in_addr address; /* the interface's first address, which NCCL and Gloo use */
  job_medium medium;
  bool is_prefix; /* another interface's name starts with this one's, so NCCL must be given "=name" */
} job_interface;

/* What the boxes have agreed on. `star` and `names` number the boxes in the order of their names. */
typedef struct job_plan {
  cluster_star star;
  int rank, head_port;
  struct in_addr head_address;
  job_interface interface;
  char names[JOB_MAX_BOXES][ARX_BOX_BYTES];
} job_plan;

/* Starts the fabric and meets the other boxes. Returns 0 with a plan, or prints why and returns a status. */
int job_meet(const job_options *options, job_plan *plan);

/* Runs the command. Returns this box's exit status once the job has ended and none of its processes is
 * left. */
int job_supervise(const job_options *options, job_plan *plan, const job_place *place);

/* Runs the whole job, and returns this box's exit status. supervisor.c says when the status is 0. */
int job_run(job_options *options, char **words);

/* `arx run` without --boxes: becomes the command, or returns an exit status. */
int job_run_alone(char **words);

/* ---- The signals and child processes of the launcher and the supervisor (children.c) ---- */

enum { JOB_SIGNAL_STATUS = 128 /* plus a signal's number, as in a shell */, JOB_KILL_TIMEOUT_S = 60 };

/* The launcher forwards each signal's number to the supervisor as the value of this real-time signal, which
 * keeps signals in order. The kernel sends it too, with the value 0, when the launcher dies. The supervisor
 * sends it to the launcher, which answers with JOB_CAUGHT_UP once it has forwarded all that came before. */
#define JOB_FORWARDED SIGRTMIN
enum { JOB_TO_GROUP = 0x100 /* added to a signal that the whole process group got */, JOB_CAUGHT_UP = 0x200 };

/* Like arx_say, but drops the line if standard error stays full for a second: a job must start and stop
 * whether or not its log is read (log.c). */
void job_say(const char *format, ...) ARX_PRINTF(1);
#define JOB_FAIL(...) (job_say(__VA_ARGS__), ARX_EXIT_FAILURE)

/* Blocks SIGCHLD, SIGPIPE and the forwarded signals. job_exec unblocks them, and becomes the command. */
void job_block_signals(void);
void job_exec(char **command);

/* Whether the signal asks to end the job. A signal that the launcher inherited as ignored never does. */
bool job_signal_ends(int number);

/* Forks a child that gets `death_signal` when this process dies. This process also adopts the child's
 * orphaned descendants, whatever their process group or session. On failure, prints why and exits. */
pid_t job_fork(int death_signal);

/* Waits until a child ends, and returns its pid; or until a signal comes, and returns 0. */
pid_t job_await(int *status, siginfo_t *received);

/* Reaps the children that have ended, and returns whether any is left. */
bool job_has_children(void);

/* Ends all descendants: first with SIGTERM, and after `grace_s` seconds with SIGKILL. The process group
 * `terminated` has had its SIGTERM; pass 0 for none. */
void job_end_children(int grace_s, pid_t terminated);

/* Forwards this process's signals to the supervisor until that ends, and returns its status as from waitpid.
 * Sets `stop_signal` to the last signal that asked to end the job (forwarding.c). */
int job_forward_signals(pid_t supervisor, int *stop_signal);

#endif
