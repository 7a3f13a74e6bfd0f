#include "fused_kernels/proxy/stages.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/median.h"
#include "fused_kernels/proxy/events.def"

enum { LAUNCH, STAGING, DOORBELL, POST, WIRE, FLAG, SUM, STAGES }; /* docs/figures.md defines each stage */
enum { KEPT = 1024 };

struct arx_stages {
  uint64_t round, seen_at, posted_at, arrived_at; /* the last round and its CPU times; 0 for not yet */
  uint64_t started_at;                            /* when its kernel started, on the GPU's clock */
  size_t count;
  uint64_t samples[STAGES][KEPT];
};

arx_stages *arx_stages_new(void) { return calloc(1, sizeof(arx_stages)); }

static uint64_t difference(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* Records one launch's stage times. Its timestamps are complete only once the next launch has rung its
 * doorbell. */
static void add_sample(arx_stages *stages, const uint64_t *stamps, uint64_t next_start) {
  uint64_t waited = difference(stamps[ARX_FLAGGED], stamps[ARX_RUNG]);
  uint64_t on_host = arx_min(stages->arrived_at - stages->seen_at, waited);
  const uint64_t sample[STAGES] = {
      [LAUNCH] = difference(next_start, stamps[ARX_SUMMED]),
      [STAGING] = difference(stamps[ARX_STAGED], stamps[ARX_STARTED]),
      [DOORBELL] = difference(stamps[ARX_RUNG], stamps[ARX_STAGED]),
      [POST] = difference(stages->posted_at, stages->seen_at),
      [WIRE] = difference(stages->seen_at + on_host, stages->posted_at),
      [FLAG] = waited - on_host,
      [SUM] = difference(stamps[ARX_SUMMED], stamps[ARX_FLAGGED]),
  };
  for (int stage = 0; stage < STAGES; stage++) stages->samples[stage][stages->count % KEPT] = sample[stage];
  stages->count++;
}

void arx_stages_posted(arx_stages *stages, const arx_device_comm *dev_comm, uint64_t round, uint64_t now) {
  uint64_t posted_at = arx_now();
  const arx_doorbell *doorbells = dev_comm->signals->doorbells[ARX_GATHER];
  /* Other kinds of launch write no timestamps, so these may be an earlier launch's. */
  uint64_t start = doorbells[round % ARX_SLOTS].stamps[ARX_STARTED];
  if (start <= stages->started_at) return;
  if (stages->arrived_at && round == stages->round + 1) {
    add_sample(stages, doorbells[stages->round % ARX_SLOTS].stamps, start);
  }
  stages->round = round;
  stages->started_at = start;
  stages->seen_at = now;
  stages->posted_at = posted_at;
  stages->arrived_at = 0;
}

void arx_stages_arrived(arx_stages *stages, uint64_t arrived) {
  if (stages->seen_at && arrived > stages->round && !stages->arrived_at) stages->arrived_at = arx_now();
}

void arx_stages_report(arx_stages *stages, int rank) {
  size_t count = arx_min(stages->count, KEPT);
  if (!count) {
    arx_emit(ARX_EVENT(NO_STAGES, .rank = rank));
    return;
  }
  double us[STAGES];
  for (int stage = 0; stage < STAGES; stage++) {
    us[stage] = (double)arx_median(stages->samples[stage], count) / ARX_US;
  }
  arx_emit(ARX_EVENT(STAGE_TIMES, .rank = rank, .calls = count, .us = us));
}
