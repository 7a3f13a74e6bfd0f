/* Reads a file of named columns, as a program wrote it or as a spreadsheet saved it again.
 *
 * It takes UTF-8 and UTF-16, any line ending, commas, semicolons, tabs, bars or spaces between cells,
 * quotes, columns in any order and extra ones. It skips what stands above the header, repeated headers,
 * empty rows and rows that start with #. */
#ifndef ARX_TUNER_PLUGIN_SHEET_H
#define ARX_TUNER_PLUGIN_SHEET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_SHEET_COLUMNS = 48, ARX_SIZE_BYTES = 32 };

typedef struct arx_sheet_row {
  const char *path;
  int line;
  const char *const *names;
  const char *cells[ARX_SHEET_COLUMNS]; /* in the order of `names` */
} arx_sheet_row;

typedef arx_status (*arx_sheet_visitor)(void *context, const arx_sheet_row *row, arx_error *error);

/* Calls `visit` for each row. `names` ends with NULL, and the file must have all of those columns. */
arx_status arx_sheet_read(const char *path, const char *const *names, arx_sheet_visitor visit, void *context,
                          arx_error *error);

/* Fails with the line, the column and its value, and then `advice`. */
arx_status arx_sheet_reject(const arx_sheet_row *row, int column, const char *advice, arx_error *error);

/* Such as 4096, 4096.0 or 1,048,576. It refuses 4.096, which could be meant two ways. */
bool arx_parse_whole(const char *text, uint64_t *value);

/* A whole number of bytes, or of K, M or G (also written KiB or KB), which are powers of 1024. */
bool arx_parse_size(const char *text, uint64_t *bytes);

/* In the largest unit that is exact, such as "64KiB". Returns `text`. */
const char *arx_size_text(uint64_t bytes, char text[ARX_SIZE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
