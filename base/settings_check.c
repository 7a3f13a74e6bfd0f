/* Checks the environment for bad values, misspelt names, and NCCL settings that arx ignores. */
#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cores.h"
#include "base/events.def"
#include "base/settings.h"

enum { NAME_BYTES = 64, MAX_EDITS = 3 };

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
  size_t fewest = MAX_EDITS + 1;
  for (arx_setting id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe(id);
    if (!strcmp(name, row->name)) return;
    size_t edits = distance(name, row->name);
    if (edits < fewest) fewest = edits, nearest = row->name;
  }
  arx_emit(ARX_EVENT(UNKNOWN_SETTING, .name = name, .nearest = nearest));
}

arx_status arx_settings_check(arx_error *error) {
  static atomic_flag warned = ATOMIC_FLAG_INIT;
  bool first = !atomic_flag_test_and_set(&warned);
  if (first)
    for (char **entry = environ; entry && *entry; entry++)
      if (!strncasecmp(*entry, "ARX_", 4)) warn_if_unknown(*entry);
  for (arx_setting id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe(id);
    const char *raw = getenv(row->name);
    long value;
    bool too_long = raw && strlen(raw) >= ARX_SETTING_BYTES;
    if (too_long && !arx_setting_is_of_nccl(id))
      return arx_fail(error, ARX_ERROR_USAGE, "%s is too long; keep it under %d bytes", row->name,
                      ARX_SETTING_BYTES);
    if (too_long && first)
      arx_emit(ARX_EVENT(NCCL_VALUE_CUT, .name = row->name, .kept = ARX_SETTING_BYTES - 1, .units = "bytes"));
    if (row->kind == ARX_KIND_TEXT) continue;
    if (arx_setting_number(id, &value, error)) return error->status;
    if (first && !arx_setting_is_valid(id))
      arx_emit(ARX_EVENT(ODD_NCCL_VALUE, .name = row->name, .text = raw, .taken = value));
  }
  cpu_set_t cores;
  bool inherits;
  return arx_setting_cores(&cores, &inherits, error);
}

static void report_if_refused(const char *entry) {
  static const struct refusal {
    const char *name;
    long harmless;       /* the value that gets no notice */
    const char *instead; /* what arx does instead, for the notice */
  } refusals[] = {
#define HONOURED(name)
#define NEEDLESS(name)
#define REFUSED(name, harmless, instead) {name, harmless, instead},
#include "base/settings_nccl.def"
  };
  char name[2 * NAME_BYTES], text[ARX_SETTING_BYTES], *end;
  size_t length = strcspn(entry, "=");
  snprintf(name, sizeof name, "%.*s", (int)length, entry);
  arx_setting_trim(entry + length + (entry[length] == '='), text);
  long value = strtol(text, &end, 0);
  for (size_t i = 0; text[0] && i < sizeof refusals / sizeof *refusals; i++) {
    const struct refusal *row = &refusals[i];
    size_t known = strlen(row->name);
    bool is_prefix = row->name[known - 1] == '_';
    if (!strncmp(name, row->name, known + !is_prefix) && (end == text || value != row->harmless))
      arx_emit(ARX_EVENT(NCCL_SETTING_REFUSED, .name = name, .text = text, .instead = row->instead));
  }
}

void arx_report_nccl_settings(void) {
  for (char **entry = environ; entry && *entry; entry++) report_if_refused(*entry);
  long timeout_s;
  arx_error reported_by_check; /* ignored: arx_settings_check reports an invalid ARX_TIMEOUT_S */
  if (arx_setting_number(ARX_SET_TIMEOUT_S, &timeout_s, &reported_by_check)) return;
  for (arx_setting id = 0; id < ARX_SETTING_COUNT; id++) {
    long asked_s = arx_nccl_wait_s(id);
    if (asked_s >= 0)
      arx_emit(ARX_EVENT(NCCL_TIME_LIMIT, .name = arx_setting_describe(id)->name, .asked_s = asked_s,
                         .timeout_s = timeout_s));
  }
}
