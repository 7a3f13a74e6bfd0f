#include "cli/doctor/facts.h"

#include <stdlib.h>
#include <string.h>

const char *doctor_why_unmeasured(const doctor_facts *facts, const arx_box_lane *lane) {
  if (lane->figures.successes) return NULL;
  if (!lane->rdma) return "not RDMA";
  if (!facts->options.measures) return "--no-measure";
  if (lane->figures.attempts) return "the test failed";
  for (int end = 0; end < 2; end++)
    if (doctor_runs_of(&facts->cabling.boxes[lane->ends[end].box]) != DOCTOR_RUNS_DOCTOR)
      return "no doctor at one end";
  return "time ran out";
}

const char *doctor_why_no_rdma(const doctor_facts *facts) {
  if (facts->fabric_error.status) return "arx does not start";
  return facts->ports.rdma ? NULL : facts->ports.why_tcp;
}

unsigned doctor_lane_slowness(const doctor_facts *facts, const arx_box_lane *lane) {
  return doctor_slowness(&facts->standard, &lane->figures);
}

static int rank_of(const doctor_facts *facts, int box) {
  int rank = 0;
  while (facts->shape.order[rank] != box) rank++;
  return rank;
}

static int by_ranks(const void *left, const void *right, void *context) {
  const doctor_facts *facts = context;
  const arx_lane_end *a = facts->cabling.lanes[*(const int *)left].ends,
                     *b = facts->cabling.lanes[*(const int *)right].ends;
  for (int end = 0; end < 2; end++)
    if (a[end].box != b[end].box) return rank_of(facts, a[end].box) - rank_of(facts, b[end].box);
  return a->root != b->root ? a->root - b->root : strcmp(a->device, b->device);
}

void doctor_lanes_in_order(const doctor_facts *facts, int order[ARX_MAX_BOX_LANES]) {
  for (int i = 0; i < facts->cabling.lane_count; i++) order[i] = i;
  qsort_r(order, facts->cabling.lane_count, sizeof *order, by_ranks, (void *)facts);
}
