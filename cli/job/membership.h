/* The launchers that have found each other: whether they make one job, and who gets which rank. */
#ifndef ARX_CLI_JOB_MEMBERSHIP_H
#define ARX_CLI_JOB_MEMBERSHIP_H

#include "cli/job/job.h"

typedef enum job_stage { JOB_WAITING, JOB_GAVE_UP, JOB_OTHER_GAVE_UP } job_stage;

/* What a launcher keeps telling the others. */
typedef struct job_state {
  job_request request;
  uint64_t membership; /* the id of the one that it has, once that is complete; or 0 */
  struct in_addr addresses[JOB_MAX_INTERFACES];
  uint16_t port; /* on which it listens */
  uint8_t address_count, stage;
  int32_t chosen; /* the address at which all members reach it, or JOB_NONE */
  char why[512];  /* it gave up */
} job_state;
static_assert(sizeof(job_state) == 680 && sizeof(job_state) <= CLUSTER_MESSAGE_BYTES, "it crosses the wire");

typedef struct job_member {
  uint64_t node, box;
  char name[ARX_BOX_BYTES];
  job_state state;
} job_member;

typedef struct job_membership {
  int count;
  job_member members[ARX_MAX_NODES]; /* by name, once it is checked */
  uint64_t id;                       /* equal wherever the members are the same; 0 until all have come */
  int self, head, port;              /* with `id`: two positions, and the port that a user has named, or 0 */
} job_membership;

/* Checks a state from the wire, and makes its text safe to print. */
bool job_state_parse(job_state *state);

/* Fails if the members cannot be one job. Otherwise it fills in the rest, if all are there. */
arx_status job_membership_check(job_membership *group, uint64_t own_node, arx_error *error);

/* As in "box0, box1". */
void job_membership_list(const job_membership *group, char *text, size_t capacity);

/* The rank of each member: the user's, or else the next free one along the cables from the head. */
void job_membership_rank(const job_membership *group, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]);

#endif
