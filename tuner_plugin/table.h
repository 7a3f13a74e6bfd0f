/* The tuner table: which choice serves which collective, world size and message size. */
#ifndef ARX_TUNER_PLUGIN_TABLE_H
#define ARX_TUNER_PLUGIN_TABLE_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "tuner_plugin/rule.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_TABLE_VERSION = 1 };

/* `where` is FILE, or FILE@FINGERPRINT to refuse a file with other rules. */
arx_status arx_table_read(const char *where, arx_table *table, arx_error *error);

/* These two handle only arx's own format, not the example tuner's. */
void arx_table_write(const arx_table *table, FILE *file);
arx_status arx_table_add(arx_table *table, arx_rule rule, arx_error *error);

/* The first rule that fits, or NULL. In arx's own format that is the one with the smallest max_bytes, and one
 * for exactly these ranks before one for any. */
const arx_rule *arx_table_find(const arx_table *table, const arx_tuner_call *call);

bool arx_table_has_rules_for(const arx_table *table, int collective, size_t ranks);

/* Equal for equal rules, however the file was saved. */
uint32_t arx_table_fingerprint(const arx_table *table);

int arx_table_most_channels(const arx_table *table);

#ifdef __cplusplus
}
#endif
#endif
