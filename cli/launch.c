/* `arx run` and `arx env`. Both build the same environment: one runs a program in it, the other prints it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/environment.h"
#include "cli/job/job.h"
#include "cli/options.h"

static const char run_help[] =
    "Usage: arx run [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
    "Runs COMMAND in place of this process. NCCL uses arx's plugins, and arx's kernels do all-reduce,\n"
    "reduce-scatter, all-gather, broadcast and all-to-all. Start every rank of a job with the same "
    "options.\n\n"
    "With --boxes, run the same command on each box. arx finds the others, sets RANK, MASTER_ADDR and\n"
    "the like, and stops all boxes if one fails. It adds the multi-node flags of vLLM, SGLang, torchrun,\n"
    "accelerate and Lightning Fabric, also where a script starts them.\n\n";

static const char env_help[] =
    "Usage: arx env [OPTION...]\n\n"
    "Prints the variables that `arx run` would set, for workers that something else starts.\n\n";

static arx_launch_options wanted;
static const char *format = "shell";

static job_options job = {.wait_s = 300, .silence_s = 120, .grace_s = 10, .stop_grace_s = 60, .head = ""};
static const char *needs_boxes; /* the name of a given option that has no use without --boxes */
enum { LONGEST_S = 86400 };

static void read_job_option(const arx_option *option, const char *text) {
  needs_boxes = option->name;
  (option->max ? arx_read_whole : arx_read_text)(option, text);
  if (!strcmp(option->name, "grace")) job.stop_grace_s = job.grace_s;
}

/* clang-format off */
#define SHARED_OPTIONS \
    {"plugins-only", NULL, "Leave the interposer out: NCCL does every sum, over arx's net plugin", \
     arx_read_switch, &wanted.plugins_only}, \
    {"strict", NULL, "Make a float sum that cannot follow arx's sum rule an error", arx_read_switch, \
     &wanted.strict}, \
    {"deterministic", NULL, "Make vLLM and SGLang give the same tokens on every server; implies --strict", \
     arx_read_switch, &wanted.deterministic}, \
    {"overlap", NULL, "Run the sums of vLLM and SGLang beside their compute", arx_read_switch, \
     &wanted.overlap}, \
    {"tuner", "MODE", "What the tuner pins for NCCL's own calls: repeatable, invariant or off", \
     arx_read_text, &wanted.tuner_mode}
/* clang-format on */

static const arx_option run_options[] = {
    SHARED_OPTIONS,
    {"boxes", "N", "Wait for N boxes, and run COMMAND on them as one job", arx_read_whole, &job.boxes, 2,
     JOB_MAX_BOXES},
    {"head", "BOX", "The box that gets rank 0; by default the first by name", read_job_option, &job.head},
    {"wait", "S", "Seconds to wait for all boxes to come (300)", read_job_option, &job.wait_s, 1, LONGEST_S},
    {"silence", "S", "Seconds after which a box that no longer answers ends the job (120)", read_job_option,
     &job.silence_s, 2, LONGEST_S},
    {"grace", "S", "Seconds from the head's exit to SIGTERM, and then to SIGKILL (10; after a signal, 60)",
     read_job_option, &job.grace_s, 0, LONGEST_S},
    {0}};

static const arx_option env_options[] = {
    {"format", "FORMAT", "shell (the default), for eval \"$(arx env)\"; or docker, for --env-file",
     arx_read_text, &format},
    {"lib-dir", "DIR", "Where the workers will see arx's libraries, if not where they are here",
     arx_read_text, &wanted.library_folder},
    SHARED_OPTIONS,
    {0}};

static int set_environment(arx_variables *variables) {
  const char *needs_interposer = wanted.strict ? "--strict" : NULL;
  if (wanted.overlap || arx_is_on(ARX_SET_OVERLAP)) needs_interposer = "--overlap";
  if (wanted.deterministic || arx_is_on(ARX_SET_DETERMINISTIC)) needs_interposer = "--deterministic";
  if (needs_interposer && wanted.plugins_only)
    return arx_say(ARX_EXIT_USAGE, "%s needs the interposer, which --plugins-only leaves out",
                   needs_interposer);
  arx_error error;
  return arx_set_environment(&wanted, variables, &error) ? arx_say_error(&error) : 0;
}

int arx_command_run(int argc, char **argv) {
  if (argc > 3 && !strcmp(argv[1], JOB_STAND_IN)) return job_stand_in(argv + 2);
  const int first = arx_parse_options("run", argc, argv, run_help, run_options, NULL);
  if (first == argc) return arx_say(ARX_EXIT_USAGE, "no command to run; write `arx run -- COMMAND`");
  if (needs_boxes && !job.boxes) return arx_say(ARX_EXIT_USAGE, "--%s needs --boxes", needs_boxes);
  wanted.finds_boxes = job.boxes;
  job.request.plugins_only = wanted.plugins_only;
  arx_variables variables;
  const int status = set_environment(&variables);
  if (status) return status;
  return job.boxes ? job_run(&job, argv + first) : job_run_alone(argv + first);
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
  arx_parse_options("env", argc, argv, env_help, env_options, "`arx run` takes a command");
  bool docker = !strcmp(format, "docker");
  if (!docker && strcmp(format, "shell") != 0)
    return arx_say(ARX_EXIT_USAGE, "--format is \"%s\"; use shell or docker", format);
  arx_variables variables = {0};
  int status = set_environment(&variables);
  for (int i = 0; !status && i < variables.count; i++) {
    const char *name = variables.names[i], *value = getenv(name);
    if (!docker)
      print_for_shell(name, value);
    else if (value && strchr(value, '\n'))
      status = arx_say(ARX_EXIT_USAGE, "%s holds a line break, which an env file cannot contain", name);
    else
      printf("%s=%s\n", name, value ? value : ""); /* Docker takes quotes as part of the value */
  }
  return status;
}
