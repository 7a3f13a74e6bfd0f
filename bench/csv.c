/* Writes results.csv, and reads it back for --from. */
#include <inttypes.h>

#include "base/text/csv.h"
#include "bench/outputs.h"

enum { CSV_VERSION = 1 };

/* A CELL_NAME may be "auto" if its column's `min` is ARX_AUTO. A CELL_REAL must be above 0 if its column's
 * `min` is set. An empty CELL_REAL reads as 0, and an empty CELL_COUNT as UNCHECKED. An unknown `share` (0)
 * is written as an empty cell. */
typedef enum cell_kind { CELL_NAME, CELL_INT, CELL_UINT64, CELL_REAL, CELL_COUNT } cell_kind;

static const struct column {
  const char *name;
  size_t offset;
  cell_kind kind;
  int min, max;
  const char *const *names;
} columns[] = {
    {"ranks", offsetof(result, world), CELL_INT, 2, ARX_MAX_RANKS},
    {"backend", offsetof(result, backend), CELL_NAME, 0, 0, backend_names},
    {"op", offsetof(result, op), CELL_NAME, 0, 0, op_names},
    {"distance", offsetof(result, distance), CELL_INT, 0, ARX_MAX_RANKS},
    {"type", offsetof(result, dtype), CELL_NAME, 0, 0, dtype_names},
    {"launch", offsetof(result, graph), CELL_NAME, 0, 0, launch_names},
    {"placement", offsetof(result, in_place), CELL_NAME, 0, 0, placement_names},
    {"algorithm", offsetof(result, requested.algorithm), CELL_NAME, ARX_AUTO, 0, arx_algorithm_names},
    {"protocol", offsetof(result, requested.protocol), CELL_NAME, ARX_AUTO, 0, arx_protocol_names},
    {"channels", offsetof(result, requested.channels), CELL_INT, 0, ARX_MAX_CHANNELS},
    {"used_algorithm", offsetof(result, used_algorithm), CELL_NAME, ARX_AUTO, 0, arx_algorithm_names},
    {"used_protocol", offsetof(result, used_protocol), CELL_NAME, ARX_AUTO, 0, arx_protocol_names},
    {"comm_channels", offsetof(result, comm_channels), CELL_INT, 0, INT_MAX},
    {"bytes", offsetof(result, bytes), CELL_UINT64},
    {"count", offsetof(result, count), CELL_UINT64},
    {"iterations", offsetof(result, iterations), CELL_INT, 1, INT_MAX},
    {"repeats", offsetof(result, repeats), CELL_INT, 1, INT_MAX},
    {"median_us", offsetof(result, median_us), CELL_REAL, 1},
    {"p95_us", offsetof(result, p95_us), CELL_REAL},
    {"cv", offsetof(result, cv), CELL_REAL},
    {"host_us", offsetof(result, host_us), CELL_REAL},
    {"algbw_gb_s", offsetof(result, algbw), CELL_REAL},
    {"busbw_gb_s", offsetof(result, busbw), CELL_REAL},
    {"share_of_limit", offsetof(result, share), CELL_REAL},
    {"wrong", offsetof(result, wrong), CELL_COUNT},
    {"input_data", offsetof(result, data), CELL_NAME, 0, 0, data_names},
    {"sent_by_a_box", offsetof(result, sent), CELL_COUNT},
};
enum { COLUMNS = sizeof columns / sizeof *columns, OPTIONAL_COLUMNS = 2 /* older files lack the last two */ };

static void write_cell(FILE *file, const struct column *column, const void *field) {
  switch (column->kind) {
    case CELL_NAME: fputs(arx_name_of(column->names, *(const int *)field), file); break;
    case CELL_INT: fprintf(file, "%d", *(const int *)field); break;
    case CELL_UINT64: fprintf(file, "%" PRIu64, *(const uint64_t *)field); break;
    case CELL_REAL:
      if (*(const double *)field > 0 || column->offset != offsetof(result, share))
        fprintf(file, "%.4f", *(const double *)field);
      break;
    case CELL_COUNT:
      if (*(const int64_t *)field != UNCHECKED) fprintf(file, "%" PRId64, *(const int64_t *)field);
      break;
  }
}

void results_write(const char *path) {
  FILE *file = create_file(path);
  fputs("version", file);
  for (int i = 0; i < COLUMNS; i++) fprintf(file, ",%s", columns[i].name);
  EACH_RESULT(row) {
    fprintf(file, "\n%d", CSV_VERSION);
    for (int i = 0; i < COLUMNS; i++) {
      fputc(',', file);
      write_cell(file, &columns[i], (const char *)row + columns[i].offset);
    }
  }
  fputc('\n', file);
  finish_file(file, path);
}

static arx_commas commas;

static bool read_cell(const char *cell, const struct column *column, void *field) {
  uint64_t whole = 0;
  const bool is_whole = arx_cell_whole(cell, &whole);
  switch (column->kind) {
    case CELL_NAME:
      if (column->names == data_names && !cell[0]) return true; /* an older file: DATA_CANCELLING */
      *(int *)field = arx_find_name(column->names, cell);
      return *(int *)field >= 0 || (column->min == ARX_AUTO && arx_same_name(cell, "auto"));
    case CELL_INT:
      *(int *)field = (int)whole;
      return is_whole && whole >= (uint64_t)column->min && whole <= (uint64_t)column->max;
    case CELL_UINT64: *(uint64_t *)field = whole; return is_whole && whole;
    case CELL_REAL: return arx_cell_decimal(cell, field, &commas) && (!column->min || *(double *)field > 0);
    default: *(int64_t *)field = is_whole ? (int64_t)whole : UNCHECKED; return is_whole || !cell[0];
  }
}

/* Adds one line to the results. The comma in a number like "1,234" is ambiguous. The first such number
 * fills the arx_error in `context`, which results_read reports unless another cell has a decimal comma. */
static arx_status take_row(void *context, const arx_csv_row *line, arx_error *error) {
  const char *advice = "write it as arx bench does, and numbers in full with no thousands separator";
  arx_error *ambiguity = context;
  uint64_t version;
  if (!arx_cell_whole(line->cells[0], &version) || version != CSV_VERSION)
    return arx_csv_reject(line, 0, "this arx reads results of version 1", error);
  result row = {0};
  for (int i = 0; i < COLUMNS; i++) {
    if (!read_cell(line->cells[1 + i], &columns[i], (char *)&row + columns[i].offset))
      return arx_csv_reject(line, 1 + i, advice, error);
    if (commas.ambiguous && !ambiguity->status) arx_csv_reject(line, 1 + i, advice, ambiguity);
  }
  results_add(&row);
  return ARX_OK;
}

void results_read(const char *path) {
  const char *names[COLUMNS + 2] = {"version"};
  for (int i = 0; i < COLUMNS; i++) names[1 + i] = columns[i].name;
  arx_error error, ambiguity = {0};
  const arx_csv_kind kind = {names, take_row, .optional = OPTIONAL_COLUMNS};
  if (arx_csv_read(path, &kind, NULL, &ambiguity, &error)) die_of_usage("%s", error.text);
  if (ambiguity.status && !commas.decimal) die_of_usage("%s", ambiguity.text);
  if (!results->row_count) die_of_usage("%s has no results", path);
}
