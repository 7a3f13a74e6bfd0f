/* Lets a hang cost no time. The linker sends the program's calls here: once the mock NCCL hangs, each look
 * that a supervisor takes at that back end's worker moves its clock on by five seconds. */
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

int __real_clock_gettime(clockid_t clock, struct timespec *now);
pid_t __real_waitpid(pid_t pid, int *status, int options);

static time_t skipped;

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
  const int result = __real_clock_gettime(clock, now);
  now->tv_sec += skipped;
  return result;
}

pid_t __wrap_waitpid(pid_t pid, int *status, int options) {
  static pid_t hung;
  if (!hung && !access("hanging", F_OK)) hung = pid;
  if (pid == hung) skipped += 5;
  return __real_waitpid(pid, status, options);
}
