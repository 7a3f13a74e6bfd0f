/* The settings that a job would see, and where each comes from. */
#ifndef ARX_CLI_DOCTOR_ORIGINS_H
#define ARX_CLI_DOCTOR_ORIGINS_H

#include <limits.h>

#include "base/settings.h"

enum { DOCTOR_MAX_SETTINGS = 256 };

typedef enum doctor_origin { DOCTOR_DEFAULT, DOCTOR_ENVIRONMENT, DOCTOR_FILE } doctor_origin;

typedef struct doctor_setting {
  char name[64], value[ARX_SETTING_BYTES];
  doctor_origin origin;
  const char *file;
} doctor_setting;

typedef struct doctor_settings {
  char user_file[PATH_MAX];
  size_t count;
  doctor_setting all[DOCTOR_MAX_SETTINGS]; /* by name */
} doctor_settings;

/* Adds NCCL's configuration files to the environment, as NCCL does before it loads a plugin. */
void doctor_settings_load(doctor_settings *settings);

/* A file's path, "environment" or "default". */
const char *doctor_origin_of(const doctor_settings *settings, const char *name);

#endif
