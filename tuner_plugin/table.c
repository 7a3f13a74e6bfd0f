#include "tuner_plugin/table.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION, COLLECTIVE, RANKS, MAX_BYTES, ALGORITHM, PROTOCOL, CHANNELS };
enum { FINGERPRINT_DIGITS = 8 };

static const char *const columns[] = {"version",   "collective", "ranks",    "max_bytes",
                                      "algorithm", "protocol",   "channels", NULL};

/* The order that arx_table_find relies on. `ranks` descends, so that 0 (any) comes after the exact counts. */
static int compare(const arx_rule *a, const arx_rule *b) {
  if (a->collective != b->collective) return a->collective - b->collective;
  if (a->ranks != b->ranks) return b->ranks - a->ranks;
  return (a->max_bytes > b->max_bytes) - (a->max_bytes < b->max_bytes);
}

arx_status arx_table_add(arx_table *table, arx_rule rule, const char *path, arx_error *error) {
  size_t at = table->is_example ? table->count : 0; /* the example tuner's format keeps the file's order */
  while (at < table->count && compare(&table->rules[at], &rule) < 0) at++;
  if (at < table->count && !compare(&table->rules[at], &rule)) {
    if (arx_same_choice(table->rules[at].choice, rule.choice)) return ARX_OK;
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s, line %d: line %d makes another choice for the same calls; remove one of the two",
                    path, rule.line, table->rules[at].line);
  }
  if (table->count == ARX_TABLE_RULES)
    return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: a table holds at most %d rules", path, rule.line,
                    ARX_TABLE_RULES);
  memmove(&table->rules[at + 1], &table->rules[at], (table->count++ - at) * sizeof rule);
  table->rules[at] = rule;
  return ARX_OK;
}

/* Parses a number from 1 to `max`, or the word `other`, which gives 0. */
static bool parse_count(const char *text, const char *other, int max, int *count) {
  uint64_t value = 0;
  bool is_valid =
      arx_same_name(text, other) || (arx_cell_whole(text, &value) && value && value <= (uint64_t)max);
  *count = (int)value;
  return is_valid;
}

static arx_status parse_choice(const arx_csv_row *row, arx_rule *rule, arx_error *error) {
  arx_choice *choice = &rule->choice;
  choice->algorithm = arx_find_name(arx_algorithm_names, row->cells[ALGORITHM]);
  choice->protocol = arx_find_name(arx_protocol_names, row->cells[PROTOCOL]);
  if (!arx_algorithm_serves(choice->algorithm, rule->collective))
    return arx_csv_reject(row, ALGORITHM,
                          "write ring, tree (for all-reduce) or pat (for all-gather and reduce-scatter)",
                          error);
  if (choice->protocol < 0) return arx_csv_reject(row, PROTOCOL, "write ll, ll128 or simple", error);
  if (choice->algorithm == ARX_PAT && choice->protocol != ARX_SIMPLE)
    return arx_csv_reject(row, PROTOCOL, "pat runs with simple only", error);
  if (!parse_count(row->cells[CHANNELS], "auto", ARX_MAX_CHANNELS, &choice->channels))
    return arx_csv_reject(row, CHANNELS, "write a whole number from 1 to 64, or auto", error);
  return ARX_OK;
}

static arx_status take_row(void *table, const arx_csv_row *row, arx_error *error) {
  arx_rule rule = {.line = row->line, .max_bytes = UINT64_MAX};
  uint64_t version;
  if (!arx_cell_whole(row->cells[VERSION], &version) || version != ARX_TABLE_VERSION)
    return arx_csv_reject(row, VERSION, "this arx reads rows of version 1 (start a comment with #)", error);
  rule.collective = arx_find_name(arx_collective_names, row->cells[COLLECTIVE]);
  if (rule.collective < 0)
    return arx_csv_reject(row, COLLECTIVE,
                          "write all-reduce, all-gather, reduce-scatter, broadcast or reduce", error);
  if (!parse_count(row->cells[RANKS], "any", INT_MAX, &rule.ranks))
    return arx_csv_reject(row, RANKS, "write a whole number from 1, or any", error);
  if (!arx_same_name(row->cells[MAX_BYTES], "any") && !arx_cell_size(row->cells[MAX_BYTES], &rule.max_bytes))
    return arx_csv_reject(row, MAX_BYTES,
                          "write a whole size such as 65536 or 64KiB, with no thousands separator, or any",
                          error);
  if (parse_choice(row, &rule, error)) return error->status;
  return arx_table_add(table, rule, row->path, error);
}

