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

enum { LARGEST_FILE = 256 << 20, LONGEST_LINE = 3 * 4096 /* 4096 units of UTF-16 */, MOST_CELLS = 128 };

/* Splitting a line in every way is slow. It is done for this many lines at the top of a file, and further
 * down for as many that hold every word of the header. */
enum { CLOSE_LOOKS = 1000 };

enum { NAMES_OF_A_HEADER = 3 /* a line with as many is meant as one */ };

static arx_status out_of_memory(const char *path, arx_error *error) {
  return arx_fail(
      error, ARX_ERROR_SYSTEM,
      "out of memory while reading %s; check that it is the right file, or allow more (ulimit -v)", path);
}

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
    size_t swap = text[i] & 0x80 || text[i] == '\r' || text[i] == '\x1a' ? 0 : count;
    while (swap < count && (text[i] != swaps[swap].from[0] ||
                            strncmp(text + i, swaps[swap].from, strlen(swaps[swap].from)) != 0))
      swap++;
    if (swap == count) {
      text[kept++] = text[i++];
      continue;
    }
    i += strlen(swaps[swap].from);
    if (swaps[swap].to[0]) text[kept++] = swaps[swap].to[0];
  }
  return kept;
}

/* Names and numbers are ASCII, so only UTF-16 needs decoding. It starts with a mark, or with half of a
 * character zero. UCS-2 is UTF-16 but for rare characters, and is built into the C library, which would load
 * a module for UTF-16. */
static char *decode(const char *path, char *bytes, size_t length, arx_error *error) {
  const unsigned first = length < 2 ? 0 : (unsigned char)bytes[0] << 8 | (unsigned char)bytes[1];
  const bool big = first == 0xfeff || (first && !bytes[0]), little = first == 0xfffe || (first && !bytes[1]);
  char *text = big || little ? arx_to_utf8(big ? "UCS-2BE" : "UCS-2LE", 2, bytes, &length) : bytes;
  if (big || little) free(bytes);
  if (text && strlen(text) == length) {
    text[drop_invisible(text, length)] = '\0';
    return text;
  }
  if (text)
    arx_fail(error, ARX_ERROR_USAGE, "%s is neither UTF-8 nor UTF-16; save it as CSV in UTF-8", path);
  else
    out_of_memory(path, error);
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
  if (text)
    arx_fail(error, ARX_ERROR_USAGE, "cannot read %s to its end; is it still being written?", path);
  else if (fit)
    out_of_memory(path, error);
  else
    arx_fail(error, ARX_ERROR_USAGE, "cannot read %s; it must be a plain file of at most %d MiB", path,
             LARGEST_FILE >> 20);
  free(text);
  return NULL;
}

/* ---- From text to lines ---- */

typedef struct lines {
  const char *path, *rest;
  int number;
  size_t length;
  char text[LONGEST_LINE];
} lines;

/* The next that is neither empty nor a comment. ARX_AGAIN after the last. */
static arx_status next_line(lines *in, arx_error *error) {
  while (*in->rest) {
    const char *start = in->rest, *end = *start == '\n' ? start : strchrnul(start, '\n');
    in->rest = end + (*end != '\0');
    in->number++;
    in->length = (size_t)(end - start);
    if (in->length >= LONGEST_LINE)
      return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d is too long to be a row", in->path, in->number);
    if (!in->length || *start == '#') continue;
    *(char *)mempcpy(in->text, start, in->length) = '\0';
    return ARX_OK;
  }
  return ARX_AGAIN;
}

/* ---- From a line to cells ---- */

