/* The tuner table (docs/tuner.md). Each of its rules gives the choice for a collective, a world size and a
 * range of message sizes. */
#ifndef ARX_TUNER_PLUGIN_TABLE_H
#define ARX_TUNER_PLUGIN_TABLE_H

#include <stdio.h>

#include "base/text/csv.h"
#include "tuner_plugin/choice.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_TABLE_VERSION = 1, ARX_TABLE_RULES = 2048 };

/* The extra conditions in the format of NCCL's example tuner. Each count may be ARX_AUTO, for any. */
typedef struct arx_conditions {
  uint64_t min_bytes;
  int nodes, pipelined, registered; /* the columns nNodes, numPipeOps and regBuff */
} arx_conditions;

typedef struct arx_rule {
  int collective;
  int ranks;          /* 0 for any */
  uint64_t max_bytes; /* inclusive; UINT64_MAX for any */
  arx_choice choice;
  int line; /* where the rule is in its file, for errors */
  arx_conditions example;
} arx_rule;

/* Rules in arx's own format are sorted. Those in the format of NCCL's example tuner keep the file's order. */
typedef struct arx_table {
  size_t count;
  bool is_example;
  arx_rule rules[ARX_TABLE_RULES];
} arx_table;

/* A collective call, as NCCL describes it to a tuner. */
typedef struct arx_tuner_call {
  int collective;
  size_t ranks, nodes; /* `nodes` counts hosts, as in NCCL */
  uint64_t bytes;
  int pipelined, registered; /* NCCL's numPipeOps (the calls in this call's group) and regBuff */
  float *costs; /* NCCL's matrix of `algorithms` x `protocols`; a negative cost rules a pair out */
  int algorithms, protocols;
} arx_tuner_call;

/* Whether NCCL can run the call with this algorithm and protocol. */
static inline bool arx_tuner_call_allows(const arx_tuner_call *call, int algorithm, int protocol) {
  return algorithm < call->algorithms && protocol < call->protocols &&
         call->costs[algorithm * call->protocols + protocol] >= 0;
}

/* Reads a table in either format. `where` is FILE, or FILE@FINGERPRINT to refuse a file with other rules. */
arx_status arx_table_read(const char *where, arx_table *table, arx_error *error);

/* Adds a rule. Fails if the table is full or has a conflicting rule, naming `path` and the rule's line. */
arx_status arx_table_add(arx_table *table, arx_rule rule, const char *path, arx_error *error);

/* Writes the table in arx's own format. */
void arx_table_write(const arx_table *table, FILE *file);

/* The first rule that fits the call, or NULL. In arx's own format, rules for the exact number of ranks come
 * before those for any number, and within each group the smallest max_bytes comes first. */
const arx_rule *arx_table_find(const arx_table *table, const arx_tuner_call *call);

bool arx_table_has_rules_for(const arx_table *table, int collective, size_t ranks);

/* A hash of the rules. It does not depend on how the file was saved. */
uint32_t arx_table_fingerprint(const arx_table *table);

int arx_table_most_channels(const arx_table *table);

/* example.c: the format of NCCL's example tuner, for arx_csv_read. Pass an arx_table as the context. */
extern const arx_csv_kind arx_example_csv;

#ifdef __cplusplus
}
#endif
#endif
