/* The rules of a tuner table, and the calls that they serve. */
#ifndef ARX_TUNER_PLUGIN_RULE_H
#define ARX_TUNER_PLUGIN_RULE_H

#include <stdint.h>

#include "tuner_plugin/choice.h"

enum { ARX_TABLE_RULES = 2048 };

/* The extra conditions of a row for NCCL's example tuner. Each count may be ARX_AUTO, for any. */
typedef struct arx_conditions {
  uint64_t min_bytes;
  int nodes, pipelined, registered;
} arx_conditions;

typedef struct arx_rule {
  int collective;
  int ranks;          /* 0 for any */
  uint64_t max_bytes; /* inclusive; UINT64_MAX for any */
  arx_choice choice;
  int line;
  arx_conditions example;
} arx_rule;

/* arx's own rules are sorted, so that the order of a file's rows does not matter. The example tuner's keep
 * it. */
typedef struct arx_table {
  size_t count;
  bool is_example;
  arx_rule rules[ARX_TABLE_RULES];
} arx_table;

/* A collective call, as NCCL describes it to a tuner. */
typedef struct arx_tuner_call {
  int collective;
  size_t ranks, nodes;
  uint64_t bytes;
  int pipelined, registered;
  float *costs;
  int algorithms, protocols;
} arx_tuner_call;

/* Whether NCCL can run the call with this algorithm and protocol. */
static inline bool arx_tuner_call_allows(const arx_tuner_call *call, int algorithm, int protocol) {
  return algorithm < call->algorithms && protocol < call->protocols &&
         call->costs[algorithm * call->protocols + protocol] >= 0;
}

#endif
