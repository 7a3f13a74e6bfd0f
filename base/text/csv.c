#include "base/text/csv.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text/utf8.h"

enum { MAX_FILE_BYTES = 256 << 20, MAX_LINE_BYTES = 3 * 4096, MAX_CELLS = 128 };
enum { MIN_HEADER_NAMES = 3 }; /* a line with this many column names is meant as a header */

#define REFUSE(...) arx_fail(error, ARX_ERROR_USAGE, __VA_ARGS__)

/* ---- From a file to text ---- */

/* Drops byte-order marks, zero-width spaces and Ctrl-Z, and makes no-break spaces plain ones. */
static void drop_invisible(char *to) {
  static const char *const swaps[][2] = {
      {"\xef\xbb\xbf", ""}, {"\xe2\x80\x8b", ""}, {"\x1a", ""}, {"\xe2\x80\xaf", " "}, {"\xc2\xa0", " "}};
  const size_t count = sizeof swaps / sizeof *swaps;
  for (const char *from = to; (*to = *from);) {
    size_t i = *from & 0x80 || *from == '\x1a' ? 0 : count;
    while (i < count && strncmp(from, swaps[i][0], strlen(swaps[i][0])) != 0) i++;
    from += i < count ? strlen(swaps[i][0]) : 1;
    if (i == count || (*to = swaps[i][1][0])) to++;
  }
}

/* UTF-16 is decoded as UCS-2, for which iconv needs no module. UCS-2 is enough for names and numbers. */
static char *decode(const char *bytes, size_t *length) {
  const bool little = !memcmp(bytes, "\xff\xfe", 2), big = !memcmp(bytes, "\xfe\xff", 2);
  return arx_to_utf8(little ? "UCS-2LE" : big ? "UCS-2BE" : "UTF-8", little || big ? 2 : 1, bytes, length);
}

/* Reads a file as UTF-8 into `text`, which the caller must free even after a failure. */
static arx_status load(const char *path, char **text, arx_error *error) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block the caller */
  if (file < 0)
    return REFUSE("cannot open %s (%s); correct the path, or copy the file there", path, strerror(errno));
  struct stat about;
  const bool fits = !fstat(file, &about) && S_ISREG(about.st_mode) && about.st_size <= MAX_FILE_BYTES;
  size_t length = fits ? (size_t)about.st_size : 0;
  char *bytes = calloc(length + 2, 1);
  const bool cut_short = bytes && read(file, bytes, length) != (ssize_t)length;
  *text = bytes ? decode(bytes, &length) : NULL;
  free(bytes);
  close(file);
  if (!fits)
    return REFUSE("cannot read %s; it must be a plain file of at most %d MiB", path, MAX_FILE_BYTES >> 20);
  if (cut_short) return REFUSE("cannot read %s to its end; is it still being written?", path);
  if (!*text)
    return arx_fail(
        error, ARX_ERROR_SYSTEM,
        "out of memory while reading %s; check that it is the right file, or allow more (ulimit -v)", path);
  if (strlen(*text) != length)
    return REFUSE("%s is neither UTF-8, nor UTF-16 with a byte-order mark; save it as CSV in UTF-8", path);
  drop_invisible(*text);
  return ARX_OK;
}

/* ---- From text to cells ---- */

typedef struct cursor {
  const char *path, *rest;
  int line;       /* the number of the last line read */
  char separator; /* 0: use the most frequent separator of each line */
} cursor;

typedef struct cells {
  char text[MAX_LINE_BYTES], separator;
  const char *at[MAX_CELLS];
  int count;
  bool open_quote;
} cells;

static char most_frequent_separator(const char *line) {
  static const char separators[] = " ,;\t|"; /* a space counts only if none of the others occurs */
  int counts[sizeof separators] = {0}, best = 0;
  for (; (line = strpbrk(line, separators + 1)); line++) counts[strchr(separators, *line) - separators]++;
  for (int i = 1; separators[i]; i++)
    if (counts[i] > counts[best]) best = i;
  return separators[best];
}

