/* The report on a running job, and its two other forms. docs/status.md describes its members. */
#ifndef ARX_CLI_STATUS_REPORT_H
#define ARX_CLI_STATUS_REPORT_H

#include "cli/status/checks.h"

/* A call counts as stuck once it has waited `stuck_after` nanoseconds. NULL if memory has run out. */
json_t *status_report(const status_snapshot *snapshot, uint64_t stuck_after);

void status_print_text(const json_t *report);

/* In Prometheus's text format. */
void status_print_metrics(const json_t *report);

#endif
