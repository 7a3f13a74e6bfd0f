/* `arx run --boxes`: one command on several boxes.
 *
 * The launcher (job.c), which the user started, has two children in turn. The first meets the other boxes
 * over the fabric (meeting.c) and exits, so that none of its threads, lanes or pinned pages lasts into the
 * job. The second runs the command and keeps a TCP connection to the head (supervisor.c). If either the
 * launcher or the supervisor is killed, the other stops the command. */
#ifndef ARX_CLI_JOB_JOB_H
#define ARX_CLI_JOB_JOB_H

#include "cli/job/interfaces.h"
#include "cluster/star.h"

enum { JOB_MAX_BOXES = CLUSTER_MAX_MEMBERS, JOB_NONE = -1 };

/* What this box's user has asked for that the other boxes must agree with. It crosses the wire. */
typedef struct job_request {
  char head[ARX_BOX_BYTES]; /* --head, or "" */
  uint16_t command;         /* a digest of it; 0 in a job that has a name */
  uint16_t port;            /* the head's, or 0 */
  int16_t boxes, rank;      /* the rank may be JOB_NONE */
  uint8_t names_address;    /* the user has given the head's address */
  uint8_t has_address;      /* and it is this box's */
  uint8_t plugins_only, tuner_mode, unused[4];
} job_request;

typedef struct job_options {
  int boxes, wait_s, silence_s, grace_s;
  const char *head; /* a box's name, or NULL */
  bool plugins_only;
  /* job_options_complete reads the rest from the command's flags and from variables such as RANK: */
  job_request request;
  char address[ARX_SETTING_BYTES]; /* the head's, or "" */
  int free_port;                   /* for the framework, should this box be the head and no user name one */
} job_options;

/* Other launchers cannot take `free_port` until this process and its children have exited. */
arx_status job_options_complete(job_options *options, char **command, arx_error *error);

/* What the boxes have agreed on. They are numbered in the order of their names. */
typedef struct job_plan {
  cluster_star star;
  char names[JOB_MAX_BOXES][ARX_BOX_BYTES];
  int rank;
  job_interface interface;
  struct in_addr head_address;
  int head_port;
} job_plan;

/* Returns 0 with a plan, or an exit status once it has said why there is none. It starts the fabric. */
int job_meet(const job_options *options, job_plan *plan);

/* Returns the exit status, which is 0 only if the command has succeeded on every box or was told to stop. */
int job_run(job_options *options, char **command);

#endif
