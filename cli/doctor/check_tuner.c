/* Findings about the tuner: its table here, and whether all boxes would choose alike. */
#include <string.h>

#include "cli/doctor/findings.h"
#include "cli/environment.h"
#include "tuner_plugin/policy.h"

static_assert((int)DOCTOR_TUNER_BYTES >= (int)ARX_POLICY_BYTES, "a box's text holds a policy's");

void doctor_read_tuner(char text[DOCTOR_TUNER_BYTES], arx_error *table_error) {
  static arx_policy policy;
  char other[ARX_SETTING_BYTES];
  arx_error reported_by_the_fabric;
  text[0] = '\0';
  if (arx_names_other_tuner(other)) {
    arx_append(text, DOCTOR_TUNER_BYTES, "not arx's, but %s", basename(other));
    arx_clean_name(text, DOCTOR_TUNER_BYTES);
  } else if (!arx_policy_read_settings(&policy, &reported_by_the_fabric)) {
    arx_policy_read(&policy, table_error);
    if (table_error->status) policy.table.count = 0;
    arx_policy_text(&policy, text);
    if (table_error->status) arx_append(text, DOCTOR_TUNER_BYTES, ", a table that cannot be read");
  }
}

void doctor_check_tuner(doctor_report *report) {
  const doctor_box *self = report->cabling.boxes, *end = self + report->cabling.box_count;
  doctor_finding *f;
  if (report->table_error.status) {
    f = doctor_find(report, DOCTOR_UNUSABLE, "tuner-table", "%s", report->table_error.text);
    DOCTOR_FIX(f, "give this box the job's table, or unset ARX_TUNER_TABLE (%s) on every box",
               doctor_origin_of(&report->settings, "ARX_TUNER_TABLE"));
  }
  for (const doctor_box *other = self + 1; other < end; other++) {
    if (!self->tuner[0] || !other->tuner[0] || !strcmp(self->tuner, other->tuner)) continue;
    f = doctor_find(report, DOCTOR_UNUSABLE, "tuner-differs",
                    "the tuner is \"%s\" on %s but \"%s\" on %s, and ranks that choose differently hang",
                    self->tuner, self->name, other->tuner, other->name);
    DOCTOR_FIX(f, "give every box the same table, and the same NCCL_TUNER_PLUGIN and ARX_TUNER_ settings");
  }
}
