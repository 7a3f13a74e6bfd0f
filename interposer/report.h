/* What the interposer tells the user: errors, sums that leave the rule, and the count of calls. */
#ifndef ARX_INTERPOSER_REPORT_H
#define ARX_INTERPOSER_REPORT_H

#include <stdbool.h>

#include "base/error.h"
#include "nccl/api.h"

/* Keeps an error for ncclGetLastError, logs it unless it repeats the last, and returns `result`. */
nccl_result arx_report(nccl_result result, const char *format, ...) ARX_PRINTF(2);
nccl_result arx_report_error(const arx_error *error);

/* The same for a call of the kernel library that has just returned `status` on this thread. */
nccl_result arx_report_kernels(arx_status status);

/* Whether ARX_STRICT is set in this process. A value that cannot be read counts as set. */
bool arx_strict(void);

typedef enum arx_off_rule {
  ARX_OFF_RULE_COMMUNICATOR,
  ARX_OFF_RULE_UNKNOWN_COMM,
  ARX_OFF_RULE_PREMULTIPLIED,
  ARX_OFF_RULE_FP64,
  ARX_OFF_RULE_FP8,
  ARX_OFF_RULE_COUNT
} arx_off_rule;

/* A float sum cannot follow the rule: one warning for each `kind`, or an error every time if `strict`. */
nccl_result arx_report_off_rule(arx_off_rule kind, const char *why, bool strict);

typedef enum arx_call_counter {
  ARX_COUNT_ALL_REDUCE,
  ARX_COUNT_REDUCE_SCATTER,
  ARX_COUNT_ALL_GATHER,
  ARX_COUNT_REDUCE,
  ARX_COUNT_NCCL,
  ARX_CALL_COUNTERS
} arx_call_counter;

void arx_count_call(arx_call_counter counter);

/* Adds `change` to the number of communicators that NCCL is making at the interposer's request. */
void arx_count_creations(int change);
bool arx_is_creating(void);

#endif
