/* The `arx` command. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/environment.h"

/* Runs arx-bench, which is a separate program because it needs CUDA. */
static int run_bench(int argc, char **argv) {
  (void)argc;
  char path[PATH_MAX];
  arx_error error;
  if (arx_beside_program("arx-bench", path, &error))
    return arx_say(ARX_EXIT_NOT_FOUND, "%s; install a build with CUDA", error.text);
  /* Only the benchmark's back end `interposer` may use the interposer, and that back end loads its own. */
  if (arx_stop_preloading(&error)) return arx_say_error(&error);
  argv[0] = path;
  return arx_exec(argv);
}

static const struct {
  const char *name;
  int (*run)(int argc, char **argv);
  const char *summary;
} commands[] = {
    {"setup", arx_command_setup, "Find the cabling, and give the ports their addresses"},
    {"run", arx_command_run, "Run a program with its NCCL on arx"},
    {"status", arx_command_status, "Show the running job: its lanes, its calls, and who waits for whom"},
    {"env", arx_command_env, "Print what `arx run` would set, for a shell or for Docker"},
    {"doctor", arx_command_doctor, "Check this box, the cabling and every lane before a job"},
    {"report", arx_command_report, "Check the whole cluster, and write one file for a bug report"},
    {"relay", arx_command_relay, "Forward other boxes' traffic through a box that runs no rank"},
    {"settings", arx_command_settings, "List the settings and their values"},
    {"bench", run_bench, "Measure the collectives"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static int usage(FILE *to, int status) {
  fputs("Usage: arx COMMAND [ARGUMENT...]\n       arx --help | --version\n\nCommands:\n", to);
  for (int i = 0; i < COMMAND_COUNT; i++) fprintf(to, "  %-10s%s\n", commands[i].name, commands[i].summary);
  fputs("\n`arx COMMAND --help` describes each.\n", to);
  return status;
}

static int dispatch(int argc, char **argv) {
  if (argc < 2) return usage(stderr, ARX_EXIT_USAGE);
  if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) return usage(stdout, 0);
  if (!strcmp(argv[1], "--version")) return puts("arx " ARX_VERSION) < 0;
  for (int i = 0; i < COMMAND_COUNT; i++)
    if (!strcmp(argv[1], commands[i].name)) return commands[i].run(argc - 1, argv + 1);
  return arx_say(ARX_EXIT_USAGE, "\"%s\" is not a command; see `arx --help`", argv[1]);
}

static void exit_on_signal(int number) { _exit(128 + number); }

int main(int argc, char **argv) {
  /* Linux drops a signal to process 1, such as a container's first, unless the process has a handler. */
  if (getpid() == 1) signal(SIGINT, exit_on_signal), signal(SIGTERM, exit_on_signal);
  return arx_finish_output(dispatch(argc, argv));
}
