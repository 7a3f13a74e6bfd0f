#include "bench/fatal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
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
  fprintf(stderr, "arx bench: %s\n", message);
  exit(EXIT_FAILURE);
}

void die_of_usage(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("arx bench: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_USAGE);
}

void *allocate(size_t count, size_t bytes) {
  void *memory = calloc(count ? count : 1, bytes);
  if (!memory) die("out of memory");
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
