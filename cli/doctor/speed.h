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
  DOCTOR_SLOW_LATENCY = 4,   /* against the quickest lane */
};

typedef struct doctor_standard {
  float best_gbps, best_latency_us, least_gbps;
} doctor_standard;

doctor_standard doctor_standard_of(const arx_cabling *cabling, float least_gbps);

/* DOCTOR_SLOW_* bits; 0 for a lane that was not measured. */
unsigned doctor_slowness(const doctor_standard *standard, const arx_lane_figures *figures);

/* A disturbance can only make a lane look worse. So one that looks bad is measured again, and keeps its
 * best figures. */
bool doctor_wants_attempt(const doctor_standard *standard, const arx_lane_figures *figures);
void doctor_keep_best(arx_lane_figures *figures, const arx_lane_figures *more);

#ifdef __cplusplus
}
#endif
#endif
