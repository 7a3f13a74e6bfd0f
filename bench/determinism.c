/* Checks whether a back end's all-reduce gives the same bits in every run and at every batch size, and
 * whether it follows the sum rule (docs/bits.md). */
#include "bench/worker.h"

enum { RUNS = 10, SMALL_BATCHES = 50, LARGE_BATCH = 512 };

/* A workload of the first `rows` rows of `whole`, on the same buffers and data. */
static workload first_rows(const workload *whole, int rows) {
  workload part = *whole;
  part.count = part.in_count = part.out_count = whole->count / LARGE_BATCH * (uint64_t)rows;
  return part;
}

static check_result run_once(const workload *load) {
  gpu_poison(load->out, load->count * dtype_bytes(load->dtype));
  calls_enqueue(load);
  check_result outcome = workload_check(load);
  watchdog_heartbeat();
  worker.run->wrong += team_sum(&worker.team, outcome.wrong);
  return outcome;
}

static bool differs_anywhere(check_result a, check_result b) {
  return team_sum(&worker.team, a.digest != b.digest) > 0;
}

void check_determinism(void) {
  determinism outcome = {.runs = RUNS, .batches = SMALL_BATCHES};
  workload whole;
  calls_choose(plan.choices[0]);
  workload_shape(OP_ALL_REDUCE, (uint64_t)plan.determinism_hidden * LARGE_BATCH * dtype_bytes(plan.dtype), 0,
                 &whole);
  workload_prepare(&whole, false);
  uint64_t not_by_rule = run_once(&whole).inexact;
  outcome.elements = whole.count;
  /* in_whole[i] checks the first i + 1 rows of the large batch's output. A batch of only those rows must
   * give the same digest. */
  check_result in_whole[SMALL_BATCHES], last = {0};
  workload part = whole;
  for (int i = 0; i < SMALL_BATCHES; i++) {
    part = first_rows(&whole, i + 1);
    in_whole[i] = workload_check(&part);
  }
  for (int i = 0; i < SMALL_BATCHES; i++) {
    part = first_rows(&whole, i + 1);
    last = run_once(&part);
    outcome.batches_that_differ += differs_anywhere(last, in_whole[i]);
    outcome.elements += part.count;
    not_by_rule += last.inexact;
  }
  for (int i = 1; i < RUNS; i++) outcome.runs_that_differ += differs_anywhere(run_once(&part), last);
  outcome.elements *= (uint64_t)worker.team.world;
  outcome.elements_off_rule = team_sum(&worker.team, not_by_rule);
  worker.run->bits = outcome;
}
