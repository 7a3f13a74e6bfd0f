/* The tuner table: which choice serves which collective, world size and message size. */
#ifndef ARX_TUNER_PLUGIN_TABLE_H
#define ARX_TUNER_PLUGIN_TABLE_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "tuner_plugin/choice.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_TABLE_VERSION = 1, ARX_TABLE_RULES = 2048 };

typedef struct arx_rule {
  int collective;
  int ranks;          /* 0 for any */
  uint64_t max_bytes; /* inclusive; UINT64_MAX for any */
  arx_choice choice;
  int line;
} arx_rule;

/* Sorted, so that the order of a file's rows does not matter. */
typedef struct arx_table {
  size_t count;
  arx_rule rules[ARX_TABLE_RULES];
} arx_table;

/* `where` is FILE, or FILE@FINGERPRINT to refuse a file with other rules. */
arx_status arx_table_read(const char *where, arx_table *table, arx_error *error);
void arx_table_write(const arx_table *table, FILE *file);

arx_status arx_table_add(arx_table *table, arx_rule rule, arx_error *error);

/* The rule with the smallest max_bytes that fits; one for exactly `ranks` goes first. May be NULL. */
const arx_rule *arx_table_find(const arx_table *table, int collective, size_t ranks, uint64_t bytes);

/* Equal for equal rules, however the file was saved. */
uint32_t arx_table_fingerprint(const arx_table *table);

int arx_table_most_channels(const arx_table *table);

#ifdef __cplusplus
}
#endif
#endif
