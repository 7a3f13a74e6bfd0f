/* A full roster's way to the start. Every box calls every address of every other, and takes the best of its
 * own at which all have called. Then all join the head, which starts all of them or none. */
#ifndef ARX_CLI_JOB_LINKS_H
#define ARX_CLI_JOB_LINKS_H

#include "cli/job/calls.h"
#include "cli/job/plan.h"
#include "cli/job/roster.h"

enum { JOB_MAX_CALLERS = 2 * JOB_MAX_BOXES * JOB_MAX_INTERFACES };

typedef struct job_links {
  const job_roster *roster;
  job_interfaces interfaces;
  int listener, port;
  int callers[JOB_MAX_CALLERS], next_caller; /* accepted, and yet to say who they are */
  /* The rest holds for one roster. */
  int probes[JOB_MAX_BOXES][JOB_MAX_INTERFACES];
  uint64_t dial_at, choose_at;
  bool called[JOB_MAX_INTERFACES][JOB_MAX_BOXES];
  int chosen;                 /* an interface, or JOB_NONE */
  int sockets[JOB_MAX_BOXES]; /* as in a plan */
  bool joined;                /* the head may start this box at any time, so its roster must stay */
} job_links;

arx_status job_links_open(job_links *links, const job_roster *roster, arx_error *error);

/* When the roster has changed. */
void job_links_reset(job_links *links);

/* Does what can be done now. True when the head has started this box. */
bool job_links_work(job_links *links, uint64_t now, job_plan *plan);

/* On the head. False while a box has yet to join. */
bool job_links_start(job_links *links, const arx_cabling *cabling, int port, job_plan *plan);

/* Says what keeps the job from starting. */
arx_status job_links_explain(const job_links *links, arx_error *error);

#endif
