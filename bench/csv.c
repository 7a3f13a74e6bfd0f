/* The results as CSV. */
#include <inttypes.h>
#include <limits.h>
#include <stddef.h>

#include "base/text/sheet.h"
#include "bench/fatal.h"
#include "bench/outputs.h"

enum { CSV_VERSION = 1 };

/* A WORD may be "auto" where `least` is ARX_AUTO. An empty cell is a REAL of 0, or a TALLY that is UNCHECKED.
 */
typedef enum cell_kind { WORD, SMALL, LARGE, REAL, TALLY } cell_kind;

static const struct column {
  const char *name;
  size_t offset;
  cell_kind kind;
  int least, most;
  const char *const *words;
} columns[] = {
    {"ranks", offsetof(result, world), SMALL, 2, ARX_MAX_RANKS},
    {"backend", offsetof(result, backend), WORD, 0, 0, backend_names},
    {"op", offsetof(result, op), WORD, 0, 0, op_names},
    {"distance", offsetof(result, distance), SMALL, 0, ARX_MAX_RANKS},
    {"type", offsetof(result, dtype), WORD, 0, 0, dtype_names},
    {"launch", offsetof(result, graph), WORD, 0, 0, launch_names},
    {"placement", offsetof(result, in_place), WORD, 0, 0, placement_names},
    {"algorithm", offsetof(result, asked.algorithm), WORD, ARX_AUTO, 0, arx_algorithm_names},
    {"protocol", offsetof(result, asked.protocol), WORD, ARX_AUTO, 0, arx_protocol_names},
    {"channels", offsetof(result, asked.channels), SMALL, 0, ARX_MAX_CHANNELS},
    {"used_algorithm", offsetof(result, used_algorithm), WORD, ARX_AUTO, 0, arx_algorithm_names},
    {"used_protocol", offsetof(result, used_protocol), WORD, ARX_AUTO, 0, arx_protocol_names},
    {"comm_channels", offsetof(result, comm_channels), SMALL, 0, INT_MAX},
    {"bytes", offsetof(result, bytes), LARGE},
    {"count", offsetof(result, count), LARGE},
    {"iterations", offsetof(result, iterations), SMALL, 1, INT_MAX},
    {"repeats", offsetof(result, repeats), SMALL, 1, INT_MAX},
    {"median_us", offsetof(result, median_us), REAL, 1},
    {"p95_us", offsetof(result, p95_us), REAL},
    {"cv", offsetof(result, cv), REAL},
    {"host_us", offsetof(result, host_us), REAL},
    {"algbw_gb_s", offsetof(result, algbw), REAL},
    {"busbw_gb_s", offsetof(result, busbw), REAL},
    {"share_of_limit", offsetof(result, share), REAL},
    {"wrong", offsetof(result, wrong), TALLY},
    {"input_data", offsetof(result, data), WORD, 0, 0, data_names},
    {"sent_by_a_box", offsetof(result, sent), TALLY},
};
enum { COLUMNS = sizeof columns / sizeof *columns, OPTIONAL_COLUMNS = 2 /* which older files lack */ };

static void write_cell(FILE *file, const struct column *column, const void *field) {
  switch (column->kind) {
    case WORD: fputs(arx_name_of(column->words, *(const int *)field), file); break;
    case SMALL: fprintf(file, "%d", *(const int *)field); break;
    case LARGE: fprintf(file, "%" PRIu64, *(const uint64_t *)field); break;
    case REAL:
      if (*(const double *)field > 0 || column->offset != offsetof(result, share))
        fprintf(file, "%.4f", *(const double *)field);
      break;
    case TALLY:
      if (*(const int64_t *)field != UNCHECKED) fprintf(file, "%" PRId64, *(const int64_t *)field);
      break;
  }
}

void results_write(const journal *found, const char *path) {
  FILE *file = create_file(path);
  fputs("version", file);
  for (int i = 0; i < COLUMNS; i++) fprintf(file, ",%s", columns[i].name);
  EACH_RESULT(row, found) {
    fprintf(file, "\n%d", CSV_VERSION);
    for (int i = 0; i < COLUMNS; i++) {
      fputc(',', file);
      write_cell(file, &columns[i], (const char *)row + columns[i].offset);
    }
  }
  fputc('\n', file);
  finish_file(file, path);
}

static bool read_cell(const char *cell, const struct column *column, void *field, arx_commas *commas) {
  uint64_t whole = 0;
  const bool is_whole = arx_cell_whole(cell, &whole);
  switch (column->kind) {
    case WORD:
      if (column->words == data_names && !cell[0]) return true;
      *(int *)field = arx_find_name(column->words, cell);
      return *(int *)field >= 0 || (column->least == ARX_AUTO && arx_same_name(cell, "auto"));
    case SMALL:
      *(int *)field = (int)whole;
      return is_whole && whole >= (uint64_t)column->least && whole <= (uint64_t)column->most;
    case LARGE: *(uint64_t *)field = whole; return is_whole && whole;
    case REAL: return arx_cell_decimal(cell, field, commas) && (!column->least || *(double *)field > 0);
    default: *(int64_t *)field = is_whole ? (int64_t)whole : UNCHECKED; return is_whole || !cell[0];
  }
}

typedef struct reading {
  journal *found;
  arx_commas commas;
  arx_error doubt; /* about the first cell that could be meant two ways */
} reading;

static arx_status take_row(void *context, const arx_sheet_row *line, arx_error *error) {
  const char *advice = "write it as arx bench does, and numbers in full with no thousands separator";
  reading *self = context;
  uint64_t version;
  if (!arx_cell_whole(line->cells[0], &version) || version != CSV_VERSION)
    return arx_sheet_reject(line, 0, "this arx reads results of version 1", error);
  result row = {0};
  for (int i = 0; i < COLUMNS; i++) {
    if (!read_cell(line->cells[1 + i], &columns[i], (char *)&row + columns[i].offset, &self->commas))
      return arx_sheet_reject(line, 1 + i, advice, error);
    if (self->commas.ambiguous && !self->doubt.status) arx_sheet_reject(line, 1 + i, advice, &self->doubt);
  }
  journal_add(self->found, &row);
  return ARX_OK;
}

void results_read(journal *found, const char *path) {
  const char *names[COLUMNS + 2] = {"version"};
  for (int i = 0; i < COLUMNS; i++) names[1 + i] = columns[i].name;
  arx_error error;
  reading self = {found};
  const arx_sheet_kind kind = {names, take_row, .optional = OPTIONAL_COLUMNS};
  if (arx_sheet_read(path, &kind, NULL, &self, &error)) die_of_usage("%s", error.text);
  if (self.doubt.status && !self.commas.decimal) die_of_usage("%s", self.doubt.text);
  if (!found->result_count) die_of_usage("%s has no results", path);
}
