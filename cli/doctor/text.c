/* The report for a terminal. It ends with the findings, since those stay on the screen. */
#include <stdio.h>
#include <string.h>

#include "cli/doctor/doctor.h"

/* Prints `pattern` if the object has the field, and `otherwise` if it does not. */
static void print_if(const json_t *object, const char *field, const char *pattern, const char *otherwise) {
  arx_print(object, arx_field(object, field) ? pattern : otherwise);
}

static void print_software(const json_t *report) {
  arx_print(report, "arx {arx_version} on {box}\n");
  print_if(report, "gpu",
           "  GPU      {gpu.count} x {gpu.name}, compute capability {gpu.compute_capability}, "
           "{gpu.memory_bytes:size}, driver for CUDA {gpu.driver_cuda}\n",
           "  GPU      none\n");
  print_if(report, "nccl", "  NCCL     {nccl.version}, {nccl.path}\n", "  NCCL     not found\n");
  ARX_EACH(box, report, "boxes") {
    if (!arx_field_number(box, "this_box")) continue;
    const json_t *versions = json_array_get(arx_field(report, "versions"), box_index);
    print_if(versions, "driver", "  driver   {driver} {driver_version}\n", "");
    print_if(versions, "gpu_driver", "  driver   nvidia {gpu_driver}\n", "");
    print_if(box, "tuner", "  tuner    {tuner}\n", "");
  }
  print_if(report, "memlock_bytes", "  memlock  {memlock_bytes:size}\n", "  memlock  unlimited\n");
}