typedef struct cells {
  char text[LONGEST_LINE + MOST_CELLS], separator;
  size_t used;
  const char *at[MOST_CELLS];
  int count;
  bool ended; /* false inside a quote */
  bool out_of_memory;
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

/* Quotes that come in pairs may stand anywhere in a cell, as in: see "a, b". libcsv knows them only at its
 * ends. */
static const char *move_quotes(const char *line, char separator, char moved[3 * LONGEST_LINE]) {
  if (!strchr(line, '"')) return line;
  bool inside = false, in_cell = false;
  char *to = moved;
  for (const char *from = line; *from; from++) {
    const bool ends_cell = *from == separator && !inside;
    if (ends_cell == in_cell) *to++ = '"';
    in_cell = !ends_cell;
    if (*from == '"')
      inside = !inside;
    else
      *to++ = *from;
  }
  stpcpy(to, in_cell ? "\"" : "");
  return inside ? line : moved;
}

/* A line at a time, so that a quote in a title or a comment cannot swallow the rows after it. */
static void split(const char *line, char separator, cells *out) {
  struct csv_parser parser;
  char moved[3 * LONGEST_LINE];
  line = move_quotes(line, separator, moved);
  const size_t length = strlen(line);
  out->separator = separator, out->used = 0, out->count = 0, out->ended = false;
  csv_init(&parser, CSV_EMPTY_IS_NULL);
  csv_set_delim(&parser, (unsigned char)separator);
  if (csv_parse(&parser, line, length, take_cell, take_end, out) == length)
    csv_parse(&parser, "\n", 1, take_cell, take_end, out);
  out->out_of_memory = csv_error(&parser) == CSV_ENOMEM;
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

static int count_names(const arx_sheet_kind *kind) {
  int count = 0;
  while (kind->names[count]) count++;
  return count - kind->optional;
}

static header match_header(const cells *line, const arx_sheet_kind *kind) {
  const char *const *names = kind->names;
  const int needed = count_names(kind);
  header match = {.width = line->count};
  for (int i = 0; names[i]; i++) match.position[i] = -1;
  for (int cell = 0; cell < line->count; cell++) {
    int column = arx_find_name(names, line->at[cell]);
    if (column < 0) continue;
    if (match.position[column] >= 0)
      match.doubled = names[column];
    else
      match.found += column < needed;
    match.position[column] = cell;
  }
  return match;
}

/* Keeps what arx_same_name compares, without quotes. `to` may be as long as `from`. */
static char *squeeze(const char *from, char *to) {
  for (; *from; from++)
    if (*from != ' ' && *from != '-' && *from != '_' && *from != '"')
      *to++ = (char)tolower((unsigned char)*from);
  *to = '\0';
  return to;
}

/* `words` are squeezed names, one after the other, up to an empty one. */
static bool has_all(const char *text, const char *words) {
  char squeezed[LONGEST_LINE];
  squeeze(text, squeezed);
  while (*words && strstr(squeezed, words)) words += strlen(words) + 1;
  return !*words;
}

typedef struct search {
  const arx_sheet_kind *named, *bare;
  header best;                  /* of `named` */
  header bare_header, bare_row; /* the likeliest header of `bare`, and the line where it starts */
} search;

static arx_status look_closely(const lines *in, search *s, arx_error *error) {
  for (const char *separator = ",;\t| "; *separator; separator++) {
    cells line;
    split(in->text, *separator, &line);
    if (line.out_of_memory) return out_of_memory(in->path, error);
    if (line.count && line.at[0][0] == '#') break;
    header match = match_header(&line, s->named);
    match.separator = *separator;
    match.line = in->number;
    if (match.found > s->best.found) s->best = match;
    if (!s->bare) continue;
    header other = match_header(&line, s->bare);
    other.line = in->number;
    if (other.found > s->bare_header.found) s->bare_header = other;
    const bool heads = other.found >= NAMES_OF_A_HEADER && other.found > match.found;
    if (!s->bare_row.line && (heads || s->bare->is_row(line.at, line.count))) s->bare_row = match;
  }
  return ARX_OK;
}

/* Leaves `in` after the header. ARX_AGAIN: there is none. */
static arx_status find_header(lines *in, search *s, arx_error *error) {
  const int wanted = count_names(s->named);
  char words[LONGEST_LINE] = "", *end = words;
  for (int i = 0; i < wanted; i++) end = squeeze(s->named->names[i], end) + 1;
  const size_t shortest = (size_t)(end - words) - 1;
  for (int looks = 0; s->best.found < wanted;) {
    arx_status status = looks < 2 * CLOSE_LOOKS ? next_line(in, error) : ARX_AGAIN;
    if (status) return status;
    if (looks >= CLOSE_LOOKS && (in->length < shortest || !has_all(in->text, words))) continue;
    if (look_closely(in, s, error)) return error->status;
    looks++;
  }
  if (!s->best.doubled) return ARX_OK;
  return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: two columns are called %s; remove one", in->path,
                  in->number, s->best.doubled);
}

static arx_status explain_header(const char *path, const search *s, arx_error *error) {
  const header *best = &s->best;
  const bool none = best->found < 2;
  char missing[ARX_ERROR_BYTES] = "";
  for (int i = 0; i < count_names(s->named); i++)
    if (none || best->position[i] < 0)
      arx_append(missing, sizeof missing, "%s%s", missing[0] ? "," : "", s->named->names[i]);
  if (none)
    arx_fail(error, ARX_ERROR_USAGE, "%s has no header; its first line should be %s", path, missing);
  else
    arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: the header lacks %s", path, best->line, missing);
  for (int i = 0; s->bare && s->bare->names[i]; i++)
    arx_append(error->text, sizeof error->text, "%s%s", i ? "," : ". Nor has it rows of the form ",
               s->bare->names[i]);
  return error->status;
}

/* ARX_AGAIN for a line that holds no row. */
static arx_status fill_row(const cells *line, header *columns, const arx_sheet_kind *kind, arx_sheet_row *row,
                           arx_error *error) {
  if (line->out_of_memory) return out_of_memory(row->path, error);
  if (!line->count || line->at[0][0] == '#') return ARX_AGAIN;
  const header again = match_header(line, kind);
  if (again.found >= columns->found) {
    if (kind->is_row || again.doubled) return ARX_AGAIN;
    memcpy(columns->position, again.position, sizeof again.position); /* files have been joined */
    columns->width = again.width;
    return ARX_AGAIN;
  }
  if (!line->ended)
    return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: a quote is not closed; keep each row on one line",
                    row->path, row->line);
  if (line->count > columns->width && line->at[columns->width][0] != '#')
    return arx_fail(error, ARX_ERROR_USAGE,
                    "%s, line %d has %d cells, but the header has %d; is a separator inside a number?",
                    row->path, row->line, line->count, columns->width);
  for (int i = 0; row->names[i]; i++) {
    const int position = columns->position[i];
    row->cells[i] = position >= 0 && position < line->count ? line->at[position] : "";
  }
  return ARX_OK;
}

