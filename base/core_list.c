#include "base/core_list.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"

static bool take_number(const char **text, unsigned long *number) {
  char *end;
  *text += strspn(*text, " ");
  if (!isdigit((unsigned char)**text)) return false;
  *number = strtoul(*text, &end, 10);
  *text = end + strspn(end, " \n");
  return *number < CPU_SETSIZE;
}

bool arx_cores_parse(const char *text, cpu_set_t *cores) {
  CPU_ZERO(cores);
  for (unsigned long first, last;; text++) {
    if (!take_number(&text, &first)) return false;
    last = first;
    if (*text == '-') {
      text++;
      if (!take_number(&text, &last) || last < first) return false;
    }
    for (unsigned long core = first; core <= last; core++) CPU_SET(core, cores);
    if (*text != ',') return !*text;
  }
}

void arx_cores_describe(const cpu_set_t *cores, char *text, size_t capacity) {
  const char *comma = "";
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (!CPU_ISSET(core, cores)) continue;
    int first = core;
    while (core + 1 < CPU_SETSIZE && CPU_ISSET(core + 1, cores)) core++;
    arx_append(text, capacity, "%s%d", comma, first);
    if (core > first) arx_append(text, capacity, "-%d", core);
    comma = ",";
  }
}

arx_status arx_setting_cores(cpu_set_t *cores, bool *inherits, arx_error *error) {
  char text[ARX_SETTING_BYTES];
  bool is_set = arx_setting_text(ARX_SET_PROGRESS_CORES, text);
  *inherits = !strcasecmp(text, "inherit");
  if (arx_cores_parse(text, cores) || !is_set || *inherits) return ARX_OK;
  return arx_fail(
      error, ARX_ERROR_USAGE,
      "ARX_PROGRESS_CORES is \"%.200s\"; set it to a list of cores such as 5-9,15-19, or to inherit", text);
}
