/* The tables of NCCL's example tuner (plugins/tuner/example in NCCL's source). */
#ifndef ARX_TUNER_PLUGIN_EXAMPLE_H
#define ARX_TUNER_PLUGIN_EXAMPLE_H

#include "base/text/csv.h"
#include "tuner_plugin/rule.h"

/* Its context is an arx_table. */
extern const arx_csv_kind arx_example_csv;

/* Whether the call meets the rule's extra conditions, and NCCL allows the rule's choice. */
bool arx_example_fits(const arx_rule *rule, const arx_tuner_call *call);

#endif
