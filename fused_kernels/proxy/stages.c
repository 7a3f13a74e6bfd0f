#include "fused_kernels/proxy/stages.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/median.h"
#include "fused_kernels/proxy/events.def"
#include "fused_kernels/schedule/plan.h"

enum { LAUNCH, STAGING, DOORBELL, POST, WIRE, SUM, STAGES }; /* docs/figures.md defines each stage */
enum { KEPT = 1024 };

/* A launch's first round in one exchange. */
typedef struct shot {
  const uint64_t *stamps;
  uint64_t post_ns;
} shot;

/* The kernel writes its timestamps with no fence, so they are read only once two more launches have begun. */
struct arx_stages {
  struct {
    uint64_t call;
    size_t count;
    shot shots[2];
  } latest[3];         /* the oldest first */
  uint64_t sampled_at; /* when the last sample's kernel started */
  size_t count;
  uint64_t samples[STAGES][KEPT];
};

arx_stages *arx_stages_new(void) { return calloc(1, sizeof(arx_stages)); }

static uint64_t difference(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

static void add_sample(arx_stages *stages, const shot *shots, size_t count, uint64_t next_start) {
  uint64_t sample[STAGES] = {[LAUNCH] = difference(next_start, shots[count - 1].stamps[ARX_SUMMED])};
  for (const shot *one = shots; one < shots + count; one++) {
    const uint64_t *stamps = one->stamps;
    sample[STAGING] += difference(stamps[ARX_STAGED], stamps[ARX_STARTED]);
    sample[DOORBELL] += difference(stamps[ARX_RUNG], stamps[ARX_STAGED]);
    sample[POST] += one->post_ns;
    sample[WIRE] += difference(stamps[ARX_FLAGGED], stamps[ARX_RUNG] + one->post_ns);
    sample[SUM] += difference(stamps[ARX_SUMMED], stamps[ARX_FLAGGED]);
  }
  for (int stage = 0; stage < STAGES; stage++) stages->samples[stage][stages->count % KEPT] = sample[stage];
  stages->count++;
}

void arx_stages_posted(arx_stages *stages, const arx_device_comm *dev_comm, arx_exchange exchange,
                       uint64_t round, uint64_t now) {
  const arx_doorbell *doorbell = &dev_comm->signals->doorbells[exchange][round % ARX_SLOTS];
  uint64_t call = doorbell->tag.call, kernel = arx_signature_kernel(doorbell->tag.signature);
  if (doorbell->first != round + 1 || (kernel != ARX_KERNEL_ONE_SHOT && kernel != ARX_KERNEL_TWO_SHOT))
    return;
  const shot one = {doorbell->stamps, arx_now() - now};
  if (call == stages->latest[2].call) {
    stages->latest[2].shots[1] = one;
    stages->latest[2].count = 2;
    return;
  }
  memmove(stages->latest, stages->latest + 1, 2 * sizeof *stages->latest);
  stages->latest[2].call = call;
  stages->latest[2].count = 1;
  stages->latest[2].shots[0] = one;
  /* Other calls write no timestamps, so these may be an earlier one's. */
  if (stages->latest[0].count && stages->latest[0].shots[0].stamps[ARX_STARTED] > stages->sampled_at &&
      stages->latest[0].call + 2 == call) {
    stages->sampled_at = stages->latest[0].shots[0].stamps[ARX_STARTED];
    add_sample(stages, stages->latest[0].shots, stages->latest[0].count,
               stages->latest[1].shots[0].stamps[ARX_STARTED]);
  }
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
