#include "cli/setup/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/commands.h"

#define TIMEOUT_S "120"
enum { TIMED_OUT = 124 /* the status of `timeout` */, MAX_WORDS = 16 };

static arx_status cannot(const char *verb, const char *what, arx_error *error) {
  return arx_fail(error, ARX_ERROR_SYSTEM, "cannot %s %s: %m", verb, what);
}

setup_path setup_format(const char *format, ...) {
  setup_path path;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(path.text, sizeof path.text, format, arguments);
  va_end(arguments);
  return path;
}

static bool read_whole(int fd, setup_file *file) {
  ssize_t length = pread(fd, file->text, sizeof file->text, 0);
  if (length == sizeof file->text) length = -1, errno = EFBIG;
  file->length = length < 0 ? 0 : (size_t)length;
  file->text[file->length] = '\0';
  return length >= 0;
}

arx_status setup_load(const char *path, setup_file *file, arx_error *error) {
  struct stat about;
  *file = (setup_file){0};
  if (lstat(path, &about)) return errno == ENOENT ? ARX_OK : cannot("read", path, error);
  if (!S_ISREG(about.st_mode))
    return arx_fail(error, ARX_ERROR_SYSTEM, "%s is a link, or not a regular file; move it away", path);
  file->mode = about.st_mode;
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  const arx_status status = fd >= 0 && read_whole(fd, file) ? ARX_OK : cannot("read", path, error);
  if (fd >= 0) close(fd);
  return status;
}

arx_status setup_store(const char *path, const setup_file *file, arx_error *error) {
  if (!file->mode) return unlink(path) && errno != ENOENT ? cannot("remove", path, error) : ARX_OK;
  setup_path folder = setup_format("%s", path);
  if (SETUP_RUN(error, "mkdir", "-p", "--", dirname(folder.text))) return error->status;
  setup_path draft = setup_format("%s.XXXXXX", path); /* netplan and sysctl ignore a name with this ending */
  const int fd = mkostemp(draft.text, O_CLOEXEC);
  if (fd < 0) return cannot("write", path, error);
  const size_t length = file->length ? file->length : strlen(file->text);
  errno = ENOSPC; /* a short write sets no errno, and means that the disk is full */
  const bool stored = write(fd, file->text, length) == (ssize_t)length &&
                      !fchmod(fd, file->mode & ALLPERMS) && !fsync(fd) && !rename(draft.text, path);
  const arx_status status = stored ? ARX_OK : cannot("write", path, error);
  close(fd);
  if (!stored) unlink(draft.text);
  return status;
}

/* Runs a program, and returns its wait status or -1. The program gets its own session and none of the
 * terminal's descriptors, so that a hang-up can neither signal it nor fail its writes. */
static int run_detached(const char *const *argv, int out, int err) {
  const pid_t child = out < 0 || err < 0 ? -1 : fork();
  if (!child) {
    setsid();
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    if (freopen("/dev/null", "r", stdin)) arx_exec((char **)argv);
    _exit(ARX_EXIT_CANNOT_RUN);
  }
  int status;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child ? status : -1;
}

arx_status setup_run(const char *const *command, setup_file *output, arx_error *error) {
  const char *argv[MAX_WORDS] = {"timeout", "--kill-after=5", TIMEOUT_S};
  char line[ARX_ERROR_BYTES] = "";
  for (int i = 0; command[i]; i++) {
    argv[3 + i] = command[i];
    arx_append(line, sizeof line, "%s%s", i ? " " : "", command[i]);
  }
  const int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC);
  int status = run_detached(argv, out, err);
  if (!status && output && !read_whole(out, output)) status = -1;
  if (status && error) {
    setup_file complaints;
    if (status < 0)
      cannot("run", line, error);
    else if (WEXITSTATUS(status) == ARX_EXIT_NOT_FOUND)
      arx_fail(error, ARX_ERROR_SYSTEM,
               "%s is not on PATH; run this on the box itself, not in a container, or install it",
               command[0]);
    else
      arx_fail(error, ARX_ERROR_SYSTEM, "`%s` %s", line,
               WEXITSTATUS(status) == TIMED_OUT ? "ran past " TIMEOUT_S " s" : "failed");
    if (read_whole(err, &complaints)) fputs(complaints.text, stderr);
  }
  close(out);
  close(err);
  return status ? ARX_ERROR_SYSTEM : ARX_OK;
}
