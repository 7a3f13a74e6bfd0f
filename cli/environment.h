/* The environment variables that make a program's NCCL use arx, as `arx run` sets them (docs/run.md). */
#ifndef ARX_CLI_ENVIRONMENT_H
#define ARX_CLI_ENVIRONMENT_H

#include <stdbool.h>

#include "base/settings.h"

typedef struct arx_launch_options {
  bool plugins_only, strict, deterministic, overlap;
  bool own_tuner;             /* the program has its own tuner: set no tuner and no channel limits */
  bool finds_boxes;           /* `arx run --boxes`: read all of arx's settings from nccl.conf too */
  const char *tuner_mode;     /* NULL leaves ARX_TUNER_MODE as it is */
  const char *library_folder; /* where arx's libraries are; NULL for those beside this program */
} arx_launch_options;

enum { ARX_MAX_VARIABLES = 32 };

/* The names of the variables that arx has set or unset. */
typedef struct arx_variables {
  const char *names[ARX_MAX_VARIABLES];
  int count;
} arx_variables;

/* Changes this process's environment, with a notice if it replaces a value that kept NCCL off arx. */
arx_status arx_set_environment(const arx_launch_options *options, arx_variables *variables, arx_error *error);

/* Adds another of arx's libraries to LD_PRELOAD. Call it after arx_set_environment. */
arx_status arx_preload(const char *file, arx_error *error);

/* Sets the variables of --deterministic and --overlap again, since a script may have replaced them. */
arx_status arx_restore_serving(arx_error *error);

/* Whether a flag such as ARX_STRICT is on. arx_set_environment reports an invalid value. */
bool arx_is_on(arx_setting flag);

/* Takes the interposer out of LD_PRELOAD. */
arx_status arx_stop_preloading(arx_error *error);

/* Reads a variable, with spaces and quotes dropped as for a setting. Returns whether it has a value. */
bool arx_variable(const char *name, char value[ARX_SETTING_BYTES]);

/* Whether NCCL_TUNER_PLUGIN names a tuner other than arx's; "none" names no tuner. If so, `name` gets the
 * variable's value, which arx does not replace. */
bool arx_names_other_tuner(char name[ARX_SETTING_BYTES]);

#endif
