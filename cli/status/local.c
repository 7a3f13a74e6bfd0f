/* Finds a job that has started on this box but is not on the fabric yet. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/status/status.h"

/* Identifies a process's network namespace, by an inode in /proc/PID/net, which any user may look at. */
static ino_t network_of(const char *folder) {
  struct stat file;
  return stat(arx_format("%s/net/unix", folder).text, &file) ? 0 : file.st_ino;
}

/* Whether the process is `arx run`. Only two words of its command line are used: the rest may hold
 * secrets. */
static bool is_launcher(const char *folder) {
  char words[512] = "";
  FILE *file = fopen(arx_format("%s/cmdline", folder).text, "re");
  size_t bytes = file ? fread(words, 1, sizeof words - 2, file) : 0;
  if (file) fclose(file);
  return bytes && !strcmp(basename(words), "arx") && !strcmp(words + strlen(words) + 1, "run");
}

static bool has_interposer(const char *folder) {
  char line[512];
  bool found = false;
  FILE *file = fopen(arx_format("%s/maps", folder).text, "re");
  while (file && !found && fgets(line, sizeof line, file)) found = strstr(line, "/libarx-nccl.so");
  if (file) fclose(file);
  return found;
}

int status_find_starting_job(void) {
  glob_t folders = {0};
  int found = 0;
  const ino_t network = network_of("/proc/self");
  glob("/proc/[1-9]*", 0, NULL, &folders);
  for (size_t i = 0; i < folders.gl_pathc; i++) {
    const char *folder = folders.gl_pathv[i];
    const int pid = (int)strtol(basename(folder), NULL, 10);
    if (pid == getpid() || (found && pid > found) || network_of(folder) != network) continue;
    if (is_launcher(folder) || has_interposer(folder)) found = pid;
  }
  globfree(&folders);
  return found;
}