/* Splits `row->text` in place. A pair of quotes protects separators, anywhere in a cell. Spaces around a cell
 * are dropped, and so is the apostrophe with which a spreadsheet marks text. */
static void split(cells *row) {
  const char *from = row->text;
  row->count = 0, row->open_quote = false;
  for (bool more = true; more && row->count < MAX_CELLS;) {
    from += strspn(from, row->separator == '\t' ? " '" : " \t'");
    char *const cell = row->text + (from - row->text), *to = cell;
    for (bool quoted = false; *from && (quoted || *from != row->separator); from++) {
      const bool is_quote = *from == '"' && (quoted || from == cell || strchr(from + 1, '"'));
      row->open_quote = quoted ^= is_quote;
      if (!is_quote) *to++ = *from;
    }
    more = *from++;
    while (to > cell && strchr(" \t\v\f'", to[-1])) to--;
    *to = '\0';
    row->at[row->count++] = cell + strspn(cell, " \t'");
  }
  while (row->count && !row->at[row->count - 1][0]) row->count--;
}

/* Reads the next line that is neither empty nor a comment. Returns ARX_AGAIN after the last. A row never
 * spans lines, so a stray quote in a title cannot swallow the rows below it. */
static arx_status next_row(cursor *in, bool cut_at_hash, cells *row, arx_error *error) {
  while (*in->rest) {
    const char *start = in->rest, *end = start + strcspn(start, "\r\n");
    in->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    in->line++;
    if (end - start >= MAX_LINE_BYTES)
      return REFUSE("%s, line %d is too long to be a row", in->path, in->line);
    if (end == start || *start == '#') continue;
    *(char *)mempcpy(row->text, start, (size_t)(end - start)) = '\0';
    if (cut_at_hash) *strchrnul(row->text, '#') = '\0';
    row->separator = in->separator ? in->separator : most_frequent_separator(row->text);
    split(row);
    if (row->count && row->at[0][0] != '#') return ARX_OK;
  }
  return ARX_AGAIN;
}

/* ---- From cells to rows ---- */

typedef struct header {
  int found, required;           /* how many of the required names the line has, and how many there are */
  int width, line;               /* how many cells the line has, and its number in the file */
  int position[ARX_CSV_COLUMNS]; /* the cell that holds each name, or -1 */
  const char *repeated;          /* a name that the line has twice, or NULL */
} header;

static header match_header(const cells *row, int line, const arx_csv_kind *kind) {
  header match = {.required = -kind->optional, .width = row->count, .line = line};
  for (int i = 0; kind->names[i]; i++) match.position[i] = -1, match.required++;
  for (int cell = 0; cell < row->count; cell++) {
    const int column =
        isdigit((unsigned char)row->at[cell][0]) ? -1 : arx_find_name(kind->names, row->at[cell]);
    if (column < 0) continue;
    if (match.position[column] >= 0) match.repeated = kind->names[column];
    match.found += match.position[column] < 0 && column < match.required;
    match.position[column] = cell;
  }
  return match;
}

static arx_status read_rows(cursor in, header columns, const arx_csv_kind *kind, void *context,
                            arx_error *error) {
  cells row = {.count = 0};
  arx_status status;
  while (!(status = next_row(&in, kind->is_row, &row, error))) {
    const header again = match_header(&row, in.line, kind);
    if (again.found >= columns.found) { /* another header: files have been joined */
      if (!kind->is_row && !again.repeated) columns = again;
      continue;
    }
    if (row.open_quote)
      return REFUSE("%s, line %d: a quote is not closed; keep each row on one line", in.path, in.line);
    if (row.count > columns.width && row.at[columns.width][0] != '#')
      return REFUSE("%s, line %d has %d cells, but the header has %d; is a separator inside a number?",
                    in.path, in.line, row.count, columns.width);
    arx_csv_row named = {in.path, in.line, kind->names};
    for (int i = 0; kind->names[i]; i++)
      named.cells[i] =
          columns.position[i] >= 0 && columns.position[i] < row.count ? row.at[columns.position[i]] : "";
    if (kind->visit(context, &named, error)) return error->status;
  }
  return status == ARX_AGAIN ? ARX_OK : status;
}

