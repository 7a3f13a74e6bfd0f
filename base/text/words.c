#include "base/text/words.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 18 };

bool arx_same_name(const char *a, const char *b) {
  for (;; a++, b++) {
    a += strspn(a, " -_");
    b += strspn(b, " -_");
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
    if (!*a) return true;
  }
}

int arx_find_name(const char *const *names, const char *name) {
  for (int i = 0; names[i]; i++)
    if (arx_same_name(names[i], name)) return i;
  return -1;
}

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

bool arx_parse_decimal(const char *text, double *value, arx_commas *seen) {
  char copy[64], *end;
  snprintf(copy, sizeof copy, "%s", text);
  char *comma = strchr(copy, ',');
  if (comma) {
    *comma = '.';
    *(strlen(comma + 1) == 3 && comma - copy <= 3 && copy[0] != '0' ? &seen->ambiguous : &seen->decimal) =
        true;
  }
  *value = strtod(copy, &end);
  return !*end && *value >= 0 && *value < 1e15;
}

const char *arx_size_text(uint64_t bytes, char text[ARX_SIZE_BYTES]) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  int unit = 0;
  for (; unit < 3 && bytes && bytes % 1024 == 0; unit++) bytes /= 1024;
  snprintf(text, ARX_SIZE_BYTES, "%" PRIu64 "%s", bytes, units[unit]);
  return text;
}
