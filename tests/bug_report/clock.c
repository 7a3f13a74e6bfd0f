/* Preloaded, so that a test decides when one process's time runs out: the process's clock is ahead by as many
 * seconds as the file clock.PID has bytes. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
  char path[32];
  struct stat file;
  const int callers_errno = errno;
  snprintf(path, sizeof path, "clock.%d", getpid());
  const off_t ahead = stat(path, &file) ? 0 : file.st_size;
  errno = callers_errno;
  const int result = (int)syscall(SYS_clock_gettime, clock, now);
  now->tv_sec += ahead;
  return result;
}
