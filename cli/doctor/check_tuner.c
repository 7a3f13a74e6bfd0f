/* Findings about the tuner: its table here, and whether all boxes would choose alike. */
#include <string.h>

#include "cli/doctor/facts.h"
#include "cli/environment.h"
#include "tuner_plugin/policy.h"

static_assert((int)DOCTOR_TUNER_BYTES >= (int)ARX_POLICY_BYTES, "a policy's description must fit");

void doctor_read_tuner(char text[DOCTOR_TUNER_BYTES], arx_error *table_error) {
  static arx_policy policy;
  char other[ARX_SETTING_BYTES];
  arx_error ignored;
  text[0] = '\0';
  if (arx_names_other_tuner(other)) {
    arx_append(text, DOCTOR_TUNER_BYTES, "not arx's, but %s", basename(other));
    arx_clean_name(text, DOCTOR_TUNER_BYTES);
  } else if (!arx_policy_read_settings(&policy, &ignored)) {
    arx_policy_read(&policy, table_error);
    if (table_error->status) policy.table.count = 0;
    arx_policy_text(&policy, text);
    if (table_error->status) arx_append(text, DOCTOR_TUNER_BYTES, ", a table that cannot be read");
  }
}

void doctor_check_tuner(const doctor_facts *facts, arx_findings *found) {
  const arx_box *self = facts->cabling.boxes, *end = self + facts->cabling.box_count;
  if (facts->table_error.status) {
    arx_find(found, ARX_UNUSABLE, "tuner-table", "%s", facts->table_error.text);
    arx_fix(found, "give this box the job's table, or unset ARX_TUNER_TABLE (%s) on every box",
            doctor_source_of(facts->settings, "ARX_TUNER_TABLE"));
  }
  for (const arx_box *other = self + 1; other < end; other++) {
    if (!doctor_peer_of(facts, self)->tuner[0] || !doctor_peer_of(facts, other)->tuner[0] ||
        !strcmp(doctor_peer_of(facts, self)->tuner, doctor_peer_of(facts, other)->tuner))
      continue;
    arx_find(found, ARX_UNUSABLE, "tuner-differs",
             "the tuner is \"%s\" on %s but \"%s\" on %s, and ranks that choose differently hang",
             doctor_peer_of(facts, self)->tuner, self->name, doctor_peer_of(facts, other)->tuner,
             other->name);
    arx_fix(found, "give every box the same table, and the same NCCL_TUNER_PLUGIN and ARX_TUNER_ settings");
  }
}
