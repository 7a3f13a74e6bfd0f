#include "nccl/conf.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

/* Visits each NAME=VALUE line of a file. Like NCCL, it accepts any name and keeps spaces and quotes. Like
 * NCCL from 2.30 on, it drops a carriage return at the end of a line. */
static void read_file(const char *path, arx_conf_visitor visit, void *context) {
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    size_t length = strcspn(line, "\n");
    line[length - (length && line[length - 1] == '\r')] = '\0';
    char *value = strchr(line, '=');
    if (line[0] == '#' || !value) continue;
    *value++ = '\0';
    if (strlen(value) >= ARX_SETTING_BYTES) value[ARX_SETTING_BYTES - 1] = '\0';
    visit(context, line, value, path);
  }
  free(line);
  fclose(file);
}

/* Finds the user's .nccl.conf. NCCL 2.30 looks in $HOME, and earlier releases in the home folder from the
 * password database. Which release will run is not known yet, so try $HOME first, and then the other
 * folder. */
static void find_user_file(char path[PATH_MAX]) {
  const char *home = getenv("HOME");
  if (home) snprintf(path, PATH_MAX, "%s/.nccl.conf", home);
  if (home && !access(path, F_OK)) return;
  const struct passwd *user = getpwuid(getuid());
  if (user) snprintf(path, PATH_MAX, "%s/.nccl.conf", user->pw_dir);
}

void arx_read_nccl_conf(char user_file[PATH_MAX], arx_conf_visitor visit, void *context) {
  const char *named = getenv("NCCL_CONF_FILE");
  user_file[0] = '\0';
  if (named && named[0])
    arx_append(user_file, PATH_MAX, "%s", named);
  else
    find_user_file(user_file);
  read_file(user_file, visit, context);
  read_file("/etc/nccl.conf", visit, context);
}
