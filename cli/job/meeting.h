/* The steps of job_meet, which meeting.c drives. */
#ifndef ARX_CLI_JOB_MEETING_H
#define ARX_CLI_JOB_MEETING_H

#include "cli/job/job.h"

/* ---- The interfaces over which this box could start a job (interfaces.c) ---- */

enum { JOB_MAX_INTERFACES = 16, JOB_MAX_ADDRESSES = JOB_MAX_INTERFACES + CLUSTER_MAX_NAMED };

typedef struct job_interfaces {
  int count;
  job_interface list[JOB_MAX_INTERFACES]; /* the best first */
  const char *named_by;                   /* the variable by which the user chose the interface, or NULL */
  cluster_named_addresses named;          /* other addresses that the user's variables make the job use */
  arx_error misnamed;                     /* set if one of those variables names what this box lacks */
} job_interfaces;

/* The addresses that other boxes must probe: those of `list`, and then those of `named`. */
static inline int job_address_count(const job_interfaces *own) { return own->count + own->named.count; }
static inline struct in_addr job_address(const job_interfaces *own, int i) {
  return i < own->count ? own->list[i].address : own->named.list[i - own->count].address;
}

/* Lists the interfaces that are up with an IPv4 address. Fails if there is none. */
arx_status job_interfaces_list(job_interfaces *interfaces, arx_error *error);

/* ---- Whether the launchers that have found each other make one job, and their ranks (membership.c) ---- */

/* JOB_GAVE_UP: this launcher found a reason to give up. JOB_OTHER_GAVE_UP: it heard one from another. */
typedef enum job_stage { JOB_WAITING, JOB_GAVE_UP, JOB_OTHER_GAVE_UP } job_stage;

/* What a launcher keeps telling the others. */
typedef struct job_state {
  job_request request;
  uint64_t membership;                         /* the `id` of its job_membership */
  struct in_addr addresses[JOB_MAX_ADDRESSES]; /* as job_address numbers them */
  uint16_t port;                               /* the TCP port on which the launcher listens */
  uint8_t address_count, stage;                /* `stage` is a job_stage */
  int32_t chosen; /* index of the address at which all members reach this launcher, or JOB_NONE */
  char why[512];  /* why the launcher gave up */
} job_state;
static_assert(sizeof(job_state) == 696 && sizeof(job_state) <= CLUSTER_MESSAGE_BYTES, "it crosses the wire");

typedef struct job_member {
  uint64_t node; /* the launcher's id on the fabric's map (topology/map.h) */
  arx_box box;   /* only the id and the name are set */
  job_state state;
} job_member;

typedef struct job_membership {
  int count;
  job_member members[ARX_MAX_NODES];
  char names[ARX_ERROR_BYTES / 2]; /* as in "box0, box1" */
  uint64_t id;                     /* a hash of the members; 0 until all have come */
  int self, head, port;            /* valid with an `id`: two indexes into `members`, and MASTER_PORT */
  const char *head_chosen_by;      /* the name of the setting that chose the head, or NULL */
} job_membership;

/* Checks a state from the wire, and makes its text safe to print. */
bool job_state_parse(job_state *state);

/* Sorts the members by name, and fills in the rest of `group`. Fails if they cannot be one job. */
arx_status job_membership_check(job_membership *group, uint64_t own_node, arx_error *error);

/* Gives each member its rank: the one that the user gave, or else the next free one along the cables from the
 * head. `cabling` must contain every member's box. */
void job_membership_rank(const job_membership *group, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]);

/* ---- From a complete membership to the start (start.c) ---- */

typedef struct job_start {
  job_state own;
  job_membership group;
  job_interfaces interfaces;
  cluster_listener listener;
  const char *master; /* the head's address as the user gave it to this box, or NULL */
  /* The fields below are reset whenever the membership changes. */
  cluster_probe probes[JOB_MAX_BOXES][JOB_MAX_ADDRESSES], master_probe;
  arx_error master_unreached; /* the last result of master_probe */
  uint64_t choose_at;         /* when to stop waiting for a better interface; 0 until one works */
  unsigned
      reached_by[JOB_MAX_ADDRESSES]; /* for each own address, a bit for each member that has reached it */
  cluster_star star;
} job_start;

/* Forgets all probes and connections, and starts over with the current membership. */
void job_start_reset(job_start *start);

/* Takes the next steps without blocking. Returns true with a plan once the job starts. Pass a NULL `cabling`
 * until cluster_is_settled: the head numbers the ranks along the cables, so it starts no job while `cabling`
 * is NULL. */
bool job_start_advance(job_start *start, const arx_cabling *cabling, job_plan *plan);

/* Sets an error that says what keeps the job from starting. */
arx_status job_start_explain(const job_start *start, arx_error *error);

#endif