static void print_devices(const json_t *report) {
  arx_text_table table = arx_table_begin("device|port|interface|root|state|Gb/s|MTU|RoCE v2 GIDs");
  ARX_EACH(device, report, "devices") {
    const char *state = arx_field_number(device, "selected") ? "up" : "left out";
    arx_table_fill(&table, device, "{device}|{port}|{interface}|{root}");
    arx_table_cell(&table, "%s", arx_field_number(device, "up") ? state : "down");
    arx_table_fill(&table, device, arx_field(device, "gids.0") ? "{gbps}|{mtu}" : "{gbps}|{mtu}|none");
    ARX_EACH(gid, device, "gids") {
      arx_table_fill(&table, gid, gid_index ? "|||||||{index}: {address}" : "{index}: {address}");
    }
  }
  print_if(report, "devices.0", "\nRDMA devices\n", "\nRDMA devices: none\n");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

/* Lists the counters that are not 0, with both readings where those differ. */
static void print_adapter(const json_t *device) {
  arx_line line = {""};
#define ADD(object, pattern) ARX_APPEND(line.text, "%s", arx_fill(object, pattern).text)
  if (arx_field(device, "firmware")) ADD(device, "firmware {firmware}; ");
  if (arx_field(device, "pcie")) ADD(device, "PCIe {pcie.gts} GT/s x{pcie.width}; ");
  json_t *counters = arx_field(device, "counters"), *counter;
  const char *name;
  int listed = 0;
  json_object_foreach(counters, name, counter) {
    const double before = arx_field_number(counter, "before"), after = arx_field_number(counter, "after");
    if (!before && !after) continue;
    ARX_APPEND(line.text, "%s%s=", listed++ ? ", " : "", name);
    ADD(counter, before == after ? "{before}" : "{before}->{after}");
  }
  if (!listed) ARX_APPEND(line.text, json_object_size(counters) ? "all counters are 0" : "no counters");
  const arx_line lead = arx_format("  %-16s ", arx_field_text(device, "device"));
  arx_print_paragraph((int)strlen(lead.text), lead.text, line.text);
}

static void print_settings(json_t *settings) {
  const char *name;
  json_t *setting;
  puts("\nSettings (the rest have their defaults, which `arx settings` lists)");
  json_object_foreach(settings, name, setting) {
    if (!strcmp(arx_field_text(setting, "origin"), "default")) continue;
    arx_line line = arx_format("  %s=%s  (%s)", name, arx_field_text(setting, "value"),
                               arx_field_text(setting, arx_field(setting, "file") ? "file" : "origin"));
    ARX_CLEAN(line.text);
    puts(line.text);
  }
}

/* Labels a row of the table of transports. A row predicts the transport after some changes to the settings.
 * The label is the first change, or "default settings" if that is an unset and more changes follow. */
static arx_line label_of(const json_t *configuration) {
  json_t *changes = arx_field(configuration, "changes");
  const char *name = json_object_iter_key(json_object_iter(changes));
  if (!name) return arx_format("current settings");
  if (arx_field(changes, name)) return arx_format("%s=%s", name, arx_field_text(changes, name));
  return json_object_size(changes) == 1 ? arx_format("%s unset", name) : arx_format("default settings");
}

/* Prints the table of transports, and then why the current settings get their transport. Another row's
 * reason is printed only if it is different. */
static void print_transports(json_t *transports) {
  json_t *each;
  const char *name;
  arx_text_table table = arx_table_begin("with|started as is|under `arx run`|NCCL's bootstrap");
  json_object_foreach(transports, name, each) {
    arx_table_add_line(&table, label_of(each));
    arx_table_fill(&table, each, "{as_is.transport}|{under_arx_run.transport}|{bootstrap_interface}");
  }
  puts("\nTransport of a job across boxes");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
  putchar('\n');
  json_object_foreach(transports, name, each) {
    const char *why = arx_field_text(each, "as_is.why");
    if (strcmp(name, "current") != 0 && !strcmp(why, arx_field_text(transports, "current.as_is.why")))
      continue;
    const bool differs_under_run = !strstr(why, arx_field_text(each, "under_arx_run.why"));
    const arx_line reason = arx_fill(
        each, differs_under_run ? "{as_is.why}. Under `arx run`, {under_arx_run.why}" : "{as_is.why}");
    arx_print_paragraph(4, "  -", arx_format("%s: %s", label_of(each).text, reason.text).text);
  }
}

/* Prints the routes to `box`. A route lists the relays in order, and then `box` itself. */
static void print_routes(const json_t *box) {
  print_if(box, "routes.0.1", "  to {name}: ", "  to {name}: direct, ");
  ARX_EACH(route, box, "routes") {
    ARX_EACH(relay, route, "") {
      if (relay_index + 1 == json_array_size(route)) continue;
      arx_print(relay, relay_index ? "then {}" : route_index ? "and through {}" : "through {}");
      fputs(relay_index + 2 < json_array_size(route) ? " " : ", ", stdout);
    }
  }
  arx_print(box, arx_field_number(box, "paths") == 1 ? "1 path" : "{paths} paths");
  puts(arx_field_number(box, "over_tcp") ? ", not all RDMA" : "");
}

static void print_cabling(const json_t *report) {
  const size_t boxes = json_array_size(arx_field(report, "boxes"));
  arx_print(report, "\nCabling: {shape}");
  printf(boxes > 2 ? ", %zu boxes\n" : "\n", boxes);
  doctor_print_diagram(report);
  if (boxes == 1) return;
  fputs("\nRank order:", stdout);
  ARX_EACH(box, report, "boxes") arx_print(box, " {name}");
  puts(arx_field_number(report, "order_follows_cables") ? "" : "  (no order was found that needs no relay)");
  arx_print(report, "\nRoutes from {box}\n");
  ARX_EACH(box, report, "boxes") {
    if (arx_field(box, "routes.0")) print_routes(box);
  }
  arx_print(report, "\nNCCL's bootstrap, from {box}\n");
  ARX_EACH(peer, report, "bootstrap") {
    if (json_equal(arx_field(peer, "box"), arx_field(report, "box"))) continue;
    print_if(peer, "reached", "  to {box} at {address} on {interface}: ", "  to {box}: not tried\n");
    if (arx_field(peer, "reached")) print_if(peer, "why_not_reached", "{why_not_reached}\n", "connects\n");
  }
}

void doctor_print_lanes(const json_t *report) {
  if (arx_field(report, "why_no_rdma")) {
    putchar('\n');
    arx_print_paragraph(0, "", arx_fill(report, "RDMA figures cannot be measured here: {why_no_rdma}").text);
  }
  arx_text_table table = arx_table_begin("between|>MTU|>latency us|>Gb/s ->|>Gb/s <-|>both ways|");
  ARX_EACH(lane, report, "lanes") {
    if (!arx_field_number(lane, "rdma")) continue;
    const char *remark = arx_field(lane, "slow.0") ? "SLOW" : "";
    arx_table_fill(&table, lane, "{ends.0.box} {ends.0.device} - {ends.1.box} {ends.1.device}|{mtu}");
    arx_table_fill(&table, arx_field(lane, "figures"),
                   "{latency_us:1}|{one_way_gbps.0:2}|{one_way_gbps.1:2}|{both_ways_gbps:2}");
    arx_table_fill(&table, lane, arx_field(lane, "figures") ? remark : "not measured: {why_no_figures}");
  }
  if (arx_table_has_rows(&table)) puts("\nLanes");
  arx_table_end(&table, ARX_TABLE_TEXT, stdout);
}

void doctor_print_text(const json_t *report) {
  print_software(report);
  print_devices(report);
  print_if(report, "devices.0",
           "\nAdapters, with their error and congestion counters (before->after the test)\n", "");
  ARX_EACH(device, report, "devices") print_adapter(device);
  print_settings(arx_field(report, "settings"));
  print_transports(arx_field(report, "transports"));
  print_cabling(report);
  doctor_print_lanes(report);
  arx_print_findings(report);
}
