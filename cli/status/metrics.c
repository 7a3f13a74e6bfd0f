/* The report in Prometheus's text format. */
#include <stdio.h>
#include <string.h>

#include "cli/status/report.h"

typedef struct metric {
  const char *name, *type;
  const char *member; /* of the report's object that has its value */
  const char *help;
} metric;

/* NOLINTBEGIN(bugprone-macro-parentheses): `m` is a name that it declares */
#define EACH_METRIC(m, list) \
  for (const metric *m = (list); (m) < (list) + sizeof(list) / sizeof *(list) && declare(m); (m)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool declare(const metric *m) {
  printf("# HELP arx_%s %s\n# TYPE arx_%s %s\n", m->name, m->help, m->name, m->type);
  return true;
}

/* A text can hold no line feed, which would need an escape too. */
static void label(char before, const char *name, const json_t *value) {
  printf("%c%s=\"", before, name);
  if (json_is_integer(value)) printf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
  for (const char *at = json_string_value(value); at && *at; at++) {
    if (*at == '"' || *at == '\\') putchar('\\');
    putchar(*at);
  }
  putchar('"');
}

static void also(const char *name, const json_t *object, const char *member) {
  label(',', name, json_object_get(object, member));
}

static void of_process(const metric *m, const json_t *process) {
  printf("arx_%s", m->name);
  label('{', "box", json_object_get(process, "box"));
  also("process", process, "id");
}

static void of_communicator(const metric *m, const json_t *communicator, const json_t *rank) {
  printf("arx_%s", m->name);
  label('{', "communicator", json_object_get(communicator, "id"));
  if (rank) also("rank", rank, "rank"), also("box", rank, "box");
}

static void value(double number) { printf("} %.17g\n", number); }

static void print_processes(const json_t *report) {
  static const metric info = {"process_info", "gauge", NULL, "A process on the fabric, and its state."};
  static const metric port_up = {"port_up", "gauge", NULL, "Whether the port has a carrier and an address."};
  static const metric counters[] = {
      {"pinned_bytes", "gauge", "pinned_bytes", "The fabric's own buffers."},
      {"flows", "gauge", "flows", "Connections that are open."},
      {"relayed_bytes_total", "counter", "relayed_bytes", "Passed on for others."},
      {"copied_bytes_total", "counter", "copied_bytes", "Received by copy, and not by a direct write."},
      {"lanes_lost_total", "counter", "lanes_lost", "Lanes that have ended, for whatever reason."},
      {"reroutes_total", "counter", "reroutes", "Times that a connection moved to another route."}};
  declare(&info);
  STATUS_EACH(process, report, "processes") {
    of_process(&info, process);
    also("pid", process, "pid"), also("program", process, "program"), also("state", process, "state");
    value(1);
  }
  EACH_METRIC(m, counters) {
    STATUS_EACH(process, report, "processes") {
      const json_t *count = json_object_get(json_object_get(process, "counters"), m->member);
      if (count) of_process(m, process), value(json_number_value(count));
    }
  }
  declare(&port_up);
  STATUS_EACH(process, report, "processes") {
    STATUS_EACH(port, process, "ports") {
      of_process(&port_up, process);
      also("device", port, "device"), also("interface", port, "interface");
      value(json_is_true(json_object_get(port, "up")));
    }
  }
}

static void print_lanes(const json_t *report) {
  static const metric metrics[] = {
      {"lane_sent_bytes_total", "counter", "sent_bytes", "Sent on the lane, relayed bytes included."},
      {"lane_received_bytes_total", "counter", "received_bytes", "Received on the lane."},
      {"lane_faults_total", "counter", "faults", "Earlier lanes from this device to that box that failed."}};
  EACH_METRIC(m, metrics) {
    STATUS_EACH(process, report, "processes") {
      STATUS_EACH(lane, process, "lanes") {
        of_process(m, process);
        also("lane", lane, "number"), also("device", lane, "device"), also("peer_box", lane, "peer_box");
        value(status_number(lane, m->member));
      }
    }
  }
}

static void print_communicators(const json_t *report) {
  static const metric thresholds[] = {
      {"one_shot_bytes", "gauge", "one_shot_bytes", "The largest all-reduce that takes one exchange."},
      {"chunk_bytes", "gauge", "chunk_bytes", "The largest piece that a round moves."}};
  static const metric coding[] = {
      {"coded_bytes_total", "counter", "coded_bytes", "The coded blocks that have come for the rank."},
      {"decoded_bytes_total", "counter", "decoded_bytes", "What those blocks would have taken raw."}};
  static const metric calls = {"calls_total", "counter", NULL,
                               "The rank's calls, by the path that they took."};
  static const metric wait = {"wait_seconds", "gauge", NULL, "How long the rank has waited in its call."};
  EACH_METRIC(m, thresholds) {
    STATUS_EACH(communicator, report, "communicators") {
      const json_t *bytes = json_object_get(communicator, m->member);
      of_communicator(m, communicator, NULL);
      json_is_null(bytes) ? (void)puts("} +Inf") : value(json_number_value(bytes));
    }
  }
  EACH_METRIC(m, coding) {
    STATUS_EACH(communicator, report, "communicators") {
      STATUS_EACH(rank, communicator, "ranks") {
        const json_t *bytes = json_object_get(rank, m->member);
        if (!json_is_null(bytes)) of_communicator(m, communicator, rank), value(json_number_value(bytes));
      }
    }
  }
  declare(&calls);
  STATUS_EACH(communicator, report, "communicators") {
    STATUS_EACH(rank, communicator, "ranks") {
      const char *path;
      json_t *count;
      json_object_foreach(json_object_get(rank, "calls"), path, count) {
        of_communicator(&calls, communicator, rank);
        printf(",path=\"%s\"", path);
        value(json_number_value(count));
      }
    }
  }
  declare(&wait);
  STATUS_EACH(communicator, report, "communicators") {
    STATUS_EACH(rank, communicator, "ranks") {
      if (!json_object_size(json_object_get(rank, "calls"))) continue;
      of_communicator(&wait, communicator, rank);
      value(status_number(json_object_get(rank, "waiting"), "seconds"));
    }
  }
}

static void print_findings(const json_t *report) {
  json_t *counts = json_object(), *count;
  const char *code;
  STATUS_EACH(finding, report, "findings") {
    code = status_text(finding, "code");
    arx_json_set(counts, code, json_real(status_number(counts, code) + 1));
  }
  declare(&(metric){"findings", "gauge", NULL, "Things that are wrong, by their code."});
  json_object_foreach(counts, code, count)
      printf("arx_findings{code=\"%s\"} %.0f\n", code, json_number_value(count));
  json_decref(counts);
  declare(&(metric){"verdict", "gauge", NULL, "1 for the verdict that holds, and 0 for the others."});
  for (int verdict = STATUS_HEALTHY; verdict <= STATUS_UNUSABLE; verdict++)
    printf("arx_verdict{verdict=\"%s\"} %d\n", status_verdicts[verdict],
           !strcmp(status_verdicts[verdict], status_text(report, "verdict")));
}

void status_print_metrics(const json_t *report) {
  print_findings(report);
  print_processes(report);
  print_lanes(report);
  print_communicators(report);
}
