/* The environment that puts a program's NCCL on arx. */
#ifndef ARX_CLI_ENVIRONMENT_H
#define ARX_CLI_ENVIRONMENT_H

#include <stdbool.h>

#include "base/settings.h"

typedef struct arx_launch_options {
  bool plugins_only, strict;
  bool own_tuner;             /* the program has a tuner built in, so NCCL keeps its own number of channels */
  bool finds_boxes;           /* the program goes on to use the fabric, and to pick an interface */
  const char *tuner_mode;     /* NULL leaves ARX_TUNER_MODE as it is */
  const char *library_folder; /* NULL for this program's own */
} arx_launch_options;

enum { ARX_MAX_VARIABLES = 24 };

/* The names of the variables that arx has set or unset. */
typedef struct arx_variables {
  const char *names[ARX_MAX_VARIABLES];
  int count;
} arx_variables;

/* Changes this process's environment, and logs each value of the user's that it overrides. */
arx_status arx_set_environment(const arx_launch_options *options, arx_variables *variables, arx_error *error);

/* Takes the interposer out of LD_PRELOAD. */
arx_status arx_stop_preloading(arx_error *error);

/* Reads a variable, with spaces and quotes dropped as for a setting. Returns whether it has a value. */
bool arx_variable(const char *name, char value[ARX_SETTING_BYTES]);

/* Whether NCCL_TUNER_PLUGIN names another tuner, which arx then leaves in place. */
bool arx_names_other_tuner(char name[ARX_SETTING_BYTES]);

#endif
