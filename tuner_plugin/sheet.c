#include "tuner_plugin/sheet.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tuner_plugin/choice.h"

enum { LARGEST_FILE = 256 << 20, LONGEST_LINE = 4096, MOST_CELLS = 128, MOST_DIGITS = 18 };

/* ---- From bytes to text ---- */

/* Names and numbers are ASCII, so any other character may become a question mark. */
static size_t narrow_utf16(unsigned char *bytes, size_t length, bool big_endian) {
  size_t kept = 0;
  for (size_t i = 0; i + 1 < length; i += 2) {
    unsigned unit = (unsigned)bytes[i + !big_endian] << 8 | bytes[i + big_endian];
    if (unit == 0xfeff) continue;
    bytes[kept++] = unit < 0x80 ? (unsigned char)unit : unit == 0xa0 || unit == 0x202f ? ' ' : '?';
  }
  return kept;
}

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

static char *decode(const char *path, char *text, size_t length, arx_error *error) {
  unsigned char *bytes = (unsigned char *)text;
  if (length >= 2 && (!bytes[0] || !bytes[1] || (bytes[0] >= 0xfe && bytes[1] >= 0xfe)))
    length = narrow_utf16(bytes, length, !bytes[0] || bytes[0] == 0xfe);
  text[length] = '\0';
  if (strlen(text) == length) {
    text[drop_invisible(text, length)] = '\0';
    return text;
  }
  free(text);
  arx_fail(error, ARX_ERROR_USAGE, "%s is not text; save it as CSV", path);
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
  char text[LONGEST_LINE];
  const char *at[MOST_CELLS];
  int count;
  bool open_quote;
} cells;

static const char *trim(char *start, char *end) {
  while (end > start && (isspace((unsigned char)end[-1]) || end[-1] == '\'')) end--;
  *end = '\0';
  return start + strspn(start, " \t'");
}

static void split(const char *line, char separator, cells *out) {
  snprintf(out->text, sizeof out->text, "%s", line);
  out->count = 0;
  out->open_quote = false;
  char *from = out->text;
  for (bool more = true; more && out->count < MOST_CELLS; from++) {
    if (separator == ' ') from += strspn(from, " ");
    char *start = from, *to = from;
    for (; *from && (out->open_quote || *from != separator); from++) {
      if (*from == '"')
        out->open_quote = !out->open_quote;
      else
        *to++ = *from;
    }
    more = *from != '\0';
    out->at[out->count++] = trim(start, to);
  }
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
  if (line->open_quote)
    return arx_fail(error, ARX_ERROR_USAGE, "%s, line %d: a quote is not closed", row->path, row->line);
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

/* ---- Numbers ---- */

static size_t digits_at(const char *text) { return strspn(text, "0123456789"); }

/* 6.5536E+04 has all its digits. 1.07E+09 has lost some, and is refused. */
static const char *scan_scientific(const char *text, const char *mark, uint64_t *value) {
  const size_t decimals = (size_t)(mark - text) > 2 ? (size_t)(mark - text) - 2 : 0;
  char *end;
  const unsigned long power = strtoul(mark + 1, &end, 10);
  if (digits_at(text) != 1 || end == mark + 1 || power > decimals || power >= MOST_DIGITS) return NULL;
  if (decimals && (!strchr(".,", text[1]) || strspn(text + 2 + power, "0") != decimals - power ||
                   digits_at(text + 2) != decimals))
    return NULL;
  *value = (uint64_t)(text[0] - '0');
  for (size_t i = 0; i < power; i++) *value = *value * 10 + (uint64_t)(text[2 + i] - '0');
  return end;
}

/* Returns what follows the number, or NULL. */
static const char *scan_whole(const char *text, uint64_t *value) {
  const char *after_mantissa = text + strspn(text, "0123456789.,");
  if (*after_mantissa == 'E' || *after_mantissa == 'e') return scan_scientific(text, after_mantissa, value);
  size_t digits = 0, groups = 0;
  char mark = '\0';
  *value = 0;
  for (;; text++, groups++) {
    for (; isdigit((unsigned char)*text); text++, digits++) *value = *value * 10 + (uint64_t)(*text - '0');
    if (!*text || !strchr(",. '_", *text) || digits_at(text + 1) != 3 || (mark && mark != *text)) break;
    mark = *text;
  }
  bool has_fraction = (*text == '.' || *text == ',') && *text != mark;
  if (has_fraction) text += 1 + strspn(text + 1, "0");
  bool ambiguous = groups == 1 && (mark == '.' || mark == ',') && !has_fraction;
  return digits && digits <= MOST_DIGITS && !ambiguous ? text : NULL;
}

bool arx_parse_whole(const char *text, uint64_t *value) {
  const char *rest = scan_whole(text, value);
  return rest && !*rest;
}

bool arx_parse_size(const char *text, uint64_t *bytes) {
  static const char *const units[] = {"",   "B",   "bytes", "K",  "KB",  "KiB", "M",
                                      "MB", "MiB", "G",     "GB", "GiB", NULL};
  const char *rest = scan_whole(text, bytes);
  int unit = rest ? arx_find_name(units, rest) : -1;
  if (unit < 0) return false;
  int shift = 10 * (unit / 3);
  if (*bytes > (uint64_t)INT64_MAX >> shift) return false;
  *bytes <<= shift;
  return true;
}

const char *arx_size_text(uint64_t bytes, char text[ARX_SIZE_BYTES]) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit < 3 && bytes && bytes % 1024 == 0; unit++) bytes /= 1024;
  snprintf(text, ARX_SIZE_BYTES, "%" PRIu64 "%s", bytes, units[unit]);
  return text;
}
