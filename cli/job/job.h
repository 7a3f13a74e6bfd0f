/* `arx run --boxes`: one command on several boxes. The box with rank 0 is the "head".
 *
 * The launcher (job.c) is the process that the user started. It has two children, one after the other. The
 * first meets the other boxes over the fabric (meeting.c) and exits, so that none of its threads, lanes or
 * pinned pages lasts into the job. The second, the supervisor (supervisor.c), runs the command and keeps a
 * TCP connection to the head. If the launcher or the supervisor is killed, the other stops the command. */
#ifndef ARX_CLI_JOB_JOB_H
#define ARX_CLI_JOB_JOB_H

#include <net/if.h>
#include <poll.h>
#include <signal.h>

#include "cli/commands.h"
#include "cli/report/report.h"
#include "cluster/cluster.h"

enum { JOB_MAX_BOXES = CLUSTER_MAX_MEMBERS, JOB_NONE = -1 };

/* ---- The user's command (command.c) ---- */

/* The multi-node flags of vLLM, SGLang and torchrun. ENDPOINT is address:port; HEADLESS takes no value. */
typedef enum job_flag {
  JOB_BOXES,
  JOB_RANK,
  JOB_ADDRESS,
  JOB_PORT,
  JOB_ENDPOINT,
  JOB_HEADLESS,
  JOB_FLAGS
} job_flag;

typedef struct job_command {
  char **words;
  const struct framework *framework;
  /* There are `count` words; the framework's flags are words[first] to words[end - 1]. */
  int count, first, end;
  const char *given[JOB_FLAGS]; /* the value that the user has given each flag, or NULL */
  uint16_t digest;              /* a hash of the words that must be the same on every box */
  bool is_doctor, is_server;    /* a server runs until it is stopped: vLLM, SGLang or `ray start` */
} job_command;

/* Parses a copy of the words, and erases the originals, which `ps` would show to every user of the box. */
arx_status job_command_parse(job_command *command, char **words, arx_error *error);

/* Inserts the flags that the command lacks, and returns them as text. The words then point into `values`. */
arx_line job_command_add_flags(job_command *command, arx_line values[JOB_FLAGS], bool is_head);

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
  uint8_t plugins_only, tuner_mode, unused[2]; /* --plugins-only, and ARX_TUNER_MODE as a number */
} job_request;

typedef struct job_options {
  int boxes, wait_s, silence_s, grace_s;
  const char *head; /* a box's name, or "" */
  job_command command;
  job_request request;
  char address[ARX_SETTING_BYTES]; /* MASTER_ADDR, or "" */
} job_options;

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
int job_supervise(const job_options *options, job_plan *plan);

/* Runs the whole job, and returns this box's exit status. supervisor.c says when the status is 0. */
int job_run(job_options *options, char **words);

/* ---- The signals and child processes of the launcher and the supervisor (children.c) ---- */

enum { JOB_SIGNAL_STATUS = 128 /* plus a signal's number, as in a shell */, JOB_KILL_TIMEOUT_S = 60 };

/* The launcher forwards each signal's number to the supervisor as the value of this real-time signal, which
 * keeps signals in order. The kernel sends it too, with the value 0, when the launcher dies. */
#define JOB_FORWARDED SIGRTMIN
enum { JOB_FROM_TERMINAL = 0x100 }; /* added to that value if the terminal signalled the command too */

/* arx_say, but the line is dropped if standard error is a full pipe: a job must start and stop regardless. */
#define JOB_SAY(...) (void)(poll(&(struct pollfd){2, POLLOUT}, 1, 0) > 0 && arx_say(0, __VA_ARGS__))

/* Blocks SIGCHLD, SIGPIPE and the forwarded signals. job_exec unblocks them, and becomes the command. */
void job_block_signals(void);
void job_exec(char **command);

/* Whether the signal asks to end the job. A signal that the launcher inherited as ignored never does. */
bool job_signal_ends(int number);

/* Forks a child that gets `death_signal` when this process dies. This process also adopts the child's
 * orphaned descendants, whatever their process group or session. On failure, prints why and exits. */
pid_t job_fork(int death_signal);

/* Waits until the child ends (true) or a signal comes (false). Also reaps adopted orphans. */
bool job_await_child(pid_t child, int *status, siginfo_t *received);

/* Ends all descendants: first with SIGTERM, and after `grace_s` seconds with SIGKILL. */
void job_end_children(int grace_s);

#endif
