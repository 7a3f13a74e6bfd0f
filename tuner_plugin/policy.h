/* What the tuner's settings ask for. Ranks never compare their choices, so a choice depends only on the
 * settings, the collective, the world size and the message size, unless a row for NCCL's example tuner asks
 * for more. */
#ifndef ARX_TUNER_PLUGIN_POLICY_H
#define ARX_TUNER_PLUGIN_POLICY_H

#include "tuner_plugin/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In the order of ARX_TUNER_MODE's choices. */
typedef enum arx_tuner_mode { ARX_TUNER_REPEATABLE, ARX_TUNER_INVARIANT, ARX_TUNER_OFF } arx_tuner_mode;

typedef struct arx_policy {
  arx_tuner_mode mode;
  int channels;
  arx_table table;
} arx_policy;

arx_status arx_policy_read(arx_policy *policy, arx_error *error);

/* The same, with an empty table. */
arx_status arx_policy_read_settings(arx_policy *policy, arx_error *error);

/* Returns false to leave the call to NCCL. */
bool arx_policy_choose(const arx_policy *policy, const arx_tuner_call *call, arx_choice *choice);

enum { ARX_POLICY_BYTES = 64 };

/* Such as "repeatable, 4 channels, table 1f0c99ab". Ranks with the same text choose alike. */
void arx_policy_text(const arx_policy *policy, char text[ARX_POLICY_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
