#include "base/text/sheet.h"

#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text/utf8.h"

enum { LARGEST_FILE = 256 << 20, LONGEST_LINE = 4096, MOST_CELLS = 128 };

/* ---- From bytes to text ---- */

/* Leaves one \n at the end of each line, and none of the characters that an editor does not show. */
static size_t drop_invisible(char *text, size_t length) {
  static const struct {
    const char *from, *to;
  } swaps[] = {{"\r\r\n", "\n"},      {"\r\n", "\n"},       {"\r", "\n"},
               {"\x1a", ""},          {"\xef\xbb\xbf", ""}, {"\xe2\x80\x8b", ""},
               {"\xe2\x80\xaf", " "}, {"\xc2\xa0", " "},    {"\xa0", " "}};
  const size_t count = sizeof swaps / sizeof *swaps;
  size_t kept = 0;
  for (size_t i = 0; i < length;) {
    size_t swap = isprint((unsigned char)text[i]) && !(text[i] & 0x80) ? count : 0;
    while (swap < count && strncmp(text + i, swaps[swap].from, strlen(swaps[swap].from)) != 0) swap++;
    if (swap == count) {
      text[kept++] = text[i++];
      continue;
    }
    i += strlen(swaps[swap].from);
    if (swaps[swap].to[0]) text[kept++] = swaps[swap].to[0];
  }
  return kept;
}

/* Names and numbers are ASCII, so bytes with no mark need no decoding. UCS-2 is UTF-16 but for rare
 * characters, and is built into the C library, which would load a module for UTF-16. */
static char *decode(const char *path, char *bytes, size_t length, arx_error *error) {
  const char *marked = !strncmp(bytes, "\xff\xfe", 2)   ? "UCS-2LE"
                       : !strncmp(bytes, "\xfe\xff", 2) ? "UCS-2BE"
                                                        : NULL;
  char *text = marked ? arx_to_utf8(marked, 2, bytes, &length) : bytes;
  if (marked) free(bytes);
  if (text && strlen(text) == length) {
    text[drop_invisible(text, length)] = '\0';
    return text;
  }
  if (text)
    arx_fail(error, ARX_ERROR_USAGE,
             "%s is neither UTF-8 nor UTF-16 with a byte-order mark; save it as CSV in UTF-8", path);
  else
    arx_fail(error, ARX_ERROR_SYSTEM, "out of memory for %s", path);
  free(text);
  return NULL;
}

static char *load(const char *path, arx_error *error) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block the caller */
  if (file < 0) {
    arx_fail(error, ARX_ERROR_USAGE, "cannot open %s (%s); correct the path, or copy the file there", path,
             strerror(errno));
    return NULL;
  }
  struct stat about;
  bool fit = !fstat(file, &about) && S_ISREG(about.st_mode) && about.st_size <= LARGEST_FILE;
  size_t length = 0, size = fit ? (size_t)about.st_size : 0;
  char *text = fit ? calloc(size + 1, 1) : NULL;
  for (ssize_t got; text && length < size && (got = read(file, text + length, size - length)) > 0;)
    length += (size_t)got;
  close(file);
  if (text && length == size) return decode(path, text, length, error);
  free(text);
  arx_fail(error, ARX_ERROR_USAGE, "cannot read %s; it must be a plain file of at most %d MiB", path,
           LARGEST_FILE >> 20);
  return NULL;
}

/* ---- From a line to cells ---- */

typedef struct cells {
  char text[LONGEST_LINE + MOST_CELLS], separator;
  size_t used;
  const char *at[MOST_CELLS];
  int count;
  bool ended; /* false inside a quote */
} cells;

/* A spreadsheet puts an apostrophe before what is to stay text. Spaces as separators come in runs. */
static void take_cell(void *data, size_t bytes, void *context) {
  cells *line = context;
  const char *cell = data ? data : "";
  if (line->count == MOST_CELLS || (!data && line->separator == ' ')) return;
  while (bytes && strchr(" \t\n\v\f'", cell[bytes - 1])) bytes--;
  char *copy = memcpy(line->text + line->used, cell, bytes);
  copy[bytes] = '\0';
  line->used += bytes + 1;
  line->at[line->count++] = copy + strspn(copy, " \t'");
}

static void take_end(int terminator, void *line) { ((cells *)line)->ended = terminator == '\n'; }

