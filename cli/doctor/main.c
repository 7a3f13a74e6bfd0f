#include "cli/commands.h"
#include "cli/doctor/doctor.h"
#include "cli/options.h"

enum { DEFAULT_WAIT_S = 5, MAX_WAIT_S = 3600, DIGITS = 5 };

static const char help[] =
    "Usage: arx doctor [OPTION...]\n\n"
    "Checks this box, the cabling and the speed of every lane, and says which transport a job would get.\n"
    "Start it on every box at about the same time, in the job's environment. It takes under 10 "
    "seconds.\n\n" ARX_REPORT_STATUS_HELP;

int arx_command_doctor(int argc, char **argv) {
  static doctor_facts facts;
  doctor_options *given = &facts.options;
  given->wait_s = DEFAULT_WAIT_S;
  const arx_option known[] = {
      {"json", NULL, "Print the report as JSON", arx_read_switch, &given->json},
      {"boxes", "N", "Expect N boxes: stop waiting once they are there, and fail if they are not",
       arx_read_whole, &given->boxes, 1, ARX_MAX_BOXES},
      {"wait", "S", "Wait S seconds for the other boxes (5)", arx_read_real, &given->wait_s, 0, MAX_WAIT_S},
      {"min-gbps", "G", "Report a lane as slow if it carries under G Gb/s in one direction", arx_read_real,
       &given->min_gbps, 0, DOCTOR_MAX_GBPS},
      {"no-measure", NULL, "Send no test traffic", arx_read_switch, &given->no_measure},
      {0}};
  arx_parse_options("doctor", argc, argv, help, known, "it finds the boxes by itself");
  doctor_examine(&facts);
  json_t *report = doctor_report(&facts);
  if (!report) return arx_say(ARX_EXIT_FAILURE, "out of memory");
  int status = arx_report_status(report);
  if (given->json) return arx_json_write(report, DIGITS, stdout) ? ARX_EXIT_FAILURE : status;
  doctor_print_text(report);
  json_decref(report);
  return status;
}
