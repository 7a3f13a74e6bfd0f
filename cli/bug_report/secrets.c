/* Keeps secrets out of the file. Only the doctor's report, the benchmark's results and arx's own last message
 * go into it. Those hide doubtful values in their lists of settings already. But the lists also have
 * variables that are neither arx's nor NCCL's, and a message may quote a value. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "cli/bug_report/bug_report.h"
#include "nccl/conf.h"

/* A hidden value of fewer than DISTINCT_BYTES is replaced only after its variable's name, since it could be
 * part of any word. arx's messages quote at most QUOTED_BYTES of a value. */
enum { DISTINCT_BYTES = 8, QUOTED_BYTES = 100 };

static bool is_setting(const char *name) { return !fnmatch("@(ARX|NCCL)_*", name, FNM_EXTMATCH); }

/* ARX_JOB and NCCL_SOCKET_MAGIC decide who may connect to a job. */
static bool is_hidden(const char *name, const char *value) {
  return !strcmp(name, "ARX_JOB") || !strcmp(name, "NCCL_SOCKET_MAGIC") ||
         !strcmp(arx_shown_value(name, value), ARX_NOT_SHOWN);
}

/* Adds pairs of a text to look for and its replacement. */
static void add_replacements(void *list, const char *name, const char *value, const char *path) {
  char text[ARX_SETTING_BYTES];
  (void)path;
  arx_setting_trim(value, text);
  if (!is_setting(name) || !text[0] || !is_hidden(name, value)) return;
  const arx_line lead = strlen(text) < DISTINCT_BYTES ? arx_format("%s=", name) : (arx_line){""};
  const int lengths[] = {sizeof text, QUOTED_BYTES};
  for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
    json_array_append_new(
        list, json_pack("[oo]", arx_json_text(arx_format("%s%.*s", lead.text, lengths[i], text).text),
                        arx_json_text(arx_format("%s" ARX_NOT_SHOWN, lead.text).text)));
}

static void replace(json_t *string, const char *old, const char *new) {
  const char *rest = json_string_value(string);
  arx_line line = {""};
  if (!*old || !strstr(rest, old)) return;
  for (const char *found; (found = strstr(rest, old)); rest = found + strlen(old))
    ARX_APPEND(line.text, "%.*s%s", (int)(found - rest), rest, new);
  ARX_APPEND(line.text, "%s", rest);
  if (json_string_set(string, line.text)) json_string_set(string, ARX_NOT_SHOWN);
}

/* A setting is its value in the benchmark's list, and an object with a `value` in the doctor's. */
static void filter_settings(json_t *settings) {
  const char *name;
  json_t *setting;
  void *next;
  json_object_foreach_safe(settings, next, name, setting) {
    json_t *value = json_is_object(setting) ? arx_field(setting, "value") : setting;
    const char *text = arx_field_text(value, "");
    if (!is_setting(name))
      json_object_del(settings, name);
    else if (*text && is_hidden(name, text))
      json_string_set(value, ARX_NOT_SHOWN);
  }
}

static void hide(json_t *value, const json_t *replacements) {
  const char *name;
  json_t *field;
  filter_settings(json_object_get(value, "settings"));
  json_object_foreach(value, name, field) hide(field, replacements);
  ARX_EACH(element, value, "") hide(element, replacements);
  if (!json_is_string(value)) return;
  ARX_EACH(pair, replacements, "") replace(value, arx_field_text(pair, "0"), arx_field_text(pair, "1"));
}

void bug_report_hide_secrets(json_t *value) {
  json_t *replacements = json_array();
  char name[128], user_file[PATH_MAX];
  for (char **entry = environ; *entry; entry++)
    if (strchr(*entry, '=') && sscanf(*entry, "%127[^=]", name) == 1)
      add_replacements(replacements, name, strchr(*entry, '=') + 1, NULL);
  arx_read_nccl_conf(user_file, add_replacements, replacements);
  hide(value, replacements);
  json_decref(replacements);
}
