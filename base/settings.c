#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

#define NUMBER(id, name, fallback, least, most, help) \
  {name, fallback, help, ARX_KIND_NUMBER, least, most, NULL},
#define FLAG(id, name, help) {name, "0", help, ARX_KIND_FLAG, 0, 1, "0|1|false|true|no|yes|off|on"},
#define CHOICE(id, name, fallback, choices, help) {name, fallback, help, ARX_KIND_CHOICE, 0, 0, choices},
#define TEXT(id, name, help) {name, "", help, ARX_KIND_TEXT, 0, 0, NULL},
static const arx_setting_row table[ARX_SETTING_COUNT] = {
#include "base/settings.def"
};

enum { NAME_BYTES = 64, NEAR_ENOUGH = 3 };

const arx_setting_row *arx_setting_describe(arx_setting id) { return &table[id]; }

void arx_setting_tidy(const char *raw, char value[ARX_SETTING_BYTES]) {
  size_t length = strlen(raw);
  for (;;) {
    while (length && isspace((unsigned char)raw[0])) raw++, length--;
    while (length && isspace((unsigned char)raw[length - 1])) length--;
    if (length < 2 || (raw[0] != '"' && raw[0] != '\'') || raw[length - 1] != raw[0]) break;
    raw++, length -= 2;
  }
  snprintf(value, ARX_SETTING_BYTES, "%.*s", (int)length, raw);
}

bool arx_setting_text(arx_setting id, char value[ARX_SETTING_BYTES]) {
  const char *raw = getenv(table[id].name);
  arx_setting_tidy(raw ? raw : "", value);
  if (value[0]) return true;
  arx_setting_tidy(table[id].fallback, value);
  return false;
}

bool arx_setting_is_set(arx_setting id) {
  char value[ARX_SETTING_BYTES];
  return arx_setting_text(id, value);
}

static long position_of(const char *word, const char *choices) {
  for (long position = 0; *choices; position++) {
    size_t length = strcspn(choices, "|");
    if (length == strlen(word) && !strncasecmp(word, choices, length)) return position;
    choices += length + (choices[length] == '|');
  }
  return -1;
}

arx_status arx_setting_number(arx_setting id, long *value, arx_error *error) {
  const arx_setting_row *row = &table[id];
  char text[ARX_SETTING_BYTES];
  arx_setting_text(id, text);
  if (row->choices) {
    long position = position_of(text, row->choices);
    if (position < 0)
      return arx_fail(error, ARX_ERROR_USAGE, "%s is \"%s\"; set it to one of %s", row->name, text,
                      row->choices);
    *value = row->kind == ARX_KIND_FLAG ? position % 2 : position;
    return ARX_OK;
  }
  char *end;
  errno = 0;
  long number = strtol(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
  if (errno || end == text || *end || number < row->least || number > row->most)
    return arx_fail(error, ARX_ERROR_USAGE, "%s is \"%s\"; set it to a whole number from %ld to %ld",
                    row->name, text, row->least, row->most);
  *value = number;
  return ARX_OK;
}

/* Edit distance, ignoring letter case. Both names are shorter than NAME_BYTES. */
static size_t distance(const char *a, const char *b) {
  size_t row[NAME_BYTES], length = strlen(b);
  for (size_t j = 0; j <= length; j++) row[j] = j;
  for (; *a; a++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      size_t best = diagonal + (toupper((unsigned char)*a) != b[j - 1]);
      diagonal = row[j];
      if (row[j] + 1 < best) best = row[j] + 1;
      if (row[j - 1] + 1 < best) best = row[j - 1] + 1;
      row[j] = best;
    }
  }
  return row[length];
}

static void warn_if_unknown(const char *entry) {
  char name[NAME_BYTES];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
  const char *nearest = NULL;
  size_t least = NEAR_ENOUGH + 1;
  for (int i = 0; i < ARX_SETTING_COUNT; i++) {
    if (!strcmp(name, table[i].name)) return;
    size_t edits = distance(name, table[i].name);
    if (edits < least) least = edits, nearest = table[i].name;
  }
  if (nearest)
    arx_log(ARX_LOG_WARN, "%s is not a setting and is ignored; did you mean %s?", name, nearest);
  else
    arx_log(ARX_LOG_WARN, "%s is not a setting and is ignored; `arx settings` lists them", name);
}

arx_status arx_settings_check(arx_error *error) {
  static atomic_flag warned = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&warned))
    for (char **entry = environ; entry && *entry; entry++)
      if (!strncasecmp(*entry, "ARX_", 4)) warn_if_unknown(*entry);
  for (int i = 0; i < ARX_SETTING_COUNT; i++) {
    const char *raw = getenv(table[i].name);
    long value;
    if (raw && strlen(raw) >= ARX_SETTING_BYTES)
      return arx_fail(error, ARX_ERROR_USAGE, "%s is too long; keep it under %d bytes", table[i].name,
                      ARX_SETTING_BYTES);
    if (table[i].kind != ARX_KIND_TEXT && arx_setting_number((arx_setting)i, &value, error))
      return error->status;
  }
  return ARX_OK;
}
