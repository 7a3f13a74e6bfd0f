/* Runs every check on what the examination found. */
#include "cli/doctor/findings.h"

void doctor_diagnose(doctor_report *report) {
  report->shape = doctor_shape_of(&report->cabling);
  report->standard = doctor_standard_of(&report->cabling, (float)report->options.least_gbps);
  doctor_check_box(report);
  doctor_check_bootstrap(report);
  doctor_check_tuner(report);
  doctor_check_notices(report);
  doctor_check_adapters(report);
  if (report->fabric_error.status) return;
  doctor_check_fabric(report);
  doctor_check_ports(report);
}
