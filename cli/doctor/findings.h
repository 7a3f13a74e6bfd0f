/* The checks. docs/doctor.md lists their codes, which scripts rely on. */
#ifndef ARX_CLI_DOCTOR_FINDINGS_H
#define ARX_CLI_DOCTOR_FINDINGS_H

#include "cli/doctor/report.h"

/* The arguments after `code` are the problem. */
doctor_finding *doctor_find(doctor_report *report, doctor_severity severity, const char *code,
                            const char *format, ...) ARX_PRINTF(4);

/* These add to a finding's two texts. */
#define DOCTOR_ALSO(finding, ...) arx_append((finding)->problem, sizeof(finding)->problem, __VA_ARGS__)
#define DOCTOR_FIX(finding, ...) arx_append((finding)->fix, sizeof(finding)->fix, __VA_ARGS__)

/* Whether a box that was asked for does not answer, or none does. */
bool doctor_misses_boxes(const doctor_report *report);

void doctor_check_adapters(doctor_report *report);
void doctor_check_bootstrap(doctor_report *report);
void doctor_check_box(doctor_report *report);
void doctor_check_fabric(doctor_report *report);
void doctor_check_notices(doctor_report *report);
void doctor_check_ports(doctor_report *report);
void doctor_check_tuner(doctor_report *report);

/* What this box's tuner would follow. The text stays empty if a setting is invalid. */
void doctor_read_tuner(char text[DOCTOR_TUNER_BYTES], arx_error *table_error);

#endif
