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
  const char *const *names;           /* the columns' names, as in arx_csv_kind */
  const char *cells[ARX_CSV_COLUMNS]; /* in the order of `names` */
} arx_csv_row;

/* A kind of file: its columns, and what to do with each row. */
typedef struct arx_csv_kind {
  const char *const *names; /* the columns' names, ending with NULL */
  arx_status (*visit)(void *context, const arx_csv_row *row, arx_error *error);
  bool (*is_row)(const char *const *cells, int count); /* recognizes data; NULL if a header is required */
  int optional; /* this many columns at the end may be missing; their cells are then empty */
} arx_csv_kind;

/* Calls `visit` for each row of a file. A file with the header of `named` is read as that kind. Any other
 * file is read as `headerless`, or refused if that is NULL. In a headerless file, the columns are in the
 * order of the kind's names, the rows begin after an optional header or at the first line that is_row
 * accepts, and a # anywhere starts a comment. */
arx_status arx_csv_read(const char *path, const arx_csv_kind *named, const arx_csv_kind *headerless,
                        void *context, arx_error *error);

/* Fills `error` with a bad cell's file, line, column and value, followed by `advice`. */
arx_status arx_csv_reject(const arx_csv_row *row, int column, const char *advice, arx_error *error);

/* ---- cell.c: numbers as spreadsheets save them. Options and settings use words.h instead. ---- */

/* Both read forms such as 4096, 4096.0, 1,048,576 and 6.5536E+04. Both refuse 4.096, which is ambiguous. */
bool arx_cell_whole(const char *cell, uint64_t *value);
bool arx_cell_size(const char *cell, uint64_t *bytes); /* also accepts a unit, as in 64KiB */

/* The commas seen in a file so far. `ambiguous`: a cell like "1,234", whose comma could mark thousands.
 * `decimal`: a cell like "1,5", which shows that the file's commas are decimal. */
typedef struct arx_commas {
  bool ambiguous, decimal;
} arx_commas;

/* Reads a number that is not negative, with a decimal point or a decimal comma. An empty cell is 0. */
bool arx_cell_decimal(const char *cell, double *value, arx_commas *seen);

#endif
