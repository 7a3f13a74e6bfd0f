#include "base/text/words.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool arx_same_name(const char *a, const char *b) {
  for (;; a++, b++) {
    while (*a == ' ' || *a == '-' || *a == '_') a++;
    while (*b == ' ' || *b == '-' || *b == '_') b++;
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
    if (!*a) return true;
  }
}

int arx_find_name(const char *const *names, const char *name) {
  for (int i = 0; names[i]; i++)
    if (arx_same_name(names[i], name)) return i;
  return -1;
}

bool arx_parse_whole(const char *text, uint64_t *value) {
  return !text[strspn(text, "0123456789")] && arx_parse_size(text, value);
}

bool arx_parse_size(const char *text, uint64_t *bytes) {
  static const char *const units[] = {"",   "B",   "bytes", "K",  "KB",  "KiB", "M",
                                      "MB", "MiB", "G",     "GB", "GiB", NULL};
  char *rest;
  /* strtoull accepts a sign, and gives UINT64_MAX on overflow: both are refused below. */
  *bytes = strtoull(text, &rest, 10);
  const int unit = arx_find_name(units, rest), shift = 10 * (unit / 3); /* a unit has three spellings */
  if (!isdigit((unsigned char)*text) || unit < 0 || *bytes > (uint64_t)INT64_MAX >> shift) return false;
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
