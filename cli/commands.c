#include "cli/commands.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"

const char *arx_program_name = "arx";

int arx_say(int status, const char *format, ...) {
  char line[2 * PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "%s: %s\n", arx_program_name, line);
  return status;
}

int arx_say_error(const arx_error *error) {
  return arx_say(error->status == ARX_ERROR_USAGE ? ARX_EXIT_USAGE : ARX_EXIT_FAILURE, "%s", error->text);
}

int arx_finish_output(int status) {
  if (ferror(stdout)) errno = EIO, putchar('\n'); /* write again, to get a fresh errno */
  return fflush(stdout) || ferror(stdout) ? arx_say(ARX_EXIT_FAILURE, "cannot write the output: %m") : status;
}

arx_status arx_beside_program(const char *relative, char path[PATH_MAX], arx_error *error) {
  char joined[2 * PATH_MAX];
  if (!realpath("/proc/self/exe", joined))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot find this program's folder (%s); mount /proc",
                    strerror(errno));
  strrchr(joined, '/')[1] = '\0';
  arx_append(joined, sizeof joined, "%s", relative);
  if (!realpath(joined, path))
    return arx_fail(error, ARX_ERROR_SYSTEM, "cannot find %s (%s)", joined, strerror(errno));
  return ARX_OK;
}

void *arx_open_nccl(int flags) {
  char path[PATH_MAX];
  arx_error absent;
  const bool found = arx_setting_text(ARX_SET_NCCL_LIBRARY, path) ||
                     !arx_beside_program(ARX_BIN_TO_LIB "/../nvidia/nccl/lib/libnccl.so.2", path, &absent) ||
                     !arx_beside_program(ARX_BIN_TO_LIB "/../../nvidia/nccl/lib/libnccl.so.2", path, &absent);
  return dlopen(found ? path : "libnccl.so.2", flags);
}

int arx_exec(char **argv) {
  execvp(argv[0], argv);
  const int shown = (int)strcspn(argv[0], "= \t\n"); /* a secret may follow, as in TOKEN=... */
  return arx_say(errno == ENOENT ? ARX_EXIT_NOT_FOUND : ARX_EXIT_CANNOT_RUN, "cannot run %.*s%s: %m%s", shown,
                 argv[0], argv[0][shown] ? "..." : "",
                 argv[0][shown] && errno == ENOENT
                     ? "; put `env` before NAME=VALUE, or `sh -c` before a quoted line"
                     : "");
}
