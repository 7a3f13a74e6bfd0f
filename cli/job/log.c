/* The launcher's log, which never holds up the job. */
#include "base/log.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/job/job.h"

enum { SLOW_READER_MS = 1000 };

static bool has_room(int timeout_ms) {
  return poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, timeout_ms) > 0;
}

/* The command shares standard error, and may fill it between a poll and a write. Its open file must stay
 * blocking, so write to a pipe or a terminal through another one. */
static bool write_without_waiting(const char *line) {
  const size_t length = strlen(line);
  struct stat about;
  if (fstat(STDERR_FILENO, &about)) return false;
  if (S_ISSOCK(about.st_mode)) return send(STDERR_FILENO, line, length, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
  int own =
      S_ISREG(about.st_mode) ? -1 : open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  const bool written = write(own < 0 ? STDERR_FILENO : own, line, length) > 0;
  cluster_close(&own);
  return written;
}

void job_say(const char *format, ...) {
  static bool is_stuck; /* the last line was dropped, so the reader is not merely slow */
  arx_line message;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message.text, sizeof message.text, format, arguments);
  va_end(arguments);
  const arx_line line = arx_format("arx %s: %s\n", arx_box_name(), message.text);
  is_stuck = !has_room(is_stuck ? 0 : SLOW_READER_MS) || !write_without_waiting(line.text);
}
