/* Preloaded into `arx setup`, so that a test decides when a time limit runs out: on SIGUSR1, the program's
 * clock jumps ahead by CLOCK_JUMP_S seconds. */
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t jump_s, has_jumped;

static void on_signal(int number) { has_jumped = number; }

__attribute__((constructor)) static void start(void) {
  const char *seconds = getenv("CLOCK_JUMP_S");
  if (seconds) jump_s = (sig_atomic_t)strtol(seconds, NULL, 10);
  unsetenv("LD_PRELOAD"); /* the programs that it runs keep the true time */
  signal(SIGUSR1, on_signal);
}

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
  const int result = (int)syscall(SYS_clock_gettime, clock, now);
  if (has_jumped) now->tv_sec += jump_s;
  return result;
}
