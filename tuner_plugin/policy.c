#include "tuner_plugin/policy.h"

#include <inttypes.h>

#include "base/settings.h"

arx_status arx_policy_read_settings(arx_policy *policy, arx_error *error) {
  long mode, channels;
  if (arx_setting_number(ARX_SET_TUNER_MODE, &mode, error) ||
      arx_setting_number(ARX_SET_TUNER_CHANNELS, &channels, error))
    return error->status;
  policy->mode = (arx_tuner_mode)mode;
  policy->channels = (int)channels;
  policy->table.count = 0;
  return ARX_OK;
}

arx_status arx_policy_read(arx_policy *policy, arx_error *error) {
  if (arx_policy_read_settings(policy, error)) return error->status;
  char where[ARX_SETTING_BYTES];
  arx_error cause;
  if (arx_setting_text(ARX_SET_TUNER_TABLE, where) && arx_table_read(where, &policy->table, &cause))
    return arx_fail(error, cause.status, "ARX_TUNER_TABLE: %s", cause.text);
  return ARX_OK;
}

bool arx_policy_choose(const arx_policy *policy, const arx_tuner_call *call, arx_choice *choice) {
  if (policy->mode == ARX_TUNER_INVARIANT && call->collective == ARX_ALL_REDUCE) {
    *choice = (arx_choice){ARX_TREE, ARX_SIMPLE, 1};
    return true;
  }
  const arx_rule *rule = arx_table_find(&policy->table, call);
  *choice = rule ? rule->choice : (arx_choice){ARX_RING, ARX_SIMPLE, policy->channels};
  return rule || policy->mode != ARX_TUNER_OFF;
}

void arx_policy_text(const arx_policy *policy, char text[ARX_POLICY_BYTES]) {
  static const char *const modes[] = {"repeatable", "invariant", "off"};
  snprintf(text, ARX_POLICY_BYTES, "%s", modes[policy->mode]);
  if (policy->mode != ARX_TUNER_OFF)
    arx_append(text, ARX_POLICY_BYTES, ", %d channel%s", policy->channels, policy->channels == 1 ? "" : "s");
  if (policy->table.count)
    arx_append(text, ARX_POLICY_BYTES, ", table %08" PRIx32, arx_table_fingerprint(&policy->table));
}
