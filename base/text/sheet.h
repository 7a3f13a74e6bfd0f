/* Reads a file of named columns, as a program wrote it or as a spreadsheet saved it again.
 *
 * It takes UTF-8 or UTF-16; any line ending; commas, semicolons, tabs, bars or
 * spaces between cells; quotes; columns in any order and extra ones. It skips what stands above the header,
 * empty rows and rows that start with #. A further header holds for the rows below it. */
#ifndef ARX_BASE_TEXT_SHEET_H
#define ARX_BASE_TEXT_SHEET_H

#include "base/error.h"
#include "base/text/words.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_SHEET_COLUMNS = 48 };

typedef struct arx_sheet_row {
  const char *path;
  int line;
  const char *const *names;
  const char *cells[ARX_SHEET_COLUMNS]; /* in the order of `names` */
} arx_sheet_row;

typedef arx_status (*arx_sheet_visitor)(void *context, const arx_sheet_row *row, arx_error *error);

typedef struct arx_sheet_kind {
  const char *const *names; /* up to a NULL */
  arx_sheet_visitor visit;
  bool (*is_row)(const char *const *cells, int count); /* only for a kind that needs no header */
  int optional; /* the last so many columns may be missing, and their cells are then empty */
} arx_sheet_kind;

/* Visits each row of a file with the header of `named`. Any other is read as `bare`, if that is not NULL,
 * whose columns stand in the order of their names: from its own header or the first line that is_row takes,
 * with a # anywhere starting a comment. */
arx_status arx_sheet_read(const char *path, const arx_sheet_kind *named, const arx_sheet_kind *bare,
                          void *context, arx_error *error);

/* Fails with the line, the column and its value, and then `advice`. */
arx_status arx_sheet_reject(const arx_sheet_row *row, int column, const char *advice, arx_error *error);

#ifdef __cplusplus
}
#endif
#endif
