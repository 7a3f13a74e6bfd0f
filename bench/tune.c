/* Turns a sweep into a tuner table. */
#include "bench/outputs.h"
#include "tuner_plugin/table.h"

/* The choice that won at the previous size is kept while its time is within this factor of the best, so that
 * noise adds no rules. */
static const double close_enough = 1.01;

static arx_table table;

static bool is_usable(const result *row) {
  const int collective = op_collective((op_id)row->op);
  return backend_sweeps_choices((backend_id)row->backend) && collective >= 0 && row->wrong <= 0 &&
         row->used_protocol != ARX_AUTO && arx_algorithm_serves(row->used_algorithm, collective);
}

/* Whether `row` can be compared with `like`. Choices that name a channel count ran on another communicator
 * than those that do not (calls.c), so the two kinds never compete. */
static bool competes(const result *row, const result *like) {
  return is_usable(row) && !row->requested.channels == !like->requested.channels;
}

static bool ran_the_same(const result *row, const result *like) {
  return is_usable(row) && arx_same_choice(used_choice(row), used_choice(like));
}

/* Chooses the results to make rules from, for one world size and operation, and returns any one of their
 * rows, or NULL. Prefers the back end `plugin` to `nccl`, and after that prefers choices that name a channel
 * count. */
static const result *pick_series(int world, int op) {
  const result *pick = NULL;
  int best = -1;
  EACH_RESULT(row) {
    int priority = 2 * (row->backend == BACKEND_PLUGIN) + (row->requested.channels > 0);
    if (row->world == world && row->op == op && is_usable(row) && priority > best)
      pick = row, best = priority;
  }
  return pick;
}

static const result *winner_at(const result *like, uint64_t bytes, const result *previous) {
  const result *best = fastest_where(like, like->backend, bytes, competes);
  const result *kept = previous ? fastest_where(previous, like->backend, bytes, ran_the_same) : NULL;
  return best && kept && kept->median_us <= close_enough * best->median_us ? kept : best;
}

/* Returns a rule's max_bytes between two measured sizes: their geometric mean. It is rounded down to whole
 * KiB, unless the result would be less than `below`. */
static uint64_t boundary(uint64_t below, uint64_t above) {
  uint64_t middle = (uint64_t)sqrt((double)below * (double)above), in_kib = middle / 1024 * 1024;
  return in_kib >= below ? in_kib : middle;
}

static void add_rule(const result *row, uint64_t max_bytes) {
  const arx_rule rule = {op_collective((op_id)row->op), row->world, max_bytes, used_choice(row),
                         (int)table.count + 1};
  arx_error error;
  if (arx_table_add(&table, rule, given.tune, &error)) die("%s", error.text);
}

static void add_series(const result *like) {
  const result *previous = NULL;
  for (uint64_t bytes = 0; (bytes = next_size(like, bytes));) {
    const result *winner = winner_at(like, bytes, previous);
    if (!winner) continue;
    if (previous && !arx_same_choice(used_choice(previous), used_choice(winner)))
      add_rule(previous, boundary(previous->bytes, bytes));
    previous = winner;
  }
  if (previous) add_rule(previous, UINT64_MAX);
}

tuning tune_write(int world, const char *path) {
  table.count = 0;
  tuning written = {0};
  for (int ranks = world ? world : 2; ranks <= (world ? world : ARX_MAX_RANKS); ranks++)
    for (int op = 0; op < OP_COUNT; op++) {
      const result *like = pick_series(ranks, op);
      if (!like) continue;
      add_series(like);
      if (like->requested.channels && like->comm_channels > written.channels)
        written.channels = like->comm_channels;
    }
  written.rules = (int)table.count;
  written.fingerprint = arx_table_fingerprint(&table);
  if (!written.rules) return written;
  FILE *file = create_file(path);
  fputs("# A table for ARX_TUNER_TABLE. A call takes the row with the smallest max_bytes that it fits.\n",
        file);
  if (written.channels)
    fprintf(file, "# Measured with NCCL_MIN_NCHANNELS=%d NCCL_MAX_NCHANNELS=%d\n", written.channels,
            written.channels);
  arx_table_write(&table, file);
  finish_file(file, path);
  return written;
}
