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

void arx_clean_name(char *name, size_t capacity) {
  name[capacity - 1] = '\0';
  for (unsigned char *at = (unsigned char *)name; *at; at++) {
    if (*at < ' ' || *at == 0x7f) *at = '?';
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?'; /* UTF-8's C1 controls */
  }
}
