/* Numbers as spreadsheets save them. Options and variables take the plain forms of words.h instead. */
#ifndef ARX_BASE_TEXT_CELL_H
#define ARX_BASE_TEXT_CELL_H

#include "base/text/words.h"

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
