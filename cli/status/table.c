/* The report for people. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/status/report.h"

enum { MOST_COLUMNS = 16, CELL_BYTES = 512 };

typedef struct table {
  const char *sides; /* 'l' or 'r' for each column */
  json_t *cells;     /* row by row */
} table;

static void cell(table *t, const char *format, ...) ARX_PRINTF(2);
static void cell(table *t, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  json_t *text = json_vsprintf(format, arguments);
  va_end(arguments);
  json_array_append_new(t->cells, text ? text : json_string("?"));
}

static table begin(const char *sides, const char *const *headings) {
  table t = {sides, json_array()};
  for (size_t i = 0; sides[i]; i++) cell(&t, "%s", headings[i]);
  return t;
}

static int width_of(const char *text) {
  int characters = 0;
  for (; *text; text++) characters += (*text & 0xc0) != 0x80;
  return characters;
}

/* A table with only its headings prints nothing. */
static void end(table *t) {
  size_t columns = strlen(t->sides), count = json_array_size(t->cells);
  int widths[MOST_COLUMNS] = {0}, owed = 0;
  for (size_t i = 0; i < count; i++) {
    int width = width_of(json_string_value(json_array_get(t->cells, i)));
    if (width > widths[i % columns]) widths[i % columns] = width;
  }
  for (size_t i = 0; i < count && count > columns; i++) {
    const char *text = json_string_value(json_array_get(t->cells, i));
    int padding = widths[i % columns] - width_of(text), before = t->sides[i % columns] == 'r' ? padding : 0;
    owed += 2 + before;
    if (*text) printf("%*s%s", owed, "", text), owed = 0;
    owed += padding - before;
    if (i % columns == columns - 1) putchar('\n'), owed = 0;
  }
  json_decref(t->cells);
}

typedef struct size_text {
  char text[32];
} size_text;

static size_text size_of(const json_t *object, const char *name) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_text size = {"-"};
  double amount = status_number(object, name);
  size_t unit = 0;
  while (amount >= 1024) amount /= 1024, unit++;
  if (json_is_number(json_object_get(object, name)))
    snprintf(size.text, sizeof size.text, "%.*f %s", amount != (int)amount, amount, units[unit]);
  return size;
}

static void number(table *t, const json_t *object, const char *name, int decimals) {
  if (json_is_number(json_object_get(object, name)))
    cell(t, "%.*f", decimals, status_number(object, name));
  else
    cell(t, "-");
}

static void print_processes(const json_t *report) {
  table t =
      begin("lrlllrr", (const char *[]){"box", "pid", "program", "state", "link", "relayed", "reroutes"});
  puts("Processes");
  STATUS_EACH(process, report, "processes") {
    const json_t *counters = json_object_get(process, "counters");
    cell(&t, "%s", status_text(process, "box"));
    number(&t, process, "pid", 0);
    cell(&t, "%s", status_text(process, "program"));
    cell(&t, "%s", status_text(process, "state"));
    cell(&t, "%s", status_text(process, "link"));
    cell(&t, "%s", size_of(counters, "relayed_bytes").text);
    number(&t, counters, "reroutes", 0);
  }
  end(&t);
}

static void lane_row(table *t, const json_t *process, const json_t *lane, const char *state) {
  cell(t, "%s", status_text(process, "box"));
  number(t, process, "pid", 0);
  cell(t, "%s", status_text(lane, "device"));
  cell(t, "%s", status_text(lane, "peer_box"));
  cell(t, "%s", state);
  number(t, lane, "sent_gbps", 2);
  number(t, lane, "received_gbps", 2);
  cell(t, "%s", size_of(lane, "sent_bytes").text);
  cell(t, "%s", size_of(lane, "received_bytes").text);
  number(t, lane, "faults", 0);
}

static void print_lanes(const json_t *report) {
  const char *headings[] = {"box",      "pid",     "device", "to",       "state",
                            "Gb/s out", "Gb/s in", "sent",   "received", "faults"};
  table t = begin("lrlllrrrrr", headings);
  STATUS_EACH(process, report, "processes") {
    STATUS_EACH(lane, process, "lanes") lane_row(&t, process, lane, "up");
    STATUS_EACH(lane, process, "lost_lanes") {
      lane_row(&t, process, lane, json_is_true(json_object_get(lane, "cable_out")) ? "cable out" : "lost");
    }
  }
  puts(json_array_size(t.cells) > strlen(t.sides) ? "\nLanes" : "\nNo lanes");
  end(&t);
}

static void state_of_rank(table *t, const json_t *rank) {
  const json_t *waiting = json_object_get(rank, "waiting");
  char whom[CELL_BYTES] = "";
  STATUS_EACH(other, waiting, "for") {
    arx_append(whom, sizeof whom, "%s%.0f", *whom ? ", " : " for ", json_number_value(other));
  }
  if (json_is_object(waiting))
    cell(t, "waits%s in call %.0f (%.1f s)", whom, status_number(waiting, "number"),
         status_number(waiting, "seconds"));
  else
    cell(t, "%s", status_text(rank, "state"));
}

static void print_communicator(const json_t *communicator) {
  const char *headings[] = {"rank",   "box", "one-shot", "two-shot", "scatter",
                            "gather", "MoE", "reduce",   "NCCL",     "state"};
  bool limited = json_is_number(json_object_get(communicator, "one_shot_bytes"));
  printf("\nCommunicator %.8s: one shot %s%s, chunks up to %s\n", status_text(communicator, "id"),
         limited ? "up to " : "at any size", limited ? size_of(communicator, "one_shot_bytes").text : "",
         size_of(communicator, "chunk_bytes").text);
  table t = begin("rlrrrrrrrl", headings);
  double coded = 0, decoded = 0;
  STATUS_EACH(rank, communicator, "ranks") {
    number(&t, rank, "rank", 0);
    cell(&t, "%s", status_text(rank, "box"));
    for (int i = 0; i < ARX_CALL_PATHS; i++) number(&t, json_object_get(rank, "calls"), status_paths[i], 0);
    state_of_rank(&t, rank);
    coded += status_number(rank, "coded_bytes");
    decoded += status_number(rank, "decoded_bytes");
  }
  end(&t);
  if (decoded > 0)
    printf("  Coded blocks took %.3f of their %.1f MiB.\n", coded / decoded, decoded / (1 << 20));
}

void status_print_table(const json_t *report) {
  print_processes(report);
  print_lanes(report);
  STATUS_EACH(communicator, report, "communicators") print_communicator(communicator);
  STATUS_EACH(process, report, "processes") {
    double more = status_number(process, "communicators_left_out");
    if (more > 0)
      printf("\nProcess %.0f on %s has %.0f more communicators than its answer holds.\n",
             status_number(process, "pid"), status_text(process, "box"), more);
  }
  STATUS_EACH(finding, report, "findings") {
    printf("\n%s [%s] %s\n  Fix: %s\n", status_text(finding, "severity"), status_text(finding, "code"),
           status_text(finding, "problem"), status_text(finding, "fix"));
  }
  printf("\nVerdict: %s\n", status_text(report, "verdict"));
}
