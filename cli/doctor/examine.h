/* Gathers the facts of a report. */
#ifndef ARX_CLI_DOCTOR_EXAMINE_H
#define ARX_CLI_DOCTOR_EXAMINE_H

#include "cli/doctor/report.h"

/* `report` begins empty but for its options. Call it once, before the process has a second thread. */
void doctor_examine(doctor_report *report);

#endif
