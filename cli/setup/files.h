/* Whole files, replaced in one step. */
#ifndef ARX_CLI_SETUP_FILES_H
#define ARX_CLI_SETUP_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

typedef struct setup_path {
  char text[PATH_MAX];
} setup_path;

typedef struct setup_file {
  char *bytes; /* a string to free; NULL for a file that does not exist */
  size_t length;
  mode_t mode;
} setup_file;

setup_path setup_join(const char *folder, const char *name);

arx_status setup_load(const char *path, setup_file *file, arx_error *error);

/* Writes the file and the folders above it, or removes it if `bytes` is NULL. */
arx_status setup_store(const char *path, const setup_file *file, arx_error *error);

arx_status setup_copy(const char *from, const char *to, arx_error *error);

/* The highest number that names an entry of the folder, or 0. */
int setup_last_number(const char *folder);

/* With all that is in it. One that does not exist is no error. */
arx_status setup_remove_folder(const char *path, arx_error *error);

#endif
