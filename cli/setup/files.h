/* Small files, read whole and replaced in one step, and the programs that `arx setup` runs. */
#ifndef ARX_CLI_SETUP_FILES_H
#define ARX_CLI_SETUP_FILES_H

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

/* A path, or another short text. */
typedef struct setup_path {
  char text[PATH_MAX];
} setup_path;

typedef struct setup_file {
  mode_t mode;        /* 0 for a file that does not exist */
  size_t length;      /* set by setup_load, since a file may hold NUL bytes; 0 means use strlen */
  char text[1 << 18]; /* over four times the largest plan */
} setup_file;

setup_path setup_format(const char *format, ...) ARX_PRINTF(1);
#define SETUP_APPEND(to, ...) arx_append((to)->text, sizeof((to)->text), __VA_ARGS__)

/* Reads a whole file. A missing file is not an error, and gives mode 0. On an error the text is empty. */
arx_status setup_load(const char *path, setup_file *file, arx_error *error);

/* Replaces the file atomically, creating the folders above it. A `file` with mode 0 removes it instead. */
arx_status setup_store(const char *path, const setup_file *file, arx_error *error);

/* Runs the NULL-terminated `command`. `output`, unless NULL, gets its standard output. A failed command's
 * standard error is printed. Pass a NULL `error` to fail silently. */
arx_status setup_run(const char *const *command, setup_file *output, arx_error *error);
#define SETUP_RUN(error, ...) setup_run((const char *[]){__VA_ARGS__, NULL}, NULL, error)

#endif
