/* The launchers that have found each other: whether they make one job, and who gets which rank. */
#ifndef ARX_CLI_JOB_ROSTER_H
#define ARX_CLI_JOB_ROSTER_H

#include "cli/job/interfaces.h"
#include "cli/job/job.h"
#include "topology/cabling.h"

typedef enum job_mood { JOB_HOPEFUL, JOB_GAVE_UP, JOB_WAS_TOLD /* that another gave up */ } job_mood;

/* What a launcher tells the others, over and over. It crosses the wire. */
typedef struct job_card {
  char version[32], name[JOB_NAME_BYTES]; /* every release begins its card with these two */
  char head[JOB_NAME_BYTES];              /* --head, or "" */
  uint64_t command;                       /* as in job_wishes */
  uint64_t roster;                        /* the one that it has, once that is full; or 0 */
  struct in_addr addresses[JOB_MAX_INTERFACES];
  uint16_t port; /* on which it listens */
  uint8_t boxes, address_count;
  uint8_t rank_plus_one;              /* the user's; 0 for none */
  uint8_t names_address, has_address; /* the user has given the head's address; it is this box's */
  uint8_t chosen_plus_one;            /* the address at which the whole roster reaches it; 0 for none yet */
  uint8_t mood, plugins_only;
  uint16_t given_port; /* the user's for the head, or 0 */
  uint8_t tuner_mode, unused[3];
  char why[512]; /* it gave up */
} job_card;
static_assert(sizeof(job_card) == 736, "a card crosses the wire");

typedef struct job_member {
  uint64_t node, box;
  job_card card;
} job_member;

typedef struct job_roster {
  int count;
  job_member members[ARX_MAX_NODES]; /* by name, once it is checked */
  uint64_t number;                   /* equal where the members are; 0 until it is full */
  int self, head;                    /* positions, once it is full */
  int given_port;                    /* by the user on any box, or 0; once it is full */
} job_roster;

/* False if the bytes are no card. Of another release's, only the version and the name are kept. */
bool job_card_parse(const char *data, size_t bytes, job_card *card);

/* Fails if the members cannot be one job of so many boxes. Otherwise it fills in the rest, if all are there.
 */
arx_status job_roster_check(job_roster *roster, uint64_t own_node, int boxes, arx_error *error);

/* The rank of each member: the user's, or else the next free one along the cables from the head. */
void job_roster_rank(const job_roster *roster, const arx_cabling *cabling, int ranks[JOB_MAX_BOXES]);

#endif
