#include "topology/cores.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE_BYTES = 4096 };

static bool read_line(const char *path, char line[LINE_BYTES]) {
  FILE *file = fopen(path, "re");
  if (!file) return false;
  bool ok = fgets(line, LINE_BYTES, file) != NULL;
  fclose(file);
  return ok;
}

static cpu_set_t both(const cpu_set_t *a, const cpu_set_t *b) {
  cpu_set_t cores;
  CPU_AND(&cores, a, b);
  return cores;
}

static cpu_set_t without(const cpu_set_t *a, const cpu_set_t *b) {
  cpu_set_t cores = both(a, b);
  CPU_XOR(&cores, a, &cores);
  return cores;
}

/* A cpuset includes isolated cores (isolcpus). Leaves those out, unless the process was put on them. */
static cpu_set_t without_isolated(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own) {
  char path[PATH_MAX], line[LINE_BYTES];
  cpu_set_t isolated;
  snprintf(path, sizeof path, "%s/isolated", folder);
  if (!read_line(path, line) || !arx_cores_parse(line, &isolated)) return *allowed;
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
    if (!read_line(path, line) || !(speeds[core] = strtoul(line, NULL, 10))) return false;
    if (speeds[core] > best) best = speeds[core];
  }
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (speeds[core] < best - best / 8) CPU_CLR(core, cores);
  return true;
}

cpu_set_t arx_cores_choose(const char *folder, const cpu_set_t *allowed, const cpu_set_t *own) {
  cpu_set_t open = without_isolated(folder, allowed, own), fast = open;
  if (!keep_fastest(folder, "cpu_capacity", &fast)) keep_fastest(folder, "cpufreq/cpuinfo_max_freq", &fast);
  cpu_set_t shared = both(&fast, own), fast_others = without(&fast, own), others = without(&open, own);
  if (CPU_COUNT(&shared) > 1) return shared; /* room for both, where the process was put */
  if (CPU_COUNT(&fast_others)) return fast_others;
  if (CPU_COUNT(&shared) && CPU_COUNT(own) > 1) return shared; /* the other thread can make way */
  return CPU_COUNT(&others) ? others : *own;
}
