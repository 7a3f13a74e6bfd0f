#include "base/cores.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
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

/* ---- Choosing ---- */

enum { LINE_BYTES = 4096 };

static cpu_set_t intersect(const cpu_set_t *a, const cpu_set_t *b) {
  cpu_set_t cores;
  CPU_AND(&cores, a, b);
  return cores;
}

static cpu_set_t without(const cpu_set_t *a, const cpu_set_t *b) {
  cpu_set_t cores = intersect(a, b);
  CPU_XOR(&cores, a, &cores);
  return cores;
}

/* Returns `allowed` without its isolated cores (isolcpus), except for isolated cores that are in `own`. */
static cpu_set_t without_isolated(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own) {
  char path[PATH_MAX], line[LINE_BYTES];
  cpu_set_t isolated;
  snprintf(path, sizeof path, "%s/isolated", folder);
  if (!arx_read_line(path, line, sizeof line) || !arx_cores_parse(line, &isolated)) return *allowed;
  isolated = without(&isolated, own);
  return without(allowed, &isolated);
}

/* Keeps the cores whose value in `file` is within an eighth of the best; false if a core lacks the file.
 * Cores of one kind differ by a few percent; a GB10's two kinds have capacities near 720 and 1000. */
static bool keep_fastest(const char *folder, const char *file, cpu_set_t *cores) {
  unsigned long speeds[CPU_SETSIZE] = {0}, best = 0;
  for (int core = 0; core < CPU_SETSIZE; core++) {
    if (!CPU_ISSET(core, cores)) continue;
    char path[PATH_MAX], line[LINE_BYTES];
    snprintf(path, sizeof path, "%s/cpu%d/%s", folder, core, file);
    if (!arx_read_line(path, line, sizeof line) || !(speeds[core] = strtoul(line, NULL, 10))) return false;
    if (speeds[core] > best) best = speeds[core];
  }
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (speeds[core] < best - best / 8) CPU_CLR(core, cores);
  return true;
}

cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own) {
  cpu_set_t open = without_isolated(folder, allowed, own), fast = open;
  if (!keep_fastest(folder, "cpu_capacity", &fast)) keep_fastest(folder, "cpufreq/cpuinfo_max_freq", &fast);
  cpu_set_t shared = intersect(&fast, own), fast_others = without(&fast, own), others = without(&open, own);
  if (CPU_COUNT(&shared) > 1) return shared; /* one fast core each for this thread and the rank's */
  if (CPU_COUNT(&fast_others)) return fast_others;
  if (CPU_COUNT(&shared) && CPU_COUNT(own) > 1) return shared; /* the rank can use a slow core */
  return CPU_COUNT(&others) ? others : *own;
}