static arx_status read_rows(lines *in, header *columns, const arx_sheet_kind *kind, void *context,
                            arx_error *error) {
  arx_sheet_row row = {.path = in->path, .names = kind->names};
  arx_status status;
  while (!(status = next_line(in, error))) {
    if (in->number < columns->line) continue;
    char *remark = kind->is_row ? strchr(in->text, '#') : NULL;
    if (remark) *remark = '\0';
    cells line;
    split(in->text, columns->separator, &line);
    row.line = in->number;
    status = fill_row(&line, columns, kind, &row, error);
    if (status == ARX_OK) status = kind->visit(context, &row, error);
    if (status != ARX_OK && status != ARX_AGAIN) break;
  }
  return status == ARX_AGAIN ? ARX_OK : status;
}

static arx_status read_bare_rows(lines *in, const search *s, void *context, arx_error *error) {
  header columns = {s->bare_row.separator, NAMES_OF_A_HEADER, MOST_CELLS, s->bare_row.line};
  for (int i = 0; s->bare->names[i]; i++) {
    const int position = s->bare_header.position[i];
    if (s->bare_header.found >= NAMES_OF_A_HEADER && position >= 0 && position != i)
      return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: %s is column %d; move it to column %d", in->path,
                      s->bare_header.line, s->bare->names[i], position + 1, i + 1);
    columns.position[i] = i;
  }
  return read_rows(in, &columns, s->bare, context, error);
}

arx_status arx_sheet_read(const char *path, const arx_sheet_kind *named, const arx_sheet_kind *bare,
                          void *context, arx_error *error) {
  char *text = load(path, error);
  if (!text) return error->status;
  lines in = {path, text};
  search s = {named, bare};
  arx_status status = find_header(&in, &s, error);
  const bool meant_as_named = s.best.found >= NAMES_OF_A_HEADER && s.best.found > s.bare_header.found;
  if (status == ARX_OK)
    status = read_rows(&in, &s.best, named, context, error);
  else if (status == ARX_AGAIN && s.bare_row.line && !meant_as_named)
    status = read_bare_rows(&(lines){path, text}, &s, context, error);
  else if (status == ARX_AGAIN)
    status = explain_header(path, &s, error);
  free(text);
  return status;
}

arx_status arx_sheet_reject(const arx_sheet_row *row, int column, const char *advice, arx_error *error) {
  return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: %s is \"%.60s\"; %s", row->path, row->line,
                  row->names[column], row->cells[column], advice);
}
