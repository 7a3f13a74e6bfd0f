#include "cli/json.h"

#include <stdbool.h>
#include <string.h>

#include "base/text/utf8.h"

json_t *arx_json_text_within(const char *text, size_t capacity) {
  size_t length = strnlen(text, capacity);
  char *valid = arx_to_utf8("UTF-8", 1, text, &length);
  json_t *value = json_string(valid);
  free(valid);
  return value ? value : json_string("\xef\xbf\xbd"); /* iconv passes numbers above Unicode's last */
}

json_t *arx_json_text(const char *text) {
  return text ? arx_json_text_within(text, strlen(text)) : json_null();
}

json_t *arx_json_number(double value) {
  const bool is_whole = value > -1e15 && value < 1e15 && value == (double)(json_int_t)value;
  return is_whole ? json_integer((json_int_t)value) : json_real(value);
}

void arx_json_set(json_t *object, const char *name, json_t *value) {
  json_t *key = arx_json_text(name);
  json_object_set_new(object, json_string_value(key), value);
  json_decref(key);
}

int arx_json_write(json_t *value, int digits, FILE *file) {
  const int failed =
      json_dumpf(value, file, JSON_INDENT(2) | JSON_REAL_PRECISION(digits)) || fputc('\n', file) < 0;
  json_decref(value);
  return failed;
}
