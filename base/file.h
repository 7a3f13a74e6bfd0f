/* Reads the one-line files of /proc and /sys. */
#ifndef ARX_BASE_FILE_H
#define ARX_BASE_FILE_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Reads the first line, without its newline. If that fails, leaves `line` empty and returns false. */
static inline bool arx_read_line(const char *path, char *line, int capacity) {
  FILE *file = fopen(path, "re");
  const bool ok = file && fgets(line, capacity, file);
  if (file) fclose(file);
  line[ok ? strcspn(line, "\n") : 0] = '\0';
  return ok;
}

#endif
