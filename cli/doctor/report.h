/* Everything that the doctor learns. The text and the JSON are two views of it. */
#ifndef ARX_CLI_DOCTOR_REPORT_H
#define ARX_CLI_DOCTOR_REPORT_H

#include "cli/doctor/gpu.h"
#include "cli/doctor/origins.h"
#include "cli/doctor/predict.h"
#include "cli/doctor/shape.h"
#include "cli/doctor/speed.h"
#include "topology/pinning.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DOCTOR_MAX_FINDINGS = 512, DOCTOR_LINE_BYTES = 2 * ARX_ERROR_BYTES };

/* The worst of them is the verdict, where a note counts as healthy. */
typedef enum doctor_severity { DOCTOR_NOTE, DOCTOR_DEGRADED, DOCTOR_UNUSABLE } doctor_severity;

typedef struct doctor_finding {
  doctor_severity severity;
  const char *code;
  char problem[DOCTOR_LINE_BYTES], fix[ARX_ERROR_BYTES];
} doctor_finding;

typedef struct doctor_options {
  bool json, measures;
  int boxes; /* 0: unknown */
  double wait_s, least_gbps;
} doctor_options;

typedef struct doctor_report {
  doctor_options options;
  doctor_settings settings;
  doctor_gpu gpu;
  doctor_libraries libraries;
  arx_ports devices;                      /* the RDMA ports, whether or not arx uses them */
  arx_ports ports;                        /* those that arx chooses among */
  doctor_adapter adapters[ARX_MAX_PORTS]; /* of `devices` */
  arx_pinning pinning;
  arx_error pinning_error, fabric_error, table_error;
  doctor_forecast forecast;
  doctor_cabling cabling;
  doctor_shape shape;
  doctor_standard standard;
  size_t finding_count;
  doctor_finding findings[DOCTOR_MAX_FINDINGS]; /* the worst first */
  doctor_severity verdict;
} doctor_report;

/* Fills in the findings and the verdict from the rest. */
void doctor_diagnose(doctor_report *report);

const char *doctor_severity_name(doctor_severity severity);
const char *doctor_verdict_name(doctor_severity verdict);
const char *doctor_runs_name(doctor_runs runs);

/* NULL for a lane that has figures. */
const char *doctor_why_unmeasured(const doctor_report *report, const doctor_lane *lane);

/* NULL when this box uses RDMA. */
const char *doctor_why_no_rdma(const doctor_report *report);

/* The lanes' indices, by the ranks of their boxes, then by root and device. */
void doctor_lanes_in_order(const doctor_report *report, int order[DOCTOR_MAX_LANES]);

/* The lane's DOCTOR_SLOW_* bits. */
unsigned doctor_lane_slowness(const doctor_report *report, const doctor_lane *lane);

void doctor_print_text(const doctor_report *report);
void doctor_print_picture(const doctor_report *report);
bool doctor_print_json(const doctor_report *report); /* false if it could not */

#ifdef __cplusplus
}
#endif
#endif
