#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/settings.h"
#include "cli/report/report.h"

enum { COLUMNS = 100, MAX_DIGITS = 10 };

#define ADD(line, ...) arx_append((line)->text, sizeof(line)->text, __VA_ARGS__)

static void add_size(arx_line *line, double amount) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  while (amount >= 1024) amount /= 1024, unit++;
  ADD(line, "%.*f %s", amount != (int)amount, amount, units[unit]);
}

static void add_value(arx_line *line, const json_t *value, const char *form) {
  const bool quoted = !strcmp(form, "quoted");
  const size_t start = strlen(line->text);
  if (quoted) ADD(line, "\"");
  if (json_is_string(value)) {
    for (const char *at = json_string_value(value); *at; at++)
      ADD(line, "%s%c", quoted && strchr("\"\\", *at) ? "\\" : "", *at);
  } else if (!json_is_number(value)) {
    if (!quoted) ADD(line, "-");
  } else if (!strcmp(form, "size")) {
    add_size(line, json_number_value(value));
  } else if (json_is_integer(value)) {
    ADD(line, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
  } else if (*form) {
    ADD(line, "%.*f", *form - '0', json_real_value(value));
  } else {
    ADD(line, "%g", json_real_value(value));
  }
  if (quoted) ADD(line, "\"");
  arx_clean_name(line->text + start, sizeof line->text - start);
}

arx_line arx_fill(const json_t *object, const char *pattern) {
  arx_line line = {""};
  for (const char *brace; (brace = strchr(pattern, '{')); pattern = strchr(brace, '}') + 1) {
    char path[64] = "", form[8] = "";
    sscanf(brace, "{%63[^:}]:%7[^}]", path, form);
    ADD(&line, "%.*s", (int)(brace - pattern), pattern);
    const json_t *value = arx_member(object, path);
    if (!json_is_array(value)) add_value(&line, value, form);
    ARX_EACH(element, value, "") {
      if (element_index) ADD(&line, ", ");
      add_value(&line, element, form);
    }
  }
  ADD(&line, "%s", pattern);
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

/* No list of names could cover all secrets, so this lists what is known to be none: arx's own settings, the
 * variables below, and short numbers. */
const char *arx_shown_value(const char *name, const char *value) {
  bool shown = matches(name, "NCCL_@(ALGO|PROTO|NET|COMM_ID|DEBUG_SUBSYS|*_PLUGIN|*_LEVEL|*_FILE)") ||
               matches(name, "@(LD_PRELOAD|LD_LIBRARY_PATH|CUDA_VERSION|CUDA_VISIBLE_DEVICES|WIRE_IDLE)") ||
               (strlen(value) <= MAX_DIGITS && matches(value, "?(-)*([0-9.])"));
  for (int id = 0; id < ARX_SETTING_COUNT; id++)
    shown |= !strcmp(name, arx_setting_describe((arx_setting)id)->name);
  return shown && !matches(name, "*@(KEY|TOKEN|SECRET|PASS)*") ? value : ARX_NOT_SHOWN;
}
