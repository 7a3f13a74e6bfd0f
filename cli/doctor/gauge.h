/* Measures one lane, over two flows that are pinned to it. One doctor leads and keeps all the time, from
 * before it asks for anything until everything has arrived, so a delay can never flatter a figure. */
#ifndef ARX_CLI_DOCTOR_GAUGE_H
#define ARX_CLI_DOCTOR_GAUGE_H

#include "cli/doctor/cabling.h"
#include "transport/fabric.h"

typedef struct doctor_gauge_plan {
  int label;       /* of the lane, at this node */
  uint64_t window; /* for which each burst is sent */
  uint64_t deadline;
  const char *(*attend)(void *context); /* called about every millisecond: NULL, or why the test is off */
  void *context;
} doctor_gauge_plan;

/* `handle` is that of the follower's listener. one_way_gbps[0] is from this end. */
arx_status doctor_gauge_lead(const doctor_gauge_plan *plan, const void *handle, doctor_figures *figures,
                             arx_error *error);

/* Closes `listener`. */
arx_status doctor_gauge_follow(const doctor_gauge_plan *plan, arx_flow *listener, arx_error *error);

/* How many windows a measurement takes, if the lane is fast. */
enum { DOCTOR_GAUGE_ROUNDS = 2, DOCTOR_GAUGE_WINDOWS = 1 + 3 * DOCTOR_GAUGE_ROUNDS };

#endif
