#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

arx_status arx_fail(arx_error *error, arx_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->text, sizeof error->text, format, arguments);
  va_end(arguments);
  error->status = status;
  return status;
}

void arx_append(char *text, size_t capacity, const char *format, ...) {
  size_t used = strnlen(text, capacity);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + used, capacity - used, format, arguments);
  va_end(arguments);
}

void arx_shorten(char *copy, size_t capacity, const char *name) {
  size_t length = strlen(name), head = capacity / 3, tail = capacity - head - sizeof "...";
  if (length < capacity)
    memcpy(copy, name, length + 1);
  else
    snprintf(copy, capacity, "%.*s...%s", (int)head, name, name + length - tail);
}
