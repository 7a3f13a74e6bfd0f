/* The report for scripts. Within a version, members may be added, but none is removed or changes meaning. */
#include <stdio.h>

#include "cli/doctor/json_writer.h"
#include "cli/doctor/report.h"

enum { FORMAT_VERSION = 1 };

static const char *unless_empty(const char *text) { return text[0] ? text : NULL; }

static void write_dotted(json_writer *json, const char *key, int major, int minor) {
  char text[32];
  snprintf(text, sizeof text, "%d.%d", major, minor);
  json_text(json, key, text);
}

static void write_gpu(json_writer *json, const doctor_gpu *gpu) {
  if (!gpu->count) {
    json_text(json, "gpu", NULL);
    return;
  }
  json_open(json, "gpu", '{');
  json_integer(json, "count", gpu->count);
  json_text(json, "name", gpu->name);
  write_dotted(json, "compute_capability", gpu->major, gpu->minor);
  write_dotted(json, "driver_cuda", gpu->cuda / 1000, gpu->cuda % 1000 / 10);
  json_integer(json, "memory_bytes", gpu->memory_bytes);
  json_close(json, '}');
}

static void write_libraries(json_writer *json, const doctor_libraries *libraries) {
  if (libraries->nccl_version) {
    json_open(json, "nccl", '{');
    json_text(json, "version", doctor_nccl_version(libraries->nccl_version).text);
    json_text(json, "path", libraries->nccl_path);
    json_close(json, '}');
  } else {
    json_text(json, "nccl", NULL);
  }
  json_open(json, "plugins", '[');
  for (const doctor_plugin *p = libraries->plugins; p < libraries->plugins + libraries->plugin_count; p++) {
    json_open(json, NULL, '{');
    json_text(json, "asked", p->asked);
    json_text(json, "path", unless_empty(p->path));
    json_text(json, "name", unless_empty(p->name));
    json_text(json, "why_not", unless_empty(p->why_not));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void write_device(json_writer *json, const arx_port *port) {
  json_open(json, NULL, '{');
  json_text(json, "device", port->device);
  json_integer(json, "port", port->number);
  json_text(json, "interface", unless_empty(port->netdev));
  json_integer(json, "root", port->root);
  json_flag(json, "up", port->up);
  json_flag(json, "selected", port->selected);
  json_real(json, "gbps", port->megabits / 1e3);
  json_integer(json, "mtu", port->mtu);
  json_open(json, "gids", '[');
  for (size_t i = 0; i < port->address_count; i++) {
    json_open(json, NULL, '{');
    json_integer(json, "index", port->addresses[i].gid_index);
    json_text(json, "address", arx_address_show(&port->addresses[i]).text);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_close(json, '}');
}

static void write_settings(json_writer *json, const doctor_settings *settings) {
  static const char *const origins[] = {"default", "environment", "file"};
  json_open(json, "settings", '{');
  for (const doctor_setting *s = settings->all; s < settings->all + settings->count; s++) {
    json_open(json, s->name, '{');
    json_text(json, "value", s->value);
    json_text(json, "origin", origins[s->origin]);
    json_text(json, "file", s->file);
    json_close(json, '}');
  }
  json_close(json, '}');
}

static void write_outcome(json_writer *json, const char *key, const doctor_outcome *outcome) {
  json_open(json, key, '{');
  json_text(json, "transport", doctor_transport_name(outcome->transport));
  json_text(json, "why", outcome->why);
  json_close(json, '}');
}

static void write_forecast(json_writer *json, const doctor_forecast *forecast) {
  json_open(json, "transports", '{');
  for (const doctor_configuration *c = forecast->all; c < forecast->all + DOCTOR_CONFIGURATIONS; c++) {
    json_open(json, c->name, '{');
    json_open(json, "changes", '{');
    for (const doctor_change *change = c->changes; change->name; change++)
      json_text(json, change->name, change->value);
    json_close(json, '}');
    json_text(json, "bootstrap_interface", unless_empty(c->bootstrap));
    write_outcome(json, "as_is", &c->direct);
    write_outcome(json, "under_arx_run", &c->under_run);
    json_close(json, '}');
  }
  json_close(json, '}');
}

static void write_cabling(json_writer *json, const doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  json_text(json, "shape", doctor_shape_name(report->shape.kind));
  json_flag(json, "order_follows_cables", report->shape.follows_cables);
  json_open(json, "boxes", '[');
  for (int rank = 0; rank < cabling->box_count; rank++) {
    const doctor_box *box = &cabling->boxes[report->shape.order[rank]];
    json_open(json, NULL, '{');
    json_text(json, "name", box->name);
    json_flag(json, "this_box", box == cabling->boxes);
    json_text(json, "runs", doctor_runs_name(box->runs));
    json_open(json, "routes", '[');
    for (const doctor_way *way = box->ways; way < box->ways + box->way_count; way++) {
      json_open(json, NULL, '[');
      for (int hop = 0; hop < way->hops; hop++) json_text(json, NULL, cabling->boxes[way->boxes[hop]].name);
      json_close(json, ']');
    }
    json_close(json, ']');
    json_integer(json, "paths", box->paths);
    json_text(json, "tuner", unless_empty(box->tuner));
    json_close(json, '}');
  }
  json_close(json, ']');
}

static void write_figures(json_writer *json, const doctor_figures *figures) {
  json_open(json, "figures", '{');
  json_real(json, "latency_us", figures->latency_us);
  json_open(json, "one_way_gbps", '[');
  for (int end = 0; end < 2; end++) json_real(json, NULL, figures->one_way_gbps[end]);
  json_close(json, ']');
  json_real(json, "both_ways_gbps", figures->both_ways_gbps);
  json_close(json, '}');
}

static void write_lane(json_writer *json, const doctor_report *report, const doctor_lane *lane) {
  static const char *const slowness[] = {"one-way", "both-ways", "latency"}; /* by DOCTOR_SLOW_* bit */
  json_open(json, NULL, '{');
  json_open(json, "ends", '[');
  for (const doctor_end *end = lane->ends; end < lane->ends + 2; end++) {
    json_open(json, NULL, '{');
    json_text(json, "box", report->cabling.boxes[end->box].name);
    json_text(json, "device", end->device);
    json_integer(json, "root", end->root);
    json_close(json, '}');
  }
  json_close(json, ']');
  json_flag(json, "rdma", lane->rdma);
  if (lane->rdma)
    json_integer(json, "mtu", lane->mtu);
  else
    json_text(json, "mtu", NULL);
  if (lane->figures.successes)
    write_figures(json, &lane->figures);
  else
    json_text(json, "figures", NULL);
  json_text(json, "why_no_figures", doctor_why_unmeasured(report, lane));
  json_open(json, "slow", '[');
  for (size_t bit = 0; bit < sizeof slowness / sizeof *slowness; bit++)
    if (doctor_lane_slowness(report, lane) >> bit & 1) json_text(json, NULL, slowness[bit]);
  json_close(json, ']');
  json_close(json, '}');
}

static void write_findings(json_writer *json, const doctor_report *report) {
  json_open(json, "findings", '[');
  for (const doctor_finding *f = report->findings; f < report->findings + report->finding_count; f++) {
    json_open(json, NULL, '{');
    json_text(json, "severity", doctor_severity_name(f->severity));
    json_text(json, "code", f->code);
    json_text(json, "problem", f->problem);
    json_text(json, "fix", f->fix);
    json_close(json, '}');
  }
  json_close(json, ']');
}

void doctor_print_json(const doctor_report *report) {
  json_writer writer = {0}, *json = &writer;
  int lanes[DOCTOR_MAX_LANES];
  json_open(json, NULL, '{');
  json_integer(json, "format_version", FORMAT_VERSION);
  json_text(json, "arx_version", ARX_VERSION);
  json_text(json, "box", report->cabling.boxes[0].name);
  json_text(json, "verdict", doctor_verdict_name(report->verdict));
  write_findings(json, report);
  write_gpu(json, &report->gpu);
  write_libraries(json, &report->libraries);
  if (report->pinning.memlock_bytes == UINT64_MAX)
    json_text(json, "memlock_bytes", NULL);
  else
    json_integer(json, "memlock_bytes", report->pinning.memlock_bytes);
  json_open(json, "devices", '[');
  for (size_t i = 0; i < report->devices.count; i++) write_device(json, &report->devices.ports[i]);
  json_close(json, ']');
  write_settings(json, &report->settings);
  write_forecast(json, &report->forecast);
  write_cabling(json, report);
  json_text(json, "why_no_rdma", doctor_why_no_rdma(report));
  json_open(json, "lanes", '[');
  doctor_lanes_in_order(report, lanes);
  for (int i = 0; i < report->cabling.lane_count; i++)
    write_lane(json, report, &report->cabling.lanes[lanes[i]]);
  json_close(json, ']');
  json_close(json, '}');
}
