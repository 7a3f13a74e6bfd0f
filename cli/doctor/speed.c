#include "cli/doctor/doctor.h"

/* A lane is slow if it carries under this share of a reference rate. One way, the reference is the fastest
 * lane's rate: a half-width PCIe link gives 50% of it. Both ways at once, the reference is the sum of the
 * lane's one-way rates: a lane that is stuck after a hot-plug gives at most 56%. A healthy lane reaches
 * 98%. */
#define SLOW_SHARE 0.7F
enum { LATENCY_FACTOR = 4, LATENCY_MARGIN_US = 20, MAX_ATTEMPTS = 3 };

static float larger(float a, float b) { return a > b ? a : b; }

doctor_baseline doctor_baseline_of(const arx_cabling *cabling, float min_gbps) {
  arx_lane_figures best = {0};
  for (int i = 0; i < cabling->lane_count; i++) doctor_keep_best(&best, &cabling->lanes[i].figures);
  return (doctor_baseline){larger(best.one_way_gbps[0], best.one_way_gbps[1]), best.latency_us, min_gbps};
}

unsigned doctor_slowness(const doctor_baseline *baseline, const arx_lane_figures *figures) {
  const float *one_way = figures->one_way_gbps;
  float least = larger(SLOW_SHARE * baseline->best_gbps, baseline->min_gbps);
  unsigned slow = 0;
  if (one_way[0] < least || one_way[1] < least) slow |= DOCTOR_SLOW_ONE_WAY;
  if (figures->both_ways_gbps < SLOW_SHARE * (one_way[0] + one_way[1])) slow |= DOCTOR_SLOW_BOTH_WAYS;
  if (figures->latency_us > LATENCY_FACTOR * baseline->best_latency_us + LATENCY_MARGIN_US)
    slow |= DOCTOR_SLOW_LATENCY;
  return figures->successes ? slow : 0;
}

bool doctor_wants_attempt(const doctor_baseline *baseline, const arx_lane_figures *figures) {
  return figures->attempts < MAX_ATTEMPTS && (!figures->successes || doctor_slowness(baseline, figures));
}

void doctor_keep_best(arx_lane_figures *figures, const arx_lane_figures *more) {
  if (more->attempts > figures->attempts) figures->attempts = more->attempts;
  if (!more->successes) return;
  if (!figures->successes || more->latency_us < figures->latency_us) figures->latency_us = more->latency_us;
  for (int end = 0; end < 2; end++)
    figures->one_way_gbps[end] = larger(figures->one_way_gbps[end], more->one_way_gbps[end]);
  figures->both_ways_gbps = larger(figures->both_ways_gbps, more->both_ways_gbps);
  if (more->successes > figures->successes) figures->successes = more->successes;
}
