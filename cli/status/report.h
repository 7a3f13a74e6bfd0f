/* The report is the JSON that --json prints. The table and the metrics are made from it, so all three agree.
 */
#ifndef ARX_CLI_STATUS_REPORT_H
#define ARX_CLI_STATUS_REPORT_H

#include "cli/status/findings.h"

extern const char *const status_paths[ARX_CALL_PATHS];

json_t *status_report(const status_inquiry *inquiry, uint64_t patience, status_verdict *verdict);

void status_print_table(const json_t *report);
void status_print_metrics(const json_t *report);

/* Members of its objects. Null gives "" and 0. */
static inline const char *status_text(const json_t *object, const char *name) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : "";
}

static inline double status_number(const json_t *object, const char *name) {
  return json_number_value(json_object_get(object, name));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that it declares */
#define STATUS_EACH(item, object, name)                                                               \
  for (size_t item##_at = 0; item##_at < json_array_size(json_object_get(object, name)); item##_at++) \
    for (json_t *item = json_array_get(json_object_get(object, name), item##_at); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
