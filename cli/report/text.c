#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/settings.h"
#include "cli/report/report.h"

enum { COLUMNS = 100, MAX_DIGITS = 10 };

arx_line arx_format(const char *format, ...) {
  arx_line line;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line.text, sizeof line.text, format, arguments);
  va_end(arguments);
  return line;
}

static void add_size(arx_line *line, double amount) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  while (amount >= 1024) amount /= 1024, unit++;
  ARX_APPEND(line->text, "%.*f %s", amount != (int)amount, amount, units[unit]);
}

static void add_value(arx_line *line, const json_t *value, const char *form) {
  const bool quoted = !strcmp(form, "quoted");
  const size_t start = strlen(line->text);
  if (quoted) ARX_APPEND(line->text, "\"");
  if (json_is_string(value)) {
    for (const char *at = json_string_value(value); *at; at++)
      ARX_APPEND(line->text, "%s%c", quoted && strchr("\"\\", *at) ? "\\" : "", *at);
  } else if (!json_is_number(value)) {
    if (!quoted) ARX_APPEND(line->text, "-");
  } else if (!strcmp(form, "size")) {
    add_size(line, json_number_value(value));
  } else if (json_is_integer(value)) {
    ARX_APPEND(line->text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
  } else if (*form) {
    ARX_APPEND(line->text, "%.*f", *form - '0', json_real_value(value));
  } else {
    ARX_APPEND(line->text, "%g", json_real_value(value));
  }
  if (quoted) ARX_APPEND(line->text, "\"");
  arx_clean_name(line->text + start, sizeof line->text - start);
}

arx_line arx_fill(const json_t *object, const char *pattern) {
  arx_line line = {""};
  for (const char *brace; (brace = strchr(pattern, '{')); pattern = strchr(brace, '}') + 1) {
    char path[64] = "", form[8] = "";
    sscanf(brace, "{%63[^:}]:%7[^}]", path, form);
    ARX_APPEND(line.text, "%.*s", (int)(brace - pattern), pattern);
    const json_t *value = arx_field(object, path);
    if (!json_is_array(value)) add_value(&line, value, form);
    ARX_EACH(element, value, "") {
      if (element_index) ARX_APPEND(line.text, ", ");
      add_value(&line, element, form);
    }
  }
  ARX_APPEND(line.text, "%s", pattern);
  return line;
}

void arx_print(const json_t *object, const char *pattern) { fputs(arx_fill(object, pattern).text, stdout); }

void arx_print_paragraph(int indent, const char *lead, const char *text) {
  int column = printf("%-*s", indent, lead);
  for (bool first = true; *(text += strspn(text, " ")); first = false) {
    int length = (int)strcspn(text, " ");
    if (!first) column = column + length < COLUMNS ? column + printf(" ") : printf("\n%*s", indent, "") - 1;
    column += printf("%.*s", length, text);
    text += length;
  }
  putchar('\n');
}

void arx_add_box_id(char *name, size_t capacity, uint64_t box) {
  name[strnlen(name, capacity - sizeof "#3f2a")] = '\0';
  arx_append(name, capacity, "#%04x", (unsigned)(box >> 48));
}

static bool matches(const char *text, const char *pattern) { return !fnmatch(pattern, text, FNM_EXTMATCH); }

/* Uses an allowlist, since no list of names could cover every secret. It allows the settings in settings.def,
 * the variables below, and any short number. Even those are hidden if the name suggests a secret. */
const char *arx_shown_value(const char *name, const char *value) {
  bool shown = matches(name, "NCCL_@(ALGO|PROTO|NET|COMM_ID|DEBUG_SUBSYS|*_PLUGIN|*_LEVEL|*_FILE)") ||
               matches(name, "@(LD_PRELOAD|LD_LIBRARY_PATH|CUDA_VERSION|CUDA_VISIBLE_DEVICES|WIRE_IDLE)") ||
               (strlen(value) <= MAX_DIGITS && matches(value, "?(-)*([0-9.])"));
  for (int id = 0; id < ARX_SETTING_COUNT; id++)
    shown |= !strcmp(name, arx_setting_describe((arx_setting)id)->name);
  return shown && !matches(name, "*@(KEY|TOKEN|SECRET|PASS)*") ? value : ARX_NOT_SHOWN;
}
