#include <stdlib.h>

#include "cli/commands.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/examine.h"
#include "cli/options.h"

enum { EXIT_DEGRADED = 3, EXIT_UNUSABLE = 4, DEFAULT_WAIT_S = 5, LONGEST_WAIT_S = 3600, MOST_GBPS = 100000 };

static const char help[] =
    "Usage: arx doctor [OPTION...]\n\n"
    "Checks this box, the cabling and the speed of every lane, and says which transport a job would get.\n"
    "Start it on every box at about the same time, in the job's environment. It takes under 10 seconds.\n\n"
    "Status: 0 healthy, 3 degraded, 4 unusable; 2 for bad usage, and 1 if there is no report.\n\n";

static doctor_options parse(int argc, char **argv) {
  doctor_options given = {.wait_s = DEFAULT_WAIT_S};
  bool silent = false;
  const arx_option known[] = {
      {"json", NULL, "Print the report as JSON", arx_read_switch, &given.json},
      {"boxes", "N", "Expect N boxes: stop waiting once they are there, and fail if they are not",
       arx_read_whole, &given.boxes, 1, DOCTOR_MAX_BOXES},
      {"wait", "S", "Wait S seconds for the other boxes (5); the time limit moves with it", arx_read_real,
       &given.wait_s, 0, LONGEST_WAIT_S},
      {"min-gbps", "G", "Call a lane slow if it carries less one way, whatever the others do", arx_read_real,
       &given.least_gbps, 0, MOST_GBPS},
      {"no-measure", NULL, "Send no test traffic", arx_read_switch, &silent},
      {0}};
  arx_parse_options("doctor", argc, argv, help, known, "it finds the boxes by itself");
  given.measures = !silent;
  return given;
}

int arx_command_doctor(int argc, char **argv) {
  static const int statuses[] = {0, EXIT_DEGRADED, EXIT_UNUSABLE};
  const doctor_options options = parse(argc, argv);
  doctor_report *report = calloc(1, sizeof *report);
  if (!report) return arx_say(ARX_EXIT_FAILURE, "out of memory");
  report->options = options;
  doctor_examine(report);
  doctor_diagnose(report);
  int status = statuses[report->verdict];
  if (!options.json)
    doctor_print_text(report);
  else if (!doctor_print_json(report))
    status = arx_say(ARX_EXIT_FAILURE, "cannot write the report");
  free(report);
  return status;
}
