/* `arx run --boxes`: one command on several boxes.
 *
 * The launcher (job.c), which the user started, has two children in turn. The first meets the other boxes
 * over the fabric (meeting.c) and exits, so that none of its threads, lanes or pinned pages lasts into the
 * job. The second runs the command and keeps a TCP connection to the head (supervisor.c). If either the
 * launcher or the supervisor is killed, the other stops the command. */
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
  int count, first, end; /* of the words; those from `first` to before `end` are the framework's flags */
  const char *given[JOB_FLAGS]; /* the value that the user has given each flag, or NULL */
  uint16_t digest;              /* of the words that are the same on every box */
  bool is_doctor;
} job_command;

/* Copies the words and erases the originals, which `ps` would show to every user for the whole job. */
arx_status job_command_parse(job_command *command, char **words, arx_error *error);

/* Inserts the flags that the command lacks, and returns them as text. The words then point into `values`. */
arx_line job_command_add_flags(job_command *command, arx_line values[JOB_FLAGS], bool is_head);

/* ---- What the user has asked for (options.c) ---- */

/* The part that the other boxes must agree with. It crosses the wire. */
typedef struct job_request {
  char head[ARX_BOX_BYTES]; /* --head, or "" */
  uint16_t digest;          /* of the command; 0 if ARX_JOB names the job, which may then mix commands */
  uint16_t port;            /* MASTER_PORT, or 0 */
  uint16_t free_port;       /* to use if this box is the head and no box has a `port` */
  int16_t boxes, rank;      /* the rank may be JOB_NONE */
  uint8_t names_address;    /* the user has given the head's address */
  uint8_t has_address;      /* and it is this box's */
  uint8_t plugins_only, tuner_mode, unused[2];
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

/* In the order of preference. A LAN comes before the RoCE ports, since it outlives a pulled cable. */
typedef enum job_medium { JOB_WIRED_LAN, JOB_ROCE, JOB_WIRELESS_OR_TUNNEL, JOB_MEDIA } job_medium;

typedef struct job_interface {
  char name[IF_NAMESIZE];
  struct in_addr address; /* its first, which is the one that NCCL and Gloo take */
  job_medium medium;
  bool is_prefix; /* of another interface's name */
} job_interface;

/* What the boxes have agreed on. They are numbered in the order of their names. */
typedef struct job_plan {
  cluster_star star;
  int rank, head_port;
  struct in_addr head_address;
  job_interface interface;
  char names[JOB_MAX_BOXES][ARX_BOX_BYTES];
} job_plan;

/* Returns 0 with a plan, or an exit status once it has said why there is none. It starts the fabric. */
int job_meet(const job_options *options, job_plan *plan);

/* Returns this box's exit status, once the job has ended and no process of the command is left. */
int job_supervise(const job_options *options, job_plan *plan);

/* Returns the exit status, which is 0 only if the command has succeeded on every box or was told to stop. */
int job_run(job_options *options, char **words);

/* ---- The signals and child processes of the launcher and the supervisor (children.c) ---- */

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

#endif
