/* libarx-hook.so, which `arx run` preloads into a command that is not itself a framework, such as a script,
 * if it has flags to add or to check. When one of its processes turns out to be a framework, the hook hands
 * that process to arx before its main function runs. arx adds the flags and starts the framework again
 * (stand_in.c).
 *
 * Stand-ins on PATH would miss a script that activates a venv, an absolute path, and `python -m`. */
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "cli/job/frameworks.h"

/* glibc passes main's arguments to constructors. */
__attribute__((constructor)) static void hand_over(int count, char **words) {
  char *program = getenv(JOB_PROGRAM_VARIABLE);
  char *path = (char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr): what execve was given */
  int length;
  if (!program || !program[0] || !path) return;
  /* For a script, the kernel has put the interpreter, and perhaps one option, before the script's path. */
  for (int at = 1; at <= 2 && at < count && strcmp(words[0], path) != 0; at++)
    if (!strcmp(words[at], path)) words += at, count -= at;
  if (!job_find_entry(words, &length)) return;
  char *head[] = {program, "run", JOB_STAND_IN, path};
  char *line[sizeof head / sizeof *head + count + 1];
  memcpy(mempcpy((void *)line, (void *)head, sizeof head), (void *)words, (count + 1) * sizeof *words);
  execv(program, line);
  static const char failure[] = "arx: cannot run arx to add the framework's flags; let this user run it\n";
  _exit(write(STDERR_FILENO, failure, sizeof failure - 1) < 0 ? 1 : 126);
}