/* Reads rows whose columns are in the order of `kind->names`. `seen` is the line that looks most like a
 * header. If that line lists the columns in another order, the file is refused. */
static arx_status read_headerless(cursor in, const header *seen, const arx_csv_kind *kind, void *context,
                                  arx_error *error) {
  header columns = {.found = MIN_HEADER_NAMES, .width = MAX_CELLS};
  for (int i = 0; kind->names[i]; i++) {
    if (seen->found >= MIN_HEADER_NAMES && seen->position[i] >= 0 && seen->position[i] != i)
      return REFUSE("%s, line %d: %s is column %d; move it to column %d", in.path, seen->line, kind->names[i],
                    seen->position[i] + 1, i + 1);
    columns.position[i] = i;
  }
  return read_rows(in, columns, kind, context, error);
}

static arx_status refuse_header(const char *path, const header *best, const arx_csv_kind *named,
                                const arx_csv_kind *headerless, arx_error *error) {
  const bool none = best->found < 2;
  if (none) REFUSE("%s has no header; its first line should be", path);
  if (!none) REFUSE("%s, line %d: the header lacks", path, best->line);
  for (int i = 0, listed = 0; i < best->required; i++)
    if (none || best->position[i] < 0)
      arx_append(error->text, sizeof error->text, "%s%s", listed++ ? "," : " ", named->names[i]);
  for (int i = 0; headerless && headerless->names[i]; i++)
    arx_append(error->text, sizeof error->text, "%s%s", i ? "," : ". The file also has no rows of the form ",
               headerless->names[i]);
  return error->status;
}

/* Looks for the header of `named`, or else for the first row of `headerless`, and reads the rows from
 * there. */
static arx_status read_text(cursor in, const arx_csv_kind *named, const arx_csv_kind *headerless,
                            void *context, arx_error *error) {
  cells row = {.count = 0};
  header best = match_header(&row, 0, named), best_other = {0}; /* nearest to each kind's header */
  cursor first_row = {NULL};                                    /* where the rows of `headerless` begin */
  arx_status status;
  for (cursor before = in; !(status = next_row(&in, false, &row, error)); before = in) {
    const header match = match_header(&row, in.line, named);
    if (match.found == match.required && match.repeated)
      return REFUSE("%s, line %d: two columns are called %s; remove one", in.path, in.line, match.repeated);
    if (match.found == match.required)
      return read_rows((cursor){in.path, in.rest, in.line, row.separator}, match, named, context, error);
    if (match.found > best.found) best = match;
    if (!headerless) continue;
    const header other = match_header(&row, in.line, headerless);
    if (other.found > best_other.found) best_other = other;
    const bool is_its_header = other.found >= MIN_HEADER_NAMES && other.found > match.found;
    if (!first_row.rest && (is_its_header || headerless->is_row(row.at, row.count)))
      first_row = (cursor){in.path, before.rest, before.line, row.separator};
  }
  if (status != ARX_AGAIN) return status;
  if (!first_row.rest || (best.found >= MIN_HEADER_NAMES && best.found > best_other.found))
    return refuse_header(in.path, &best, named, headerless, error);
  return read_headerless(first_row, &best_other, headerless, context, error);
}

arx_status arx_csv_read(const char *path, const arx_csv_kind *named, const arx_csv_kind *headerless,
                        void *context, arx_error *error) {
  char *text = NULL;
  arx_status status = load(path, &text, error);
  if (text && !status) status = read_text((cursor){path, text}, named, headerless, context, error);
  free(text);
  return status;
}

arx_status arx_csv_reject(const arx_csv_row *row, int column, const char *advice, arx_error *error) {
  REFUSE("%s, line %d: %s is \"%.60s\"; %s", row->path, row->line, row->names[column], row->cells[column],
         advice);
  arx_clean_name(error->text, sizeof error->text);
  return error->status;
}
