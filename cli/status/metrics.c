#include <stdio.h>
#include <string.h>

#include "cli/status/status.h"

/* Where in the report a metric's samples are: one for each element of `array`. If `inner_array` is set, each
 * of those elements has an array of that name, and its elements give the samples instead. The labels are
 * patterns for arx_fill. */
typedef struct source {
  const char *array, *labels, *inner_array, *inner_labels;
} source;

#define PROCESSES "processes", "box={box:quoted},process={id:quoted}"
#define COMMUNICATORS "communicators", "communicator={id:quoted}"

static const source processes = {PROCESSES}, communicators = {COMMUNICATORS};
static const source states = {PROCESSES ",pid={pid:quoted},program={program:quoted},state={state:quoted}"};
static const source ports = {PROCESSES, "ports", ",device={device:quoted},interface={interface:quoted}"};
static const source lanes = {PROCESSES, "lanes",
                             ",lane={number:quoted},device={device:quoted},peer_box={peer_box:quoted}"};
static const source ranks = {COMMUNICATORS, "ranks", ",rank={rank:quoted},box={box:quoted}"};

typedef struct metric {
  const char *name; /* a name that ends in _total is a counter, and any other a gauge */
  const source *source;
  const char *field; /* holds the value. An object gives a sample for each key, with the label `path` */
  const char *help;
  const char *if_null; /* the value if the field is missing or null; NULL for no sample */
} metric;

/* No process has a field `info`, so process_info always gets its `if_null` value, 1. */
static const metric metrics[] = {
    {"process_info", &states, "info", "A process on the fabric, and its state.", "1"},
    {"pinned_bytes", &processes, "counters.pinned_bytes", "Pinned memory in the fabric's own buffers."},
    {"flows", &processes, "counters.flows", "Connections that are open."},
    {"relayed_bytes_total", &processes, "counters.relayed_bytes", "Bytes forwarded for other processes."},
    {"copied_bytes_total", &processes, "counters.copied_bytes", "Received by copy, not by a direct write."},
    {"lanes_lost_total", &processes, "counters.lanes_lost", "Lanes that have closed, for whatever reason."},
    {"reroutes_total", &processes, "counters.reroutes", "Times that a connection moved to another route."},
    {"port_up", &ports, "up", "Whether the port has a carrier and an address."},
    {"lane_sent_bytes_total", &lanes, "sent_bytes", "Sent on the lane, relayed bytes included."},
    {"lane_received_bytes_total", &lanes, "received_bytes", "Received on the lane."},
    {"lane_faults_total", &lanes, "faults", "Earlier lanes from this device to that box that failed."},
    {"one_shot_bytes", &communicators, "one_shot_bytes", "The largest one-shot all-reduce.", "+Inf"},
    {"chunk_bytes", &communicators, "chunk_bytes", "The most that a collective sends at a time."},
    {"coded_bytes_total", &ranks, "coded_bytes", "Compressed bytes that the rank has received."},
    {"decoded_bytes_total", &ranks, "decoded_bytes", "The size of those bytes once decompressed."},
    {"calls_total", &ranks, "calls", "The rank's calls, by the path that they took."},
    {"wait_seconds", &ranks, "waiting.seconds", "How long the rank has waited in its call.", "0"}};

static void declare(const char *name, const char *help) {
  const char *type = strstr(name, "_total") ? "counter" : "gauge";
  printf("# HELP arx_%s %s\n# TYPE arx_%s %s\n", name, help, name, type);
}

static void print_samples(const metric *m, const json_t *object, const char *labels, const char *more) {
  json_t *value = arx_field(object, m->field), *count;
  const char *key;
  if (m->source == &ranks && !json_object_size(arx_field(object, "calls"))) return; /* no reply from it */
  json_object_foreach(value, key, count)
      printf("arx_%s{%s%s,path=\"%s\"} %.17g\n", m->name, labels, more, key, json_number_value(count));
  if (value && !json_is_object(value))
    printf("arx_%s{%s%s} %.17g\n", m->name, labels, more, arx_field_number(object, m->field));
  if (!value && m->if_null) printf("arx_%s{%s%s} %s\n", m->name, labels, more, m->if_null);
}

static void print_findings(const json_t *report) {
  json_t *counts = json_object(), *count;
  const char *code;
  ARX_EACH(finding, report, "findings") {
    code = arx_field_text(finding, "code");
    arx_json_set(counts, code, json_real(arx_field_number(counts, code) + 1));
  }
  declare("findings", "Things that are wrong, by their code.");
  json_object_foreach(counts, code, count)
      printf("arx_findings{code=\"%s\"} %.0f\n", code, json_number_value(count));
  json_decref(counts);
  declare("verdict", "1 for the current verdict, and 0 for the others.");
  for (int verdict = ARX_NOTE; verdict <= ARX_UNUSABLE; verdict++)
    printf("arx_verdict{verdict=\"%s\"} %d\n", arx_verdict_names[verdict],
           !strcmp(arx_verdict_names[verdict], arx_field_text(report, "verdict")));
}

void status_print_metrics(const json_t *report) {
  print_findings(report);
  for (const metric *m = metrics; m < metrics + sizeof metrics / sizeof *metrics; m++) {
    declare(m->name, m->help);
    ARX_EACH(outer, report, m->source->array) {
      const arx_line labels = arx_fill(outer, m->source->labels);
      if (m->source->inner_array) {
        ARX_EACH(inner, outer, m->source->inner_array) {
          print_samples(m, inner, labels.text, arx_fill(inner, m->source->inner_labels).text);
        }
      } else {
        print_samples(m, outer, labels.text, "");
      }
    }
  }
}
