/* How the commands report. A command builds one JSON object, the report. With --json it prints the report
 * itself. Otherwise it makes its text and tables from the report, so the two forms cannot disagree. */
#ifndef ARX_CLI_REPORT_REPORT_H
#define ARX_CLI_REPORT_REPORT_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- json.c: Jansson, with text that need not be UTF-8 ---- */

/* Make a JSON string, with U+FFFD for each byte that is not valid UTF-8. arx_json_text gives null for NULL,
 * and arx_json_text_or_null gives null for "". */
json_t *arx_json_text(const char *text);
static inline json_t *arx_json_text_or_null(const char *text) { return arx_json_text(*text ? text : NULL); }

/* Like arx_json_text, for a character array that a peer filled, which may lack its terminator. */
json_t *arx_json_text_within(const char *text, size_t capacity);
#define ARX_JSON_CHARS(array) arx_json_text_within(array, sizeof(array))

/* Sets a field of `object`, and takes ownership of `value`. */
void arx_json_set(json_t *object, const char *name, json_t *value);

/* Appends `text` to an array, unless it is there already. */
void arx_json_add_once(json_t *array, const char *text);

/* Writes and frees `value`, rounding real numbers to `digits` digits. Returns 0 on success. */
int arx_json_write(json_t *value, int digits, FILE *file);

/* The field at a path such as "ends.0.box". NULL if it is missing or null. */
json_t *arx_field(const json_t *object, const char *path);

/* The value of the field at `path`, or "" or 0 if it is missing or null. True counts as 1. */
const char *arx_field_text(const json_t *object, const char *path);
double arx_field_number(const json_t *object, const char *path);

/* Loops over the array at `path`, where "" is `object` itself. Declares `item` and `item_index`. `break` does
 * not end the loop. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that it declares */
#define ARX_EACH(item, object, path)                                                                     \
  for (size_t item##_index = 0; item##_index < json_array_size(arx_field(object, path)); item##_index++) \
    for (json_t *item = json_array_get(arx_field(object, path), item##_index); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- text.c: text for people. Control characters in values are shown as question marks. ---- */

typedef struct arx_line {
  char text[2 * PATH_MAX];
} arx_line;

/* sprintf, cut short where the line ends. */
arx_line arx_format(const char *format, ...) ARX_PRINTF(1);

/* arx_append and arx_clean_name, for a character array. */
#define ARX_APPEND(array, ...) arx_append(array, sizeof(array), __VA_ARGS__)
#define ARX_CLEAN(array) arx_clean_name(array, sizeof(array))

/* Replaces each {PATH} in `pattern` by that field of `object`, or by "-" if it is missing. {PATH:2} gives a
 * number two decimals, {PATH:size} shows bytes as in "1.5 MiB", and {PATH:quoted} puts the value in double
 * quotes, with backslash escapes. An array becomes a list with commas. {} is `object` itself. */
arx_line arx_fill(const json_t *object, const char *pattern);

/* Prints the result of arx_fill on standard output. */
void arx_print(const json_t *object, const char *pattern);

/* Prints `lead`, padded to `indent` columns, and then `text`, wrapped with that indent. */
void arx_print_paragraph(int indent, const char *lead, const char *text);

/* Appends part of the box's id to a name that several boxes have, as in "spark#3f2a". */
void arx_add_box_id(char *name, size_t capacity, uint64_t box);

/* What a report may show of an environment variable: its value if that cannot be a secret, and otherwise
 * ARX_NOT_SHOWN. People attach reports to public issues. */
#define ARX_NOT_SHOWN "(not shown)"
const char *arx_shown_value(const char *name, const char *value);

/* ---- table.c: tables. Each style escapes what a cell holds. ---- */

typedef struct arx_text_table {
  size_t columns;
  uint64_t right_aligned; /* a bit for each column */
  json_t *cells;          /* row by row, the headings first */
} arx_text_table;

typedef enum arx_table_style {
  ARX_TABLE_TEXT,    /* aligned, and indented by two spaces */
  ARX_TABLE_COMMENT, /* the same, with "# " in place of the indent */
  ARX_TABLE_MARKDOWN,
  ARX_TABLE_HTML
} arx_table_style;

/* `headings` is as in "box|>pid|state", where ">" aligns a column to the right. At most 64 columns. */
arx_text_table arx_table_begin(const char *headings);

/* Cells are added row by row. arx_table_add_line and arx_table_cell add one cell. arx_table_fill adds a cell
 * for each arx_fill pattern in a list such as "{box}|{pid}". */
void arx_table_add_line(arx_text_table *table, arx_line cell);
#define arx_table_cell(table, ...) arx_table_add_line(table, arx_format(__VA_ARGS__))
void arx_table_fill(arx_text_table *table, const json_t *object, const char *patterns);

/* Adds a cell from a character array that a peer filled, which may lack its terminator. */
#define ARX_TABLE_CHARS(table, array) arx_table_cell(table, "%.*s", (int)sizeof(array), array)

static inline bool arx_table_has_rows(const arx_text_table *table) {
  return json_array_size(table->cells) > table->columns;
}

/* Writes the table, unless it has no rows, and frees it. */
void arx_table_end(arx_text_table *table, arx_table_style style, FILE *file);

/* Writes at most `limit` bytes of `text`, with HTML's special characters escaped. */
void arx_write_html(FILE *file, const char *text, size_t limit);

/* ---- findings.c: what is wrong, and how to fix it ---- */

/* The verdict is the worst severity among the findings. With only notes, or no findings, it is "healthy". */
typedef enum arx_severity { ARX_NOTE, ARX_DEGRADED, ARX_UNUSABLE } arx_severity;
extern const char *const arx_verdict_names[ARX_UNUSABLE + 1];

/* The findings so far; starts zeroed. A finding is an object with `severity`, `code`, `problem` and `fix`. */
typedef struct arx_findings {
  json_t *by_severity[ARX_UNUSABLE + 1];
  json_t *latest; /* the finding added last; a command may add fields of its own to it */
} arx_findings;

/* Adds a finding. Scripts rely on `code`. A printf format and its arguments follow, and state the problem. */
#define arx_find(findings, severity, code, ...) \
  (arx_add_finding(findings, severity, code), arx_explain(findings, __VA_ARGS__))
void arx_add_finding(arx_findings *findings, arx_severity severity, const char *code);

/* These append printf-style text to the latest finding's `problem`, and to its `fix`. */
#define arx_explain(findings, ...) arx_append_to_finding(findings, "problem", arx_format(__VA_ARGS__).text)
#define arx_fix(findings, ...) arx_append_to_finding(findings, "fix", arx_format(__VA_ARGS__).text)
void arx_append_to_finding(arx_findings *findings, const char *field, const char *text);

/* Makes a report: the versions, the verdict, the findings (worst first), and then the fields of `body`. Takes
 * ownership of `findings` and `body`. NULL if memory has run out. Within a format version, fields may be
 * added, but none is removed or changes meaning. */
json_t *arx_report_new(int format_version, arx_findings *findings, json_t *body);

/* Prints the report's findings and its verdict. */
void arx_print_findings(const json_t *report);

/* The exit status for the report's verdict, and the line of --help that lists the statuses. */
int arx_report_status(const json_t *report);
#define ARX_REPORT_STATUS_HELP \
  "Exit status: 0 healthy, 3 degraded, 4 unusable; 2 for bad usage, and 1 if there is no report.\n\n"

#ifdef __cplusplus
}
#endif
#endif
