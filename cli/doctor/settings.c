/* The settings that a job would see, and where each comes from. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "nccl/conf.h"

/* Records a setting, if it concerns arx or NCCL. The first value given for a name wins. */
static void add(json_t *settings, const char *name, const char *value, const char *origin, const char *file) {
  bool matters = !strncmp(name, "ARX_", 4) || !strncmp(name, "NCCL_", 5) || !strcmp(name, "LD_PRELOAD") ||
                 !strcmp(name, "LD_LIBRARY_PATH");
  if (!matters || json_object_get(settings, name)) return;
  arx_json_set(settings, name,
               json_pack("{so ss so}", "value", arx_json_text(arx_shown_value(name, value)), "origin", origin,
                         "file", arx_json_text(file)));
}

static void add_from_file(void *settings, const char *name, const char *value, const char *path) {
  if (!getenv(name) && !setenv(name, value, 0)) add(settings, name, value, "file", path);
}

json_t *doctor_load_settings(void) {
  json_t *settings = json_object();
  char name[128], user_file[PATH_MAX];
  for (char **entry = environ; *entry; entry++)
    if (strchr(*entry, '=') && sscanf(*entry, "%127[^=]", name) == 1)
      add(settings, name, strchr(*entry, '=') + 1, "environment", NULL);
  arx_read_nccl_conf(user_file, add_from_file, settings);
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    add(settings, row->name, row->default_value, "default", NULL);
  }
  char *sorted = json_dumps(settings, JSON_SORT_KEYS); /* Jansson sorts only as it writes */
  json_decref(settings);
  settings = json_loads(sorted, 0, NULL);
  free(sorted);
  return settings;
}

const char *doctor_source_of(const doctor_facts *facts, const char *name) {
  const json_t *setting = json_object_get(facts->settings, name);
  return setting ? arx_field_text(setting, arx_field(setting, "file") ? "file" : "origin") : "default";
}
