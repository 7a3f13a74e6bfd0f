/* Which lanes are slow. */
#ifndef ARX_CLI_DOCTOR_SPEED_H
#define ARX_CLI_DOCTOR_SPEED_H

#include "topology/cabling.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  DOCTOR_SLOW_ONE_WAY = 1,   /* against the fastest lane, or the least that the user accepts */
  DOCTOR_SLOW_BOTH_WAYS = 2, /* against its own two one-way rates */
  DOCTOR_SLOW_LATENCY = 4,   /* against the best lane */
};

/* What each lane is compared with: the best figures of any lane, and --min-gbps. */
typedef struct doctor_baseline {
  float best_gbps, best_latency_us, least_gbps;
} doctor_baseline;

doctor_baseline doctor_baseline_of(const arx_cabling *cabling, float least_gbps);

/* DOCTOR_SLOW_* bits; 0 for a lane that was not measured. */
unsigned doctor_slowness(const doctor_baseline *baseline, const arx_lane_figures *figures);

/* Other load can only make a lane look worse. So one that looks slow is measured again, and keeps its
 * best figures. */
bool doctor_wants_attempt(const doctor_baseline *baseline, const arx_lane_figures *figures);
void doctor_keep_best(arx_lane_figures *figures, const arx_lane_figures *more);

#ifdef __cplusplus
}
#endif
#endif
