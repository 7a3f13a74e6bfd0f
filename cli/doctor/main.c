#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/examine.h"

enum { EXIT_DEGRADED = 3, EXIT_UNUSABLE = 4, DEFAULT_WAIT_S = 5, LONGEST_WAIT_S = 3600, MOST_GBPS = 100000 };

static const char help[] =
    "Usage: arx doctor [OPTION...]\n\n"
    "Checks this box, the cabling and the speed of every lane, and says which transport a job would get.\n"
    "Start it on every box at about the same time, in the job's environment. It takes under 10 seconds.\n\n"
    "  --json        Print the report as JSON\n"
    "  --boxes N     Expect N boxes: stop waiting once they are there, and fail if they are not\n"
    "  --wait S      Wait S seconds for the other boxes (5); the time limit moves with it\n"
    "  --min-gbps G  Call a lane slow if it carries less one way, whatever the others do\n"
    "  --no-measure  Send no test traffic\n\n"
    "Status: 0 healthy, 3 degraded, 4 unusable; 2 for bad usage, and 1 if there is no report.\n";

/* Whether argv[*at] is `name VALUE` or `name=VALUE`. A bad value sets `status`. */
static bool take_number(char **argv, int *at, const char *name, double least, double most, double *value,
                        int *status) {
  size_t length = strlen(name);
  const char *text = argv[*at];
  if (strncmp(text, name, length) != 0 || (text[length] && text[length] != '=')) return false;
  text = text[length] ? text + length + 1 : argv[++*at];
  char *end = NULL;
  if (text) *value = strtod(text, &end);
  if (end == text || *end || !(*value >= least && *value <= most))
    *status = arx_say(ARX_EXIT_USAGE, "%s needs a number from %g to %g", name, least, most);
  return true;
}

static int parse(int argc, char **argv, doctor_options *options) {
  double boxes = 0;
  int status = 0;
  *options = (doctor_options){.measures = true, .wait_s = DEFAULT_WAIT_S};
  for (int i = 1; i < argc && !status; i++) {
    if (!strcmp(argv[i], "--json"))
      options->json = true;
    else if (!strcmp(argv[i], "--no-measure"))
      options->measures = false;
    else if (!take_number(argv, &i, "--boxes", 1, DOCTOR_MAX_BOXES, &boxes, &status) &&
             !take_number(argv, &i, "--wait", 0, LONGEST_WAIT_S, &options->wait_s, &status) &&
             !take_number(argv, &i, "--min-gbps", 0, MOST_GBPS, &options->least_gbps, &status))
      status = arx_refuse(argv[0], argv[i]);
  }
  if (status) return status;
  options->boxes = (int)boxes;
  return options->boxes == boxes ? 0 : arx_say(ARX_EXIT_USAGE, "--boxes needs a whole number");
}

int arx_command_doctor(int argc, char **argv) {
  static const int statuses[] = {0, EXIT_DEGRADED, EXIT_UNUSABLE};
  doctor_options options;
  for (int i = 1; i < argc; i++)
    if (arx_is_help(argv[i])) return fputs(help, stdout) < 0;
  int status = parse(argc, argv, &options);
  if (status) return status;
  doctor_report *report = calloc(1, sizeof *report);
  if (!report) return arx_say(ARX_EXIT_FAILURE, "out of memory");
  report->options = options;
  doctor_examine(report);
  doctor_diagnose(report);
  (options.json ? doctor_print_json : doctor_print_text)(report);
  status = statuses[report->verdict];
  free(report);
  return status;
}
