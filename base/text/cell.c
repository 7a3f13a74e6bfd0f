/* Numbers as spreadsheets save them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text/csv.h"

enum { MAX_NUMBER_BYTES = 64 };

/* Writes a number such as 6.5536E+04 in plain digits. Refuses 1.07E+09, which has lost digits, and any number
 * that is not whole. `exponent` points at the E in `cell`. */
static bool expand_exponent(const char *cell, const char *exponent, char plain[MAX_NUMBER_BYTES]) {
  char *end;
  const size_t decimals = exponent - cell > 2 ? (size_t)(exponent - cell) - 2 : 0;
  const size_t power = strtoul(exponent + 1, &end, 10);
  if (*end || end == exponent + 1 || power > decimals || isdigit((unsigned char)cell[1])) return false;
  plain[0] = cell[0];
  *(char *)mempcpy(plain + 1, cell + 2, power) = '\0';
  return strspn(cell + 2 + power, "0") >= decimals - power;
}

/* Copies a number without its thousands separators, its fraction of zeros, or its exponent. False if the
 * fraction is not zero, or if a lone `.` or `,` could mark either thousands or decimals. */
static bool make_plain(const char *cell, char plain[MAX_NUMBER_BYTES]) {
  if (strlen(cell) >= MAX_NUMBER_BYTES) return false;
  const char *exponent = cell + strspn(cell, "0123456789.,");
  if (*exponent == 'E' || *exponent == 'e') return expand_exponent(cell, exponent, plain);
  int groups = 0;
  char separator = '\0';
  for (;; groups++) {
    while (isdigit((unsigned char)*cell)) *plain++ = *cell++;
    if (!*cell || !strchr(",. '_", *cell) || strspn(cell + 1, "0123456789") != 3) break;
    if (groups && separator != *cell) break;
    separator = *cell++;
  }
  const bool has_fraction = (*cell == '.' || *cell == ',') && *cell != separator;
  const bool is_ambiguous = groups == 1 && strchr(".,", separator) && !has_fraction;
  if (has_fraction) cell += 1 + strspn(cell + 1, "0");
  stpcpy(plain, cell);
  return !is_ambiguous && !isdigit((unsigned char)*cell);
}

bool arx_cell_whole(const char *cell, uint64_t *value) {
  char plain[MAX_NUMBER_BYTES];
  return make_plain(cell, plain) && arx_parse_whole(plain, value);
}

bool arx_cell_size(const char *cell, uint64_t *bytes) {
  char plain[MAX_NUMBER_BYTES];
  return make_plain(cell, plain) && arx_parse_size(plain, bytes);
}

bool arx_cell_decimal(const char *cell, double *value, arx_commas *seen) {
  char copy[MAX_NUMBER_BYTES], *end;
  if (strlen(cell) >= sizeof copy) return false;
  stpcpy(copy, cell);
  char *comma = strchr(copy, ',');
  if (comma) {
    const bool could_be_thousands = strlen(comma + 1) == 3 && comma - copy <= 3 && copy[0] != '0';
    seen->ambiguous |= could_be_thousands;
    seen->decimal |= !could_be_thousands;
    *comma = '.';
  }
  *value = strtod(copy, &end);
  return !*end && *value >= 0 && *value < 1e15;
}
