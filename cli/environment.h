/* The environment that puts a program's NCCL on arx. */
#ifndef ARX_CLI_ENVIRONMENT_H
#define ARX_CLI_ENVIRONMENT_H

#include <stdbool.h>

#include "base/settings.h"

typedef struct arx_launch_options {
  bool plugins_only, strict;
  bool own_tuner;             /* the program has one built in, which gets NCCL's own number of channels */
  bool finds_boxes;           /* the program goes on to use the fabric, and to pick an interface */
  const char *tuner_mode;     /* NULL leaves ARX_TUNER_MODE as it is */
  const char *library_folder; /* NULL for this program's own */
} arx_launch_options;

enum { ARX_MOST_VARIABLES = 24 };

/* The variables that make up the set-up. One that is no longer in the environment was taken out. */
typedef struct arx_variables {
  const char *names[ARX_MOST_VARIABLES];
  int count;
} arx_variables;

/* Changes this process's environment, and says which of the user's values it overrode. */
arx_status arx_set_environment(const arx_launch_options *options, arx_variables *variables, arx_error *error);

/* Takes the interposer out of LD_PRELOAD. */
arx_status arx_stop_preloading(arx_error *error);

/* Whether a variable has a value, which is tidied as a setting's is. */
bool arx_variable(const char *name, char value[ARX_SETTING_BYTES]);

/* Whether NCCL_TUNER_PLUGIN names a tuner that stays in the place of arx's. */
bool arx_names_other_tuner(char name[ARX_SETTING_BYTES]);

#endif
