/* Runs one of arx's commands as a child, for a limited time. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/bug_report/bug_report.h"
#include "cli/job/job.h"

enum { MAX_WORDS = 64 };

int bug_report_signal;

/* The child gets a session of its own, so that Ctrl-C reaches it only through this process. It gets none of
 * the user's streams, which it could keep open by hanging in a driver. */
static void become(char *line, const char *last_word, FILE *output, FILE *log) {
  char *words[MAX_WORDS + 2] = {0}, program[PATH_MAX];
  int count = 0;
  setsid();
  dup2(fileno(output), STDOUT_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  if (!realpath("/proc/self/exe", program)) _exit(arx_say(ARX_EXIT_FAILURE, "cannot find arx; mount /proc"));
  for (char *word; count < MAX_WORDS && (word = strsep(&line, " "));)
    if (*word) words[count++] = strcmp(word, "arx") ? word : program;
  words[count] = (char *)last_word;
  job_exec(words);
}

bool bug_report_nap(void) {
  static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD};
  sigset_t watched;
  sigemptyset(&watched);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&watched, numbers[i]);
  const int number = sigtimedwait(&watched, NULL, &(struct timespec){.tv_sec = 1});
  if (bug_report_signal || !job_signal_ends(number)) return true;
  bug_report_signal = number;
  return false;
}

/* Returns whether the child has ended. False once `deadline` has passed, or a first signal has come. */
static bool await(pid_t child, int *status, uint64_t deadline, void (*tick)(void)) {
  while (waitpid(child, status, WNOHANG) != child) {
    if (arx_now() >= deadline || !bug_report_nap()) return false;
    if (tick) tick();
  }
  return true;
}

/* The last message that arx_say wrote to the log. No other line may reach the report, since a library could
 * have printed anything. */
static arx_line last_message(FILE *log) {
  arx_line message = {""}, line;
  rewind(log);
  while (fgets(line.text, sizeof line.text, log)) {
    if (fnmatch("arx?( +([! :])): *", line.text, FNM_EXTMATCH)) continue;
    const char *text = strchr(line.text, ':') + strlen(": ");
    message = arx_format("%.*s", (int)strcspn(text, "\n"), text);
  }
  return message;
}

static FILE *memory_file(void) {
  FILE *file = fdopen(memfd_create("arx-report", MFD_CLOEXEC), "w+");
  if (!file) exit(arx_say(ARX_EXIT_FAILURE, "cannot start a process: %m"));
  return file;
}

json_t *bug_report_run(arx_line line, const char *last_word, uint64_t deadline, void (*tick)(void)) {
  FILE *output = memory_file(), *log = memory_file();
  int status = 0;
  const pid_t child = job_fork(SIGTERM);
  if (!child) become(line.text, last_word, output, log);
  const bool ended = await(child, &status, deadline, tick);
  arx_line error = last_message(log);
  if (!ended) {
    error = bug_report_signal
                ? arx_format("stopped by signal %d (%s)", bug_report_signal, strsignal(bug_report_signal))
                : arx_format("time ran out");
    kill(child, bug_report_signal == SIGINT ? SIGINT : SIGTERM);
    /* Nothing waits for the SIGKILL, which does not end a process that is stuck in a driver. */
    if (!await(child, &status, arx_now() + BUG_REPORT_STOP_S * ARX_SECOND, NULL)) kill(-child, SIGKILL);
  } else if (WIFSIGNALED(status)) {
    error = arx_format("the command died of signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
  } else if (!error.text[0]) {
    error = arx_format("the command ended with status %d", WEXITSTATUS(status));
  }
  rewind(output);
  json_t *result = json_loadf(output, 0, NULL);
  const int code = WIFSIGNALED(status) ? JOB_SIGNAL_STATUS + WTERMSIG(status) : WEXITSTATUS(status);
  fclose(output);
  fclose(log);
  return json_pack("{so so so so?}", "box", arx_json_text(arx_box_name()), "status",
                   ended ? json_integer(code) : json_null(), "error",
                   arx_json_text(ended && (result || !code) ? NULL : error.text), "result", result);
}
