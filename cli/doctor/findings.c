#include "cli/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

void doctor_find_in_message(doctor_report *report, doctor_severity severity, const char *code,
                            const char *message, const char *usual_fix) {
  const char *cut = strrchr(message, ';');
  if (cut && cut[1] != ' ') cut = NULL;
  int length = (int)(cut ? (size_t)(cut - message) : strlen(message));
  doctor_finding *finding = doctor_find(report, severity, code, "%.*s", length, message);
  DOCTOR_FIX(finding, "%s", cut ? cut + 2 : usual_fix);
}
