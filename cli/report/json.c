#include <ctype.h>
#include <string.h>

#include "base/text/utf8.h"
#include "cli/report/report.h"

json_t *arx_json_text_within(const char *text, size_t capacity) {
  size_t length = strnlen(text, capacity);
  char *valid = arx_to_utf8("UTF-8", 1, text, &length);
  json_t *value = json_string(valid);
  free(valid);
  /* Iconv lets code points over U+10FFFF through, and Jansson refuses them. The whole text is then U+FFFD. */
  return value ? value : json_string("\xef\xbf\xbd");
}

json_t *arx_json_text(const char *text) {
  return text ? arx_json_text_within(text, strlen(text)) : json_null();
}

void arx_json_set(json_t *object, const char *name, json_t *value) {
  json_t *key = arx_json_text(name);
  json_object_set_new(object, json_string_value(key), value);
  json_decref(key);
}

void arx_json_add_once(json_t *array, const char *text) {
  json_t *value = arx_json_text(text);
  bool listed = false;
  ARX_EACH(other, array, "") listed |= json_equal(other, value);
  if (!listed) json_array_append(array, value);
  json_decref(value);
}

int arx_json_write(json_t *value, int digits, FILE *file) {
  const int failed =
      json_dumpf(value, file, JSON_INDENT(2) | JSON_REAL_PRECISION(digits)) || fputc('\n', file) < 0;
  json_decref(value);
  return failed;
}

json_t *arx_field(const json_t *object, const char *path) {
  while (*path) {
    size_t length = strcspn(path, ".");
    object = isdigit((unsigned char)*path) ? json_array_get(object, strtoul(path, NULL, 10))
                                           : json_object_getn(object, path, length);
    path += length + (path[length] == '.');
  }
  return json_is_null(object) ? NULL : (json_t *)object;
}

const char *arx_field_text(const json_t *object, const char *path) {
  const char *text = json_string_value(arx_field(object, path));
  return text ? text : "";
}

double arx_field_number(const json_t *object, const char *path) {
  const json_t *value = arx_field(object, path);
  return json_is_true(value) ? 1 : json_number_value(value);
}
