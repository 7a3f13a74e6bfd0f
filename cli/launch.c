/* `arx run` and `arx env`: one environment, given to a program or printed. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/environment.h"

#define SHARED_HELP                                                                           \
  "  --plugins-only   Leave the interposer out: NCCL does every sum, over arx's net plugin\n" \
  "  --strict         Make a float sum that cannot follow arx's rule an error\n"              \
  "  --tuner MODE     What the tuner pins for NCCL's own calls: repeatable, invariant or off\n"

static const char run_help[] =
    "Usage: arx run [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
    "Becomes COMMAND, with NCCL on arx's plugins, and all-reduce, reduce-scatter and all-gather on arx's\n"
    "kernels. Start every rank of a job with the same options.\n\n" SHARED_HELP;

static const char env_help[] =
    "Usage: arx env [OPTION...]\n\n"
    "Prints the variables that `arx run` would set, for workers that something else starts.\n\n" SHARED_HELP
    "  --format FORMAT  shell (the default), for eval \"$(arx env)\"; or docker, for --env-file\n"
    "  --lib-dir DIR    Where the workers will see arx's libraries, if not where they are here\n";

/* `arx run` takes all but the first two. */
static const struct option known[] = {
    {"format", required_argument, NULL, 'f'},
    {"lib-dir", required_argument, NULL, 'l'},
    {"plugins-only", no_argument, NULL, 'p'},
    {"strict", no_argument, NULL, 's'},
    {"tuner", required_argument, NULL, 't'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

enum { GO_ON = -1 };

typedef struct request {
  arx_launch_options options;
  const char *format;
} request;

/* Returns GO_ON, with `optind` at the first operand, or else the exit status. */
static int parse(int argc, char **argv, const struct option *allowed, const char *help, request *wanted) {
  for (;;) {
    const char *argument = argv[optind];
    switch (getopt_long(argc, argv, "+:h", allowed, NULL)) {
      case 'f': wanted->format = optarg; break;
      case 'l': wanted->options.library_folder = optarg; break;
      case 'p': wanted->options.plugins_only = true; break;
      case 's': wanted->options.strict = true; break;
      case 't': wanted->options.tuner_mode = optarg; break;
      case 'h': return fputs(help, stdout) < 0;
      case ':': return arx_say(ARX_EXIT_USAGE, "%s needs a value; see `arx %s --help`", argument, argv[0]);
      case -1: return GO_ON;
      default: return arx_refuse(argv[0], argument);
    }
  }
}

static int apply(const arx_launch_options *options, arx_variables *variables) {
  if (options->strict && options->plugins_only)
    return arx_say(ARX_EXIT_USAGE, "--strict needs the interposer, which --plugins-only leaves out");
  arx_error error;
  return arx_set_environment(options, variables, &error) ? arx_say_error(&error) : 0;
}

int arx_command_run(int argc, char **argv) {
  request wanted = {0};
  int status = parse(argc, argv, known + 2, run_help, &wanted);
  if (status != GO_ON) return status;
  if (optind == argc) return arx_say(ARX_EXIT_USAGE, "no command to run; write `arx run -- COMMAND`");
  arx_variables variables;
  status = apply(&wanted.options, &variables);
  return status ? status : arx_become(argv + optind);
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
  request wanted = {.format = "shell"};
  int status = parse(argc, argv, known, env_help, &wanted);
  if (status != GO_ON) return status;
  if (optind < argc) return arx_refuse(argv[0], argv[optind]);
  bool docker = !strcmp(wanted.format, "docker");
  if (!docker && strcmp(wanted.format, "shell") != 0)
    return arx_say(ARX_EXIT_USAGE, "--format is \"%s\"; use shell or docker", wanted.format);
  arx_variables variables = {0};
  status = apply(&wanted.options, &variables);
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
