#include <stdio.h>
#include <string.h>

#include "cli/report/report.h"

enum { MAX_COLUMNS = 64 };

void arx_table_add_line(arx_text_table *table, arx_line cell) {
  ARX_CLEAN(cell.text);
  json_array_append_new(table->cells, arx_json_text(cell.text));
}

arx_text_table arx_table_begin(const char *headings) {
  arx_text_table table = {.cells = json_array()};
  do {
    if (*headings == '>') headings++, table.right_aligned |= UINT64_C(1) << table.columns;
    size_t length = strcspn(headings, "|");
    arx_table_cell(&table, "%.*s", (int)length, headings);
    headings += length;
  } while (++table.columns < MAX_COLUMNS && *headings++);
  return table;
}

void arx_table_fill(arx_text_table *table, const json_t *object, const char *patterns) {
  do {
    const int length = (int)strcspn(patterns, "|");
    arx_table_add_line(table, arx_fill(object, arx_format("%.*s", length, patterns).text));
    patterns += length;
  } while (*patterns++);
}

static const char *cell_at(const arx_text_table *table, size_t row, size_t column) {
  const char *text = json_string_value(json_array_get(table->cells, row * table->columns + column));
  return text ? text : "";
}

/* The width in characters: UTF-8's continuation bytes do not count. */
static int width_of(const char *text) {
  int characters = 0;
  for (; *text; text++) characters += (*text & 0xc0) != 0x80;
  return characters;
}

/* Padding is written only before a cell that has text, so that no line ends in spaces. */
static void write_aligned_row(const arx_text_table *table, size_t row, const int *widths, FILE *file) {
  int spaces = 0;
  for (size_t column = 0; column < table->columns; column++) {
    const char *text = cell_at(table, row, column);
    int padding = widths[column] - width_of(text), before = table->right_aligned >> column & 1 ? padding : 0;
    spaces += before;
    if (*text) fprintf(file, "%*s%s", spaces, "", text), spaces = 0;
    spaces += padding - before + 2;
  }
}

static void write_markdown_row(const arx_text_table *table, size_t row, FILE *file) {
  for (size_t column = 0; column < table->columns; column++) {
    fputs(column ? " | " : "| ", file);
    for (const char *at = cell_at(table, row, column); *at; at++)
      fprintf(file, "%s%c", *at == '|' ? "\\" : "", *at);
  }
  fputs(row ? " |" : " |\n|", file);
  for (size_t column = 0; !row && column < table->columns; column++) fputs("---|", file);
}

void arx_write_html(FILE *file, const char *text, size_t limit) {
  for (; limit-- && *text; text++) fprintf(file, strchr("<>&'\"", *text) ? "&#%d;" : "%c", *text);
}

static void write_html_row(const arx_text_table *table, size_t row, bool last, FILE *file) {
  fputs(row ? "<tr>" : "<table><tr>", file);
  for (size_t column = 0; column < table->columns; column++) {
    const char *tag = row ? "td" : "th";
    fprintf(file, "<%s style='text-align:%s'>", tag, table->right_aligned >> column & 1 ? "right" : "left");
    arx_write_html(file, cell_at(table, row, column), SIZE_MAX);
    fprintf(file, "</%s>", tag);
  }
  fputs(last ? "</tr></table>" : "</tr>", file);
}

void arx_table_end(arx_text_table *table, arx_table_style style, FILE *file) {
  const size_t rows = json_array_size(table->cells) / table->columns;
  int widths[MAX_COLUMNS] = {0};
  for (size_t row = 0; row < rows; row++)
    for (size_t column = 0; column < table->columns; column++) {
      int width = width_of(cell_at(table, row, column));
      if (width > widths[column]) widths[column] = width;
    }
  for (size_t row = 0; row < rows && rows > 1; row++) {
    if (style == ARX_TABLE_HTML) {
      write_html_row(table, row, row + 1 == rows, file);
    } else if (style == ARX_TABLE_MARKDOWN) {
      write_markdown_row(table, row, file);
    } else {
      fputs(style == ARX_TABLE_COMMENT ? "# " : "  ", file);
      write_aligned_row(table, row, widths, file);
    }
    fputc('\n', file);
  }
  json_decref(table->cells);
}
