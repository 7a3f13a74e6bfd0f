#include "cli/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

/* Keeps the worst first. When the list is full, the new one replaces the last. */
doctor_finding *doctor_find(doctor_report *report, doctor_severity severity, const char *code,
                            const char *format, ...) {
  if (report->finding_count < DOCTOR_MAX_FINDINGS) report->finding_count++;
  doctor_finding *finding = &report->findings[report->finding_count - 1];
  for (; finding > report->findings && finding[-1].severity < severity; finding--) *finding = finding[-1];
  *finding = (doctor_finding){severity, code};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding->problem, sizeof finding->problem, format, arguments);
  va_end(arguments);
  if (severity > report->verdict) report->verdict = severity;
  return finding;
}
