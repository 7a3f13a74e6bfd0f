/* From a complete membership to the start. Every box probes every address of every other, and chooses the
 * best of its own that all have reached. Then all connect to the head, which starts all of them or none. */
#ifndef ARX_CLI_JOB_START_H
#define ARX_CLI_JOB_START_H

#include "cli/job/membership.h"

typedef struct job_start {
  job_membership group;
  job_interfaces interfaces;
  cluster_listener listener;
  /* The rest holds for one membership. */
  cluster_probe probes[JOB_MAX_BOXES][JOB_MAX_INTERFACES];
  uint64_t probe_again_at, choose_at;
  unsigned reached_by[JOB_MAX_INTERFACES]; /* a bit for each member */
  int chosen;                              /* an interface, or JOB_NONE */
  cluster_star star;
} job_start;

/* Begins again, with the membership and the interfaces as they are now. */
void job_start_reset(job_start *start);

/* Does what can be done now, and returns true with a plan once the job starts. The head starts it only when
 * `cabling` is given, and then with `free_port` unless a user has named a port. */
bool job_start_advance(job_start *start, const arx_cabling *cabling, int free_port, job_plan *plan);

/* Says what keeps the job from starting. */
arx_status job_start_explain(const job_start *start, arx_error *error);

#endif
