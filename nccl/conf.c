#include "nccl/conf.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

/* NCCL takes NAME=VALUE to the letter, with any name. */
static void read_file(const char *path, arx_conf_visitor visit, void *context) {
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    line[strcspn(line, "\n")] = '\0';
    char *value = strchr(line, '=');
    if (line[0] == '#' || !value) continue;
    *value++ = '\0';
    if (strlen(value) >= ARX_SETTING_BYTES) value[ARX_SETTING_BYTES - 1] = '\0';
    visit(context, line, value, path);
  }
  free(line);
  fclose(file);
}

void arx_read_nccl_conf(char user_file[PATH_MAX], arx_conf_visitor visit, void *context) {
  const char *named = getenv("NCCL_CONF_FILE");
  const struct passwd *user = getpwuid(getuid()); /* as NCCL 2.28 does; 2.30 looks at HOME */
  user_file[0] = '\0';
  if (named && named[0])
    arx_append(user_file, PATH_MAX, "%s", named);
  else if (user)
    arx_append(user_file, PATH_MAX, "%s/.nccl.conf", user->pw_dir);
  read_file(user_file, visit, context);
  read_file("/etc/nccl.conf", visit, context);
}
