#include "cli/doctor/origins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nccl/conf.h"

static const doctor_setting *find(const doctor_settings *settings, const char *name) {
  for (size_t i = 0; i < settings->count; i++)
    if (!strcmp(settings->all[i].name, name)) return &settings->all[i];
  return NULL;
}

static void add(doctor_settings *settings, const char *name, const char *value, doctor_origin origin,
                const char *file) {
  bool matters = !strncmp(name, "ARX_", 4) || !strncmp(name, "NCCL_", 5) || !strcmp(name, "LD_PRELOAD") ||
                 !strcmp(name, "LD_LIBRARY_PATH");
  if (!matters || settings->count == DOCTOR_MAX_SETTINGS || find(settings, name)) return;
  doctor_setting *setting = &settings->all[settings->count++];
  *setting = (doctor_setting){.origin = origin, .file = file};
  arx_append(setting->name, sizeof setting->name, "%s", name);
  arx_append(setting->value, sizeof setting->value, "%s", value);
}

static void load(void *settings, const char *name, const char *value, const char *path) {
  if (!getenv(name) && !setenv(name, value, 0)) add(settings, name, value, DOCTOR_FILE, path);
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const doctor_setting *)a)->name, ((const doctor_setting *)b)->name);
}

void doctor_settings_load(doctor_settings *settings) {
  for (char **entry = environ; *entry; entry++) {
    char name[sizeof settings->all->name];
    const char *equals = strchr(*entry, '=');
    if (!equals) continue;
    snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
    add(settings, name, equals + 1, DOCTOR_ENVIRONMENT, NULL);
  }
  arx_read_nccl_conf(settings->user_file, load, settings);
  for (int id = 0; id < ARX_SETTING_COUNT; id++) {
    const arx_setting_row *row = arx_setting_describe((arx_setting)id);
    add(settings, row->name, row->fallback, DOCTOR_DEFAULT, NULL);
  }
  qsort(settings->all, settings->count, sizeof *settings->all, by_name);
}

const char *doctor_origin_of(const doctor_settings *settings, const char *name) {
  const doctor_setting *setting = find(settings, name);
  if (!setting || setting->origin == DOCTOR_DEFAULT) return "default";
  return setting->file ? setting->file : "environment";
}
