#include "bench/fatal.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static void (*on_death)(const char *message);

void die_through(void (*handler)(const char *message)) { on_death = handler; }

void die(const char *format, ...) {
  char message[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (on_death) on_death(message);
  exit(arx_say(ARX_EXIT_FAILURE, "%s", message));
}

void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count ? count : 1, bytes);
  if (!memory) die("out of memory; free some, or allow more (ulimit -v)");
  return memory;
}

FILE *create_file(const char *path) {
  FILE *file = fopen(path, "we");
  if (!file) die("cannot write %s: %s", path, strerror(errno));
  return file;
}

void finish_file(FILE *file, const char *path) {
  int failed = ferror(file);
  if (fclose(file) || failed) die("cannot write %s: %s", path, strerror(errno));
}
