/* Reads the settings that settings.def declares.
 *
 * Values are taken as people type them: spaces and quotes around one are dropped, letter case does not
 * matter in flags and choices, and an empty value is an unset one. Nothing is cached. */
#ifndef ARX_BASE_SETTINGS_H
#define ARX_BASE_SETTINGS_H

#include <stdbool.h>

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ARX_SETTING_BYTES = 1024 };

#define NUMBER(id, ...) ARX_SET_##id,
#define FLAG NUMBER
#define CHOICE NUMBER
#define TEXT NUMBER
typedef enum arx_setting {
#include "base/settings.def"
  ARX_SETTING_COUNT
} arx_setting;
#undef NUMBER
#undef FLAG
#undef CHOICE
#undef TEXT

typedef enum arx_setting_kind {
  ARX_KIND_NUMBER,
  ARX_KIND_FLAG,
  ARX_KIND_CHOICE,
  ARX_KIND_TEXT
} arx_setting_kind;

typedef struct arx_setting_row {
  const char *name, *default_value, *help;
  arx_setting_kind kind;
  long min, max;       /* the range of a number */
  const char *choices; /* "a|b|c" */
} arx_setting_row;

const arx_setting_row *arx_setting_describe(arx_setting id);
bool arx_setting_is_of_nccl(arx_setting id);
bool arx_setting_is_set(arx_setting id);

/* Copies the user's value, or else the default. Returns whether the user set a value. */
bool arx_setting_text(arx_setting id, char value[ARX_SETTING_BYTES]);

/* Whether a number, flag or choice has a value that its row allows. */
bool arx_setting_is_valid(arx_setting id);

/* Reads a number, a flag (0 or 1) or a choice (its index in `choices`). Never fails for an NCCL_ name. */
arx_status arx_setting_number(arx_setting id, long *value, arx_error *error);

/* Checks all settings, and fails on the first invalid ARX_ value. Once in a process, it also warns of each
 * ARX_ name that is not a setting, and logs each invalid value of an NCCL setting. */
arx_status arx_settings_check(arx_error *error);

/* If `id` is one of NCCL's time limits and the user has set it, returns the seconds that NCCL would wait,
 * capped at the maximum of ARX_TIMEOUT_S. Otherwise returns -1. */
long arx_nccl_wait_s(arx_setting id);

/* Logs each of NCCL's network settings that is set and that arx does not follow exactly. */
void arx_report_nccl_settings(void);

/* Copies `raw` without the spaces and quotes around it. */
void arx_setting_trim(const char *raw, char value[ARX_SETTING_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
