#include "cli/setup/tools.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/setup/files.h"
#include "cli/setup/kernel.h"

#define TOOL_SECONDS "120"
#define NETWORKD "/run/systemd/network/"
#define MANAGER "/run/NetworkManager/system-connections/"
enum { TIMED_OUT = 124, MAX_WORDS = 16 };

/* Closes a memory file, and returns what it held as a string to free. */
static char *take_text(int fd) {
  const off_t length = lseek(fd, 0, SEEK_END);
  char *text = calloc(1, length + 2); /* a failed seek gives -1 */
  if (text && length > 0 && pread(fd, text, length, 0) != length) text[0] = '\0';
  close(fd);
  return text;
}

/* The tool gets a session of its own and no descriptor of the terminal, so that a hang-up can neither signal
 * it nor fail its writes. */
static arx_status run(const char *const *command, char **output, bool quiet, arx_error *error) {
  const char *argv[MAX_WORDS] = {"timeout", "--kill-after=5", TOOL_SECONDS};
  char line[ARX_ERROR_BYTES] = "";
  for (int i = 0; command[i]; i++) {
    argv[3 + i] = command[i];
    arx_append(line, sizeof line, "%s%s", i ? " " : "", command[i]);
  }
  const int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  int status = -1;
  if (out >= 0 && err >= 0)
    errno = posix_spawnp(&child, argv[0], &actions, &attributes, (char **)argv, environ);
  if (!child || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child)
    arx_fail(error, ARX_ERROR_SYSTEM, "cannot run `timeout %s`: %m", command[0]);
  else if (WEXITSTATUS(status) == ARX_EXIT_NOT_FOUND)
    arx_fail(error, ARX_ERROR_SYSTEM,
             "%s is not on PATH; run this on the box itself, not in a container, or install it", command[0]);
  else if (status)
    arx_fail(error, ARX_ERROR_SYSTEM, "`%s` %s", line,
             WEXITSTATUS(status) == TIMED_OUT ? "ran past " TOOL_SECONDS " s" : "failed");
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  char *printed = take_text(out), *complaints = take_text(err);
  if (status && !quiet && complaints) fputs(complaints, stderr);
  free(complaints);
  if (output)
    *output = printed;
  else
    free(printed);
  if (!status && !printed) return arx_fail(error, ARX_ERROR_SYSTEM, "out of memory");
  return status ? error->status : ARX_OK;
}

arx_status setup_run(const char *const *command, char **output, arx_error *error) {
  return run(command, output, false, error);
}

/* `netplan generate` writes every file anew, and networkd then resets each interface whose file has a new
 * inode or time. So the old files are kept as hidden links, and those that say the same are put back. */
static arx_status generate(arx_error *error) {
  glob_t old = {0};
  glob(NETWORKD "10-netplan-*.network", 0, NULL, &old);
  char kept[PATH_MAX];
  for (size_t i = 0; i < old.gl_pathc; i++) {
    snprintf(kept, sizeof kept, NETWORKD ".arx-%zu", i);
    if (link(old.gl_pathv[i], kept)) unlink(kept);
  }
  const arx_status status = SETUP_RUN(error, "netplan", "generate");
  for (size_t i = 0; i < old.gl_pathc; i++) {
    snprintf(kept, sizeof kept, NETWORKD ".arx-%zu", i);
    setup_file before, after;
    setup_load(kept, &before, &(arx_error){0});
    setup_load(old.gl_pathv[i], &after, &(arx_error){0});
    if (before.bytes && after.bytes && !strcmp(before.bytes, after.bytes)) rename(kept, old.gl_pathv[i]);
    unlink(kept);
    free(before.bytes), free(after.bytes);
  }
  globfree(&old);
  return status;
}

/* `netplan apply` resets every interface that netplan configures, the LAN and Wi-Fi included. So it is left
 * for starting a renderer that does not run yet. The file that netplan generates for a port shows its
 * renderer. */
arx_status setup_reload(const setup_sysctls *ports, int planned, arx_error *error) {
  if (generate(error)) return error->status;
  const bool networkd_runs = !run((const char *[]){"networkctl", "reload", NULL}, NULL, true, error);
  const bool manager_runs = !run((const char *[]){"nmcli", "connection", "reload", NULL}, NULL, true, error);
  for (const setup_sysctl *s = ports->all; s < ports->all + ports->count; s++) {
    /* The list has arp_ignore once for each port. One that is gone or has no cable is set up when it is back.
     */
    setup_link link;
    if (strcmp(s->name, "arp_ignore") || !setup_read_link(if_nametoindex(s->port), &link)) continue;
    char network[PATH_MAX], profile[PATH_MAX];
    snprintf(network, sizeof network, NETWORKD "10-netplan-%.*s.network", IF_NAMESIZE, s->port);
    snprintf(profile, sizeof profile, MANAGER "netplan-%.*s.nmconnection", IF_NAMESIZE, s->port);
    const bool by_networkd = !access(network, F_OK), by_manager = !access(profile, F_OK);
    if ((by_networkd && !networkd_runs) || (by_manager && !manager_runs))
      return SETUP_RUN(error, "netplan", "apply");
    if (by_networkd && SETUP_RUN(error, "networkctl", "reconfigure", s->port)) return error->status;
    const char *seconds = s - ports->all < planned ? "90" : "0";
    if (by_manager && link.carrier &&
        SETUP_RUN(error, "nmcli", "--wait", seconds, "connection", "up", "filename", profile))
      return error->status;
  }
  return ARX_OK;
}
