#include "nccl/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "nccl/common.h"

enum { LINE_BYTES = 2048, MAX_WARNINGS = 3 };

static bool user_wants_all(void) { return arx_nccl_debug_level() == ARX_LOG_INFO; }

void nccl_log_redirect(const char *path) {
  const char *asked = user_wants_all() ? getenv("NCCL_DEBUG_SUBSYS") : "INIT";
  char subsystems[ARX_SETTING_BYTES];
  /* nccl_log_read needs the INIT lines. A list that starts with ^ names what to leave out, and is kept. */
  if (asked && asked[0] != '^') {
    snprintf(subsystems, sizeof subsystems, "INIT,%s", asked);
    setenv("NCCL_DEBUG_SUBSYS", subsystems, 1);
  }
  if (!user_wants_all()) setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_FILE", path, 1);
}

static const char *after(const char *line, const char *words) {
  const char *found = strstr(line, words);
  return found ? found + strlen(words) : NULL;
}

/* Reads channel 0's ring from the end of a line like "Channel 00/04 : 0 1 2 3". Ignores the similar lines
 * like "Channel 00/0 : 0[0] -> 1[0] [send] via NET". */
static void read_ring(const char *text, int world, nccl_setup *setup) {
  char *end;
  nccl_setup seen = *setup;
  unsigned ranks = 0;
  seen.channels = (int)strtol(text, &end, 10);
  end += strspn(end, " :");
  for (int i = 0; i < world; i++) {
    text = end;
    long rank = strtol(text, &end, 10);
    if (end == text || rank < 0 || rank >= world) return;
    seen.order[i] = (int)rank;
    ranks |= 1U << rank;
  }
  if (ranks == (1U << world) - 1 && !end[strspn(end, " \n")]) *setup = seen;
}

nccl_setup nccl_log_read(const char *path, int world) {
  nccl_setup setup = {0};
  FILE *log = fopen(path, "re");
  if (!log) return setup;
  for (char line[LINE_BYTES]; fgets(line, sizeof line, log);) {
    const char *network = after(line, "Using network "), *ring = after(line, "Channel 00/");
    if (network) snprintf(setup.network, sizeof setup.network, "%.*s", (int)strcspn(network, " \n"), network);
    if (ring) read_ring(ring, world, &setup);
  }
  fclose(log);
  return setup;
}

void nccl_log_show(const char *path, bool with_warnings) {
  FILE *log = fopen(path, "re");
  if (!log) return;
  bool all = user_wants_all();
  int warnings = with_warnings ? MAX_WARNINGS : 0;
  for (char line[LINE_BYTES]; fgets(line, sizeof line, log);)
    if (all || (strstr(line, "NCCL WARN") && warnings-- > 0)) fputs(line, stderr);
  fclose(log);
}
