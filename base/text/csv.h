/* Reads a CSV file, as a program wrote it or as a spreadsheet saved it again.
 *
 * It takes UTF-8, or UTF-16 with a byte-order mark; any line ending; commas, semicolons, tabs, bars or spaces
 * between cells; quotes; and columns in any order, extra ones too. It skips what stands above the header,
 * empty rows, and rows that start with #. A second header applies to the rows below it. */
#ifndef ARX_BASE_TEXT_CSV_H
#define ARX_BASE_TEXT_CSV_H

#include "base/error.h"
#include "base/text/words.h"

enum { ARX_CSV_COLUMNS = 48 };

typedef struct arx_csv_row {
  const char *path;
  int line;
  const char *const *names;
  const char *cells[ARX_CSV_COLUMNS]; /* in the order of `names` */
} arx_csv_row;

typedef struct arx_csv_kind {
  const char *const *names; /* up to a NULL */
  arx_status (*visit)(void *context, const arx_csv_row *row, arx_error *error);
  bool (*is_row)(const char *const *cells, int count); /* only for a kind that needs no header */
  int optional; /* the last so many columns may be missing, and their cells are then empty */
} arx_csv_kind;

/* Visits each row of a file that has the header of `named`. Any other file is read as `headerless`, unless
 * that is NULL: its columns are in the order of its names, its rows begin at its own header or at the first
 * line that is_row accepts, and a # anywhere starts a comment. */
arx_status arx_csv_read(const char *path, const arx_csv_kind *named, const arx_csv_kind *headerless,
                        void *context, arx_error *error);

/* Fails with the line, the column and its value, and then `advice`. */
arx_status arx_csv_reject(const arx_csv_row *row, int column, const char *advice, arx_error *error);

/* ---- cell.c: numbers as spreadsheets save them. Options and variables take the forms of words.h. ---- */

/* Such as 4096, 4096.0, 1,048,576 or 6.5536E+04. They refuse 4.096, which could be meant two ways. */
bool arx_cell_whole(const char *cell, uint64_t *value);
bool arx_cell_size(const char *cell, uint64_t *bytes); /* which may also have a unit */

/* The kinds of comma in a file so far. "1,234" is ambiguous, unless the file also has one like "1,5". */
typedef struct arx_commas {
  bool ambiguous, decimal;
} arx_commas;

/* A number from 0 up, with a decimal point or a decimal comma. An empty cell is 0. */
bool arx_cell_decimal(const char *cell, double *value, arx_commas *seen);

#endif
