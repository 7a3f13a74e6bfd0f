/* The report for a terminal: a summary of the file. */
#include <stdio.h>
#include <string.h>

#include "cli/bug_report/bug_report.h"
#include "cli/doctor/doctor.h"

static void print_boxes(const json_t *report) {
  arx_text_table table = arx_table_begin("box|GPU|CUDA driver|NCCL|doctor's verdict");
  const json_t *own = NULL;
  ARX_EACH(box, report, "steps.doctor.boxes") {
    arx_table_fill(&table, box,
                   "{box}|{result.gpu.name}|{result.gpu.driver_cuda}|{result.nccl.version}|{result.verdict}");
    if (json_equal(arx_field(box, "box"), arx_field(report, "box"))) own = arx_field(box, "result");
  }
  if (arx_table_has_rows(&table)) putchar('\n');
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
  if (!own) return;
  arx_print(own, "\nCabling: {shape}\n");
  doctor_print_diagram(own);
  doctor_print_lanes(own);
}

static void print_exactness(const json_t *result) {
  arx_text_table table = arx_table_begin("back end|ended|>cases checked|>wrong values");
  json_t *runs = arx_field(result, "worlds.0.backends"), *run;
  const char *name;
  json_object_foreach(runs, name, run) {
    int cases = 0;
    ARX_EACH(row, result, "rows") cases += !strcmp(arx_field_text(row, "backend"), name);
    arx_table_cell(&table, "%s", name);
    arx_table_fill(&table, run, "{state}");
    arx_table_cell(&table, "%d", cases);
    arx_table_fill(&table, run, cases ? "{wrong}" : "-");
  }
  if (arx_table_has_rows(&table))
    printf("\nExactness%s\n", arx_field(result, "boxes.2") ? "" : " (two boxes cannot show a sum's order)");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

/* The back end's row of that size, unless it has wrong values; or NULL. */
static const json_t *row_of(const json_t *result, const char *backend, const json_t *bytes) {
  ARX_EACH(row, result, "rows") {
    if (!strcmp(arx_field_text(row, "backend"), backend) && json_equal(arx_field(row, "bytes"), bytes) &&
        !arx_field_number(row, "wrong"))
      return row;
  }
  return NULL;
}

static void print_speed(const json_t *result) {
  arx_text_table table =
      arx_table_begin(">size|>arx us|>arx busbw GB/s|>NCCL on the plugin us|>NCCL alone us|>arx/NCCL alone");
  double largest = 0;
  ARX_EACH(row, result, "rows") {
    const json_t *bytes = arx_field(row, "bytes");
    if (json_number_value(bytes) <= largest) continue; /* each back end goes through the sizes in order */
    largest = json_number_value(bytes);
    const json_t *own = row_of(result, "arx", bytes), *stock = row_of(result, "nccl", bytes);
    arx_table_fill(&table, row, "{bytes:size}");
    arx_table_fill(&table, own, "{median_us:1}|{busbw_gb_s:2}");
    arx_table_fill(&table, row_of(result, "plugin", bytes), "{median_us:1}");
    arx_table_fill(&table, stock, "{median_us:1}");
    arx_table_cell(
        &table, own && stock ? "%.2f" : "-",
        own && stock ? arx_field_number(own, "median_us") / arx_field_number(stock, "median_us") : 0);
  }
  if (arx_table_has_rows(&table)) puts("\nSpeed of an all-reduce");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

void bug_report_print(const json_t *report) {
  json_t *steps = arx_field(report, "steps"), *step;
  const char *name;
  arx_print(report, "arx {arx_version} on {box}, {date}\n");
  print_boxes(report);
  print_exactness(arx_field(steps, "exactness.boxes.0.result"));
  print_speed(arx_field(steps, "speed.boxes.0.result"));
  puts("\nSteps");
  json_object_foreach(steps, name, step) {
    const arx_line lead = arx_format("  %-11s", name);
    arx_print_paragraph((int)strlen(lead.text), lead.text,
                        arx_fill(step, arx_field(step, "why") ? "{state}: {why}" : "{state}").text);
  }
  arx_print_findings(report);
}
