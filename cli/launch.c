/* `arx run` and `arx env`: one environment, given to a program or printed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/environment.h"
#include "cli/options.h"

static const char run_help[] =
    "Usage: arx run [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
    "Becomes COMMAND, with NCCL on arx's plugins, and all-reduce, reduce-scatter and all-gather on arx's\n"
    "kernels. Start every rank of a job with the same options.\n\n";

static const char env_help[] =
    "Usage: arx env [OPTION...]\n\n"
    "Prints the variables that `arx run` would set, for workers that something else starts.\n\n";

static arx_launch_options wanted;
static const char *format = "shell";

/* `arx run` takes all but the first two. */
static const arx_option known[] = {
    {"format", "FORMAT", "shell (the default), for eval \"$(arx env)\"; or docker, for --env-file",
     arx_read_text, &format},
    {"lib-dir", "DIR", "Where the workers will see arx's libraries, if not where they are here",
     arx_read_text, &wanted.library_folder},
    {"plugins-only", NULL, "Leave the interposer out: NCCL does every sum, over arx's net plugin",
     arx_read_switch, &wanted.plugins_only},
    {"strict", NULL, "Make a float sum that cannot follow arx's rule an error", arx_read_switch,
     &wanted.strict},
    {"tuner", "MODE", "What the tuner pins for NCCL's own calls: repeatable, invariant or off", arx_read_text,
     &wanted.tuner_mode},
    {0}};

static int apply(const arx_launch_options *options, arx_variables *variables) {
  if (options->strict && options->plugins_only)
    return arx_say(ARX_EXIT_USAGE, "--strict needs the interposer, which --plugins-only leaves out");
  arx_error error;
  return arx_set_environment(options, variables, &error) ? arx_say_error(&error) : 0;
}

int arx_command_run(int argc, char **argv) {
  const int first = arx_parse_options("run", argc, argv, run_help, known + 2, NULL);
  if (first == argc) return arx_say(ARX_EXIT_USAGE, "no command to run; write `arx run -- COMMAND`");
  arx_variables variables;
  const int status = apply(&wanted, &variables);
  return status ? status : arx_become(argv + first);
}

static void print_for_shell(const char *name, const char *value) {
  if (!value) {
    printf("unset %s\n", name);
    return;
  }
  printf("export %s='", name);
  for (; *value; value++) *value == '\'' ? fputs("'\\''", stdout) : putchar(*value);
  puts("'");
}

int arx_command_env(int argc, char **argv) {
  arx_parse_options("env", argc, argv, env_help, known, "`arx run` takes a command");
  bool docker = !strcmp(format, "docker");
  if (!docker && strcmp(format, "shell") != 0)
    return arx_say(ARX_EXIT_USAGE, "--format is \"%s\"; use shell or docker", format);
  arx_variables variables = {0};
  int status = apply(&wanted, &variables);
  for (int i = 0; !status && i < variables.count; i++) {
    const char *name = variables.names[i], *value = getenv(name);
    if (!docker)
      print_for_shell(name, value);
    else if (value && strchr(value, '\n'))
      status = arx_say(ARX_EXIT_USAGE, "%s holds a line break, which an env file cannot", name);
    else
      printf("%s=%s\n", name, value ? value : ""); /* Docker takes quotes as part of the value */
  }
  return status;
}
