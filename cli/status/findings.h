/* What is wrong with a job. docs/status.md lists the codes, which scripts rely on. */
#ifndef ARX_CLI_STATUS_FINDINGS_H
#define ARX_CLI_STATUS_FINDINGS_H

#include "cli/json.h"
#include "cli/status/inquiry.h"

typedef enum status_verdict { STATUS_HEALTHY, STATUS_DEGRADED, STATUS_UNUSABLE } status_verdict;

extern const char *const status_verdicts[];

/* Adds to the array `findings`. A call is stuck once it has waited for `patience` nanoseconds. */
status_verdict status_diagnose(const status_inquiry *inquiry, uint64_t patience, json_t *findings);

/* How many calls this rank has begun on arx's own kernels. All ranks make the same. */
uint64_t status_calls_made(const arx_rank_record *record);

/* Its port, if the lane ended with a device that has no carrier now. */
const arx_port_record *status_dead_port(const status_reply *reply, const arx_loss_record *loss);

/* Whether these lanes are missed: they did not merely end with a process, and none has taken their place. */
bool status_is_missed(const status_inquiry *inquiry, const status_reply *reply, const arx_loss_record *loss);

#endif