arx_status arx_table_read(const char *where, arx_table *table, arx_error *error) {
  const char *at_sign = strrchr(where, '@');
  bool has_fingerprint = at_sign && strlen(at_sign + 1) == FINGERPRINT_DIGITS &&
                         strspn(at_sign + 1, "0123456789abcdefABCDEF") == FINGERPRINT_DIGITS;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s", (int)(has_fingerprint ? (size_t)(at_sign - where) : strlen(where)),
           where);
  table->count = 0;
  table->is_example = false;
  if (arx_csv_read(path, &(arx_csv_kind){columns, take_row}, &arx_example_csv, table, error))
    return error->status;
  if (!table->count) return arx_fail(error, ARX_ERROR_USAGE, "%s has a header but no rules", path);
  if (has_fingerprint && strtoul(at_sign + 1, NULL, 16) != arx_table_fingerprint(table))
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s has fingerprint %08" PRIx32 ", not %s; copy the same table to every box", path,
                    arx_table_fingerprint(table), at_sign + 1);
  return ARX_OK;
}

void arx_table_write(const arx_table *table, FILE *file) {
  for (int i = 0; columns[i]; i++) fprintf(file, "%s%c", columns[i], columns[i + 1] ? ',' : '\n');
  for (const arx_rule *rule = table->rules; rule < table->rules + table->count; rule++) {
    char size[ARX_SIZE_BYTES];
    fprintf(file, "%d,%s,", ARX_TABLE_VERSION, arx_collective_names[rule->collective]);
    fprintf(file, rule->ranks ? "%d," : "any,", rule->ranks);
    fprintf(file, "%s,%s,%s,", rule->max_bytes == UINT64_MAX ? "any" : arx_size_text(rule->max_bytes, size),
            arx_algorithm_names[rule->choice.algorithm], arx_protocol_names[rule->choice.protocol]);
    fprintf(file, rule->choice.channels ? "%d\n" : "auto\n", rule->choice.channels);
  }
}

static bool is_for(const arx_rule *rule, int collective, size_t ranks) {
  return rule->collective == collective && (!rule->ranks || (size_t)rule->ranks == ranks);
}

static bool count_fits(int wanted, size_t count) { return wanted == ARX_AUTO || (size_t)wanted == count; }

/* Whether a call meets a rule's extra conditions. As in NCCL's example tuner, NCCL must also allow the rule's
 * choice. */
static bool example_fits(const arx_rule *rule, const arx_tuner_call *call) {
  const arx_conditions *asks = &rule->example;
  return asks->min_bytes <= call->bytes && count_fits(asks->nodes, call->nodes) &&
         count_fits(asks->pipelined, (size_t)call->pipelined) &&
         count_fits(asks->registered, (size_t)call->registered) &&
         arx_tuner_call_allows(call, rule->choice.algorithm, rule->choice.protocol);
}

const arx_rule *arx_table_find(const arx_table *table, const arx_tuner_call *call) {
  for (const arx_rule *rule = table->rules; rule < table->rules + table->count; rule++)
    if (is_for(rule, call->collective, call->ranks) && call->bytes <= rule->max_bytes &&
        (!table->is_example || example_fits(rule, call)))
      return rule;
  return NULL;
}

bool arx_table_has_rules_for(const arx_table *table, int collective, size_t ranks) {
  for (size_t i = 0; i < table->count; i++)
    if (is_for(&table->rules[i], collective, ranks)) return true;
  return false;
}

static uint32_t mix(uint32_t hash, const uint64_t *fields, size_t bytes) { /* FNV-1a */
  for (size_t byte = 0; byte < bytes; byte++)
    hash = (hash ^ (uint8_t)(fields[byte / 8] >> byte % 8 * 8)) * 16777619U;
  return hash;
}

/* Users write fingerprints into their launch scripts, so this hash must never change. */
uint32_t arx_table_fingerprint(const arx_table *table) {
  uint32_t hash = 2166136261U;
  for (const arx_rule *rule = table->rules; rule < table->rules + table->count; rule++) {
    const uint64_t fields[] = {
        (uint64_t)rule->collective,       (uint64_t)rule->ranks,           rule->max_bytes,
        (uint64_t)rule->choice.algorithm, (uint64_t)rule->choice.protocol, (uint64_t)rule->choice.channels};
    const uint64_t conditions[] = {rule->example.min_bytes, (uint64_t)rule->example.nodes,
                                   (uint64_t)rule->example.pipelined, (uint64_t)rule->example.registered};
    hash = mix(hash, fields, sizeof fields);
    if (table->is_example) hash = mix(hash, conditions, sizeof conditions);
  }
  return hash;
}

int arx_table_most_channels(const arx_table *table) {
  int max = 0;
  for (size_t i = 0; i < table->count; i++)
    if (table->rules[i].choice.channels > max) max = table->rules[i].choice.channels;
  return max;
}
