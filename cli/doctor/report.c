#include "cli/doctor/report.h"

#include <stdlib.h>
#include <string.h>

const char *doctor_severity_name(doctor_severity severity) {
  static const char *const names[] = {"note", "degraded", "unusable"};
  return names[severity];
}

const char *doctor_verdict_name(doctor_severity verdict) {
  return verdict == DOCTOR_NOTE ? "healthy" : doctor_severity_name(verdict);
}

const char *doctor_runs_name(doctor_runs runs) {
  static const char *const names[] = {"relay", "rank", "doctor"};
  return names[runs];
}

const char *doctor_why_unmeasured(const doctor_report *report, const doctor_lane *lane) {
  if (lane->figures.successes) return NULL;
  if (!lane->rdma) return "not RDMA";
  if (!report->options.measures) return "--no-measure";
  if (lane->figures.attempts) return "the test failed";
  for (int end = 0; end < 2; end++)
    if (report->cabling.boxes[lane->ends[end].box].runs != DOCTOR_RUNS_DOCTOR) return "no doctor at one end";
  return "its doctors did not get to it";
}

const char *doctor_why_no_rdma(const doctor_report *report) {
  if (report->fabric_error.status) return "arx does not start";
  return report->ports.rdma ? NULL : report->ports.why_tcp;
}

unsigned doctor_lane_slowness(const doctor_report *report, const doctor_lane *lane) {
  return doctor_slowness(&report->standard, &lane->figures);
}

static int rank_of(const doctor_report *report, int box) {
  int rank = 0;
  while (report->shape.order[rank] != box) rank++;
  return rank;
}

static int by_place(const void *left, const void *right, void *context) {
  const doctor_report *report = context;
  const doctor_end *a = report->cabling.lanes[*(const int *)left].ends,
                   *b = report->cabling.lanes[*(const int *)right].ends;
  for (int end = 0; end < 2; end++)
    if (a[end].box != b[end].box) return rank_of(report, a[end].box) - rank_of(report, b[end].box);
  return a->root != b->root ? a->root - b->root : strcmp(a->device, b->device);
}

void doctor_lanes_in_order(const doctor_report *report, int order[DOCTOR_MAX_LANES]) {
  for (int i = 0; i < report->cabling.lane_count; i++) order[i] = i;
  qsort_r(order, report->cabling.lane_count, sizeof *order, by_place, (void *)report);
}
