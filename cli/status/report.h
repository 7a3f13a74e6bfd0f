/* The report on a running job, and its two other forms. docs/status.md describes its members. */
#ifndef ARX_CLI_STATUS_REPORT_H
#define ARX_CLI_STATUS_REPORT_H

#include "cli/report/report.h"
#include "cli/status/snapshot.h"

/* A call counts as stuck once it has waited `stuck_after` nanoseconds. NULL if memory has run out. */
json_t *status_report(const status_snapshot *snapshot, uint64_t stuck_after);

void status_print_text(const json_t *report);

/* In Prometheus's text format. */
void status_print_metrics(const json_t *report);

/* ---- checks.c. docs/status.md lists the findings' codes, which scripts rely on. ---- */

arx_findings status_check(const status_snapshot *snapshot, uint64_t stuck_after);

/* How many calls this rank has begun on arx's own kernels. All ranks make the same calls. */
uint64_t status_calls_made(const arx_rank_record *record);

/* The lost lane's port, if that has no carrier now. Otherwise NULL. */
const arx_port_record *status_dead_port(const status_reply *reply, const arx_loss_record *loss);

/* Whether a lost lane should be there: it did not merely close with its peer, and none has replaced it. */
bool status_is_missing(const status_snapshot *snapshot, const status_reply *reply,
                       const arx_loss_record *loss);

#endif