/* A line at a time, so that a quote in a title or a comment cannot swallow the rows after it. */
static void split(const char *line, char separator, cells *out) {
  struct csv_parser parser;
  const size_t length = strlen(line);
  out->separator = separator, out->used = 0, out->count = 0, out->ended = false;
  csv_init(&parser, CSV_EMPTY_IS_NULL);
  csv_set_delim(&parser, (unsigned char)separator);
  if (csv_parse(&parser, line, length, take_cell, take_end, out) == length)
    csv_parse(&parser, "\n", 1, take_cell, take_end, out);
  if (!out->ended) csv_fini(&parser, take_cell, NULL, out);
  csv_free(&parser);
  while (out->count && !out->at[out->count - 1][0]) out->count--;
}

/* ---- From cells to rows ---- */

typedef struct header {
  char separator;
  int found, width, line;
  int position[ARX_SHEET_COLUMNS]; /* of each name among the cells, or -1 */
  const char *doubled;
} header;

static header match_header(const cells *line, const char *const *names) {
  header match = {.width = line->count};
  for (int i = 0; names[i]; i++) match.position[i] = -1;
  for (int cell = 0; cell < line->count; cell++) {
    int column = arx_find_name(names, line->at[cell]);
    if (column < 0) continue;
    if (match.position[column] >= 0)
      match.doubled = names[column];
    else
      match.found++;
    match.position[column] = cell;
  }
  return match;
}

static void consider_header(const char *text, const arx_sheet_row *row, header *best) {
  for (const char *separator = ",;\t| "; *separator; separator++) {
    cells line;
    split(text, *separator, &line);
    if (line.count && line.at[0][0] == '#') return;
    header match = match_header(&line, row->names);
    match.separator = *separator;
    match.line = row->line;
    if (match.found > best->found) *best = match;
  }
}

static arx_status explain_header(const arx_sheet_row *row, const header *best, arx_error *error) {
  char missing[ARX_ERROR_BYTES] = "";
  for (int i = 0; row->names[i]; i++)
    if (best->found < 2 || best->position[i] < 0)
      arx_append(missing, sizeof missing, "%s%s", missing[0] ? "," : "", row->names[i]);
  if (best->found < 2)
    return arx_fail(error, ARX_ERROR_USAGE, "%s has no header; its first line should be %s", row->path,
                    missing);
  return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: the header lacks %s", row->path, best->line, missing);
}

/* ARX_AGAIN for a line that holds no row. */
static arx_status fill_row(const cells *line, const header *columns, arx_sheet_row *row, arx_error *error) {
  if (!line->count || line->at[0][0] == '#') return ARX_AGAIN;
  if (match_header(line, row->names).found == columns->found) return ARX_AGAIN;
  if (!line->ended)
    return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: a quote is not closed; keep each row on one line",
                    row->path, row->line);
  if (line->count > columns->width && line->at[columns->width][0] != '#')
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s, line %d has %d cells, but the header has %d; is a separator inside a number?",
                    row->path, row->line, line->count, columns->width);
  for (int i = 0; row->names[i]; i++)
    row->cells[i] = columns->position[i] < line->count ? line->at[columns->position[i]] : "";
  return ARX_OK;
}

static arx_status read_lines(char *text, arx_sheet_row *row, arx_sheet_visitor visit, void *context,
                             arx_error *error) {
  int wanted = 0;
  while (row->names[wanted]) wanted++;
  header columns = {0};
  for (const char *next; (next = strsep(&text, "\n"));) {
    row->line++;
    if (strlen(next) >= LONGEST_LINE)
      return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d is too long to be a row", row->path, row->line);
    if (columns.found < wanted) {
      consider_header(next, row, &columns);
      if (columns.found == wanted && columns.doubled)
        return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: two columns are called %s; remove one",
                        row->path, row->line, columns.doubled);
      continue;
    }
    cells line;
    split(next, columns.separator, &line);
    arx_status status = fill_row(&line, &columns, row, error);
    if (status == ARX_OK) status = visit(context, row, error);
    if (status != ARX_OK && status != ARX_AGAIN) return status;
  }
  return columns.found == wanted ? ARX_OK : explain_header(row, &columns, error);
}

arx_status arx_sheet_read(const char *path, const char *const *names, arx_sheet_visitor visit, void *context,
                          arx_error *error) {
  char *text = load(path, error);
  if (!text) return error->status;
  arx_sheet_row row = {.path = path, .names = names};
  arx_status status = read_lines(text, &row, visit, context, error);
  free(text);
  return status;
}

arx_status arx_sheet_reject(const arx_sheet_row *row, int column, const char *advice, arx_error *error) {
  return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: %s is \"%.60s\"; %s", row->path, row->line,
                  row->names[column], row->cells[column], advice);
}
