#include "cli/doctor/origins.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* NCCL takes NAME=VALUE to the letter, with any name, and the first value wins. */
static void load_file(doctor_settings *settings, const char *path) {
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    line[strcspn(line, "\n")] = '\0';
    char *value = strchr(line, '=');
    if (line[0] == '#' || !value) continue;
    *value++ = '\0';
    if (strlen(value) >= ARX_SETTING_BYTES) value[ARX_SETTING_BYTES - 1] = '\0';
    if (!getenv(line) && !setenv(line, value, 0)) add(settings, line, value, DOCTOR_FILE, path);
  }
  free(line);
  fclose(file);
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
  const char *named = getenv("NCCL_CONF_FILE");
  const struct passwd *user = getpwuid(getuid()); /* NCCL does not look at HOME */
  if (named && named[0])
    arx_append(settings->user_file, sizeof settings->user_file, "%s", named);
  else if (user)
    arx_append(settings->user_file, sizeof settings->user_file, "%s/.nccl.conf", user->pw_dir);
  load_file(settings, settings->user_file);
  load_file(settings, "/etc/nccl.conf");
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
