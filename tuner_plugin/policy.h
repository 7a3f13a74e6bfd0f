/* The policy is what the tuner's settings and table ask for. Ranks never compare their choices, so a choice
 * depends only on what all ranks share: the settings, the collective, the world size and the message size.
 * Only a row in the format of NCCL's example tuner can add other conditions. */
#ifndef ARX_TUNER_PLUGIN_POLICY_H
#define ARX_TUNER_PLUGIN_POLICY_H

#include "tuner_plugin/table.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In the order of ARX_TUNER_MODE's choices. REPEATABLE gives the same bits in every run. INVARIANT also makes
 * an all-reduce's bits independent of its size. OFF leaves to NCCL the calls that the table lacks. */
typedef enum arx_tuner_mode { ARX_TUNER_REPEATABLE, ARX_TUNER_INVARIANT, ARX_TUNER_OFF } arx_tuner_mode;

typedef struct arx_policy {
  arx_tuner_mode mode;
  int channels;
  arx_table table;
} arx_policy;

/* Reads ARX_TUNER_MODE, ARX_TUNER_CHANNELS and the table that ARX_TUNER_TABLE names. */
arx_status arx_policy_read(arx_policy *policy, arx_error *error);

/* Like arx_policy_read, but leaves the table empty. */
arx_status arx_policy_read_settings(arx_policy *policy, arx_error *error);

/* Sets `choice` for the call. Returns false if the call is left to NCCL. */
bool arx_policy_choose(const arx_policy *policy, const arx_tuner_call *call, arx_choice *choice);

enum { ARX_POLICY_BYTES = 64 };

/* Writes a text like "repeatable, 4 channels, table 1f0c99ab". Ranks with the same text choose alike. */
void arx_policy_text(const arx_policy *policy, char text[ARX_POLICY_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
