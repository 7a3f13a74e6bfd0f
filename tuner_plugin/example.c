/* Reads the tables of NCCL's example tuner (plugins/tuner/example in NCCL's source). */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tuner_plugin/table.h"

enum { COLLECTIVE, MIN_BYTES, MAX_BYTES, ALGORITHM, PROTOCOL, CHANNELS, NODES, RANKS, PIPELINED, REGISTERED };

static const char *const columns[] = {"collective_type", "min_bytes", "max_bytes", "algorithm",
                                      "protocol",        "channels",  "nNodes",    "nRanks",
                                      "numPipeOps",      "regBuff",   NULL};

/* Whether a line is a row of this format, and not a title. Three plausible cells of the first five are
 * enough, so that a first row with a mistake is refused instead of skipped. */
static bool is_row(const char *const *cells, int count) {
  if (count <= ALGORITHM) return false;
  const int plausible = (arx_find_name(arx_collective_names, cells[COLLECTIVE]) >= 0) +
                        !!strpbrk(cells[MIN_BYTES], "0123456789") +
                        !!strpbrk(cells[MAX_BYTES], "0123456789") +
                        (arx_find_name(arx_algorithm_names, cells[ALGORITHM]) >= 0) +
                        (count > PROTOCOL && arx_find_name(arx_protocol_names, cells[PROTOCOL]) >= 0);
  return plausible >= 3;
}

static bool is_minus_one(const char *text) {
  uint64_t value;
  return text[0] == '-' && arx_cell_whole(text + 1, &value) && value == 1;
}

/* Parses a size. Like the example tuner, reads -1 and any number beyond 64 bits as the largest size. A unit
 * is refused, since the example tuner would silently ignore it. */
static bool parse_bytes(const char *text, uint64_t *bytes) {
  *bytes = is_minus_one(text) ? UINT64_MAX : strtoull(text, NULL, 10);
  return is_minus_one(text) || (text[0] && !text[strspn(text, "0123456789")]) || arx_cell_whole(text, bytes);
}

static bool parse_count(const char *text, int *count) {
  uint64_t value;
  *count = ARX_AUTO;
  if (!arx_cell_whole(text, &value) || value > INT_MAX) return is_minus_one(text);
  *count = (int)value;
  return true;
}

static arx_status parse_names(const arx_csv_row *row, arx_rule *rule, arx_error *error) {
  rule->collective = arx_find_name(arx_collective_names, row->cells[COLLECTIVE]);
  rule->choice.algorithm = arx_find_name(arx_algorithm_names, row->cells[ALGORITHM]);
  rule->choice.protocol = arx_find_name(arx_protocol_names, row->cells[PROTOCOL]);
  if (rule->collective < 0)
    return arx_csv_reject(row, COLLECTIVE, "write allreduce, allgather, reducescatter, broadcast or reduce",
                          error);
  if (rule->choice.algorithm < 0)
    return arx_csv_reject(row, ALGORITHM,
                          "write tree, ring, pat, nvls, nvls_tree, collnet_direct or collnet_chain", error);
  return rule->choice.protocol < 0 ? arx_csv_reject(row, PROTOCOL, "write ll, ll128 or simple", error)
                                   : ARX_OK;
}

static arx_status parse_numbers(const arx_csv_row *row, arx_rule *rule, arx_error *error) {
  uint64_t *const sizes[] = {[MIN_BYTES] = &rule->example.min_bytes, &rule->max_bytes};
  int *const counts[] = {[CHANNELS] = &rule->choice.channels,
                         &rule->example.nodes,
                         &rule->ranks,
                         &rule->example.pipelined,
                         &rule->example.registered};
  for (int i = MIN_BYTES; i <= MAX_BYTES; i++)
    if (!parse_bytes(row->cells[i], sizes[i]))
      return arx_csv_reject(row, i, "write a whole number of bytes with no unit or separator, such as 65536",
                            error);
  for (int i = CHANNELS; i <= REGISTERED; i++) {
    const bool left_out = i >= PIPELINED && !row->cells[i][0] && !row->cells[REGISTERED][0];
    if (!parse_count(row->cells[i], counts[i]) && !left_out)
      return arx_csv_reject(row, i, "write a whole number, or -1 for any", error);
  }
  if (rule->ranks == 0) rule->ranks = INT_MAX; /* nRanks 0 matches no call, but in a rule 0 means any */
  if (rule->ranks == ARX_AUTO) rule->ranks = 0;
  if (rule->choice.channels == ARX_AUTO) rule->choice.channels = 0;
  if (rule->choice.channels > ARX_MAX_CHANNELS)
    rule->choice.channels = ARX_MAX_CHANNELS; /* NCCL's own limit */
  return ARX_OK;
}

static arx_status take_row(void *context, const arx_csv_row *row, arx_error *error) {
  arx_table *table = context;
  arx_rule rule = {.line = row->line};
  if (parse_names(row, &rule, error) || parse_numbers(row, &rule, error)) {
    arx_append(error->text, sizeof error->text, " (the file is read in the format of NCCL's example tuner)");
    return error->status;
  }
  table->is_example = true;
  return arx_table_add(table, rule, row->path, error);
}

const arx_csv_kind arx_example_csv = {columns, take_row, is_row};
