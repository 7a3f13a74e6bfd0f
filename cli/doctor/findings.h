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

/* For one of arx's own messages, in which what to do comes after a semicolon. */
void doctor_find_in_message(doctor_report *report, doctor_severity severity, const char *code,
                            const char *message, const char *usual_fix);

void doctor_check_box(doctor_report *report);
void doctor_check_fabric(doctor_report *report);
void doctor_check_tuner(doctor_report *report);

/* What this box's tuner would follow. The text stays empty if a setting is invalid. */
void doctor_read_tuner(char text[DOCTOR_TUNER_BYTES], arx_error *table_error);

#endif
