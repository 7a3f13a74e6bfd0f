#include <stdio.h>
#include <string.h>

#include "cli/report/report.h"

enum { EXIT_DEGRADED = 3, EXIT_UNUSABLE = 4, INDENT = 12 };

const char *const arx_verdict_names[] = {"healthy", "degraded", "unusable"};

void arx_add_finding(arx_findings *findings, arx_severity severity, const char *code) {
  json_t **list = &findings->by_severity[severity];
  if (!*list) *list = json_array();
  findings->latest = json_pack("{ss ss ss ss}", "severity", severity ? arx_verdict_names[severity] : "note",
                               "code", code, "problem", "", "fix", "");
  if (json_array_append_new(*list, findings->latest)) findings->latest = NULL;
}

void arx_append_to_finding(arx_findings *findings, const char *field, const char *text) {
  const arx_line longer = arx_format("%s%s", arx_field_text(findings->latest, field), text);
  arx_json_set(findings->latest, field, arx_json_text(longer.text));
}

json_t *arx_report_new(int format_version, arx_findings *findings, json_t *body) {
  json_t *all = json_array();
  int verdict = ARX_NOTE;
  for (int severity = ARX_UNUSABLE; severity >= ARX_NOTE; severity--) {
    if (findings->by_severity[severity] && severity > verdict) verdict = severity;
    json_array_extend(all, findings->by_severity[severity]);
    json_decref(findings->by_severity[severity]);
  }
  *findings = (arx_findings){0};
  json_t *report = json_pack("{si ss ss so}", "format_version", format_version, "arx_version", ARX_VERSION,
                             "verdict", arx_verdict_names[verdict], "findings", all);
  if (!json_object_update_new(report, body)) return report;
  json_decref(report);
  return NULL;
}

void arx_print_findings(const json_t *report) {
  if (arx_field(report, "findings.0")) puts("\nFindings");
  ARX_EACH(finding, report, "findings") {
    arx_print_paragraph(INDENT, arx_fill(finding, "  {severity}").text,
                        arx_fill(finding, "{problem} [{code}]").text);
    arx_print_paragraph(INDENT, "       fix:", arx_fill(finding, "{fix}").text);
  }
  arx_print(report, "\nVerdict: {verdict}\n");
}

int arx_report_status(const json_t *report) {
  const char *verdict = arx_field_text(report, "verdict");
  if (!strcmp(verdict, arx_verdict_names[ARX_NOTE])) return 0;
  return strcmp(verdict, arx_verdict_names[ARX_DEGRADED]) ? EXIT_UNUSABLE : EXIT_DEGRADED;
}
