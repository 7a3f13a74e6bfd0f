/* The report for a terminal. It ends with what to do, since that is what stays on the screen. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/doctor/report.h"

enum { COLUMNS = 100 };

/* Breaks at spaces, and shows control characters as question marks. */
static void paragraph(int indent, const char *lead, const char *text) {
  int column = printf("%-*s", indent, lead);
  for (bool first = true; *(text += strspn(text, " ")); first = false) {
    int length = (int)strcspn(text, " ");
    if (!first) column = column + length < COLUMNS ? column + printf(" ") : printf("\n%*s", indent, "") - 1;
    for (column += length; length--; text++) putchar((unsigned char)*text < ' ' ? '?' : *text);
  }
  putchar('\n');
}

static void print_software(const doctor_report *report) {
  const doctor_gpu *gpu = &report->gpu;
  const doctor_libraries *libraries = &report->libraries;
  printf("arx " ARX_VERSION " on %s\n", report->cabling.boxes[0].name);
  if (gpu->count)
    printf("  GPU      %d x %s, compute capability %d.%d, %.1f GiB, driver for CUDA %d.%d\n", gpu->count,
           gpu->name, gpu->major, gpu->minor, (double)gpu->memory_bytes / (1 << 30), gpu->cuda / 1000,
           gpu->cuda % 1000 / 10);
  else
    puts("  GPU      none");
  if (libraries->nccl_version)
    printf("  NCCL     %s, %s\n", arx_nccl_version_show(libraries->nccl_version).text, libraries->nccl_path);
  else
    puts("  NCCL     not found");
  const doctor_versions *versions = &report->cabling.boxes[0].card.versions;
  if (versions->driver[0]) printf("  driver   %s %s\n", versions->driver, versions->driver_version);
  if (versions->gpu_driver[0]) printf("  driver   nvidia %s\n", versions->gpu_driver);
  if (report->cabling.boxes[0].tuner[0]) printf("  tuner    %s\n", report->cabling.boxes[0].tuner);
  if (report->pinning.memlock_bytes == UINT64_MAX)
    puts("  memlock  unlimited");
  else
    printf("  memlock  %" PRIu64 " KiB\n", report->pinning.memlock_bytes >> 10);
}

static void print_devices(const arx_ports *devices) {
  if (!devices->count) {
    printf("\nRDMA devices: none\n");
    return;
  }
  printf("\nRDMA devices\n  %-16s %-4s %-16s %-4s %-9s %-5s %-5s %s\n", "device", "port", "interface", "root",
         "state", "Gb/s", "MTU", "RoCE v2 GIDs");
  for (const arx_port *port = devices->ports; port < devices->ports + devices->count; port++) {
    const char *state = port->selected ? "up" : "left out";
    int width = printf("  %-16s %-4d %-16s %-4d %-9s %-5g %-5d ", port->device, port->number,
                       port->netdev[0] ? port->netdev : "-", port->root, port->up ? state : "down",
                       port->megabits / 1e3, port->mtu);
    for (size_t i = 0; i < port->address_count; i++)
      printf("%*s%d: %s\n", i ? width : 0, "", port->addresses[i].gid_index,
             arx_address_show(&port->addresses[i]).text);
    if (!port->address_count) puts("none");
  }
}

/* The counters that are not 0, with their two readings where those differ. */
static void list_counters(const doctor_adapter *adapter, char *text, size_t capacity) {
  int known = 0, listed = 0;
  for (size_t c = 0; c < DOCTOR_COUNTERS; c++) {
    const doctor_reading *reading = &adapter->readings[c];
    known += reading->known;
    if (!reading->known || !(reading->before || reading->after)) continue;
    arx_append(text, capacity, "%s%s=%" PRIu64, listed++ ? ", " : "", doctor_counters[c].name,
               reading->before);
    if (doctor_has_moved(reading)) arx_append(text, capacity, "->%" PRIu64, reading->after);
  }
  if (!listed) arx_append(text, capacity, known ? "all counters are 0" : "no counters");
}

static void print_adapters(const doctor_report *report) {
  if (report->devices.count)
    puts("\nAdapters, with their error and congestion counters (before->after the test)");
  for (size_t i = 0; i < report->devices.count; i++) {
    const doctor_adapter *adapter = &report->adapters[i];
    char lead[ARX_NAME_BYTES + 4], line[DOCTOR_LINE_BYTES] = "";
    int width = snprintf(lead, sizeof lead, "  %-16s ", report->devices.ports[i].device);
    if (adapter->versions.firmware[0])
      arx_append(line, sizeof line, "firmware %s; ", adapter->versions.firmware);
    if (adapter->pcie.width)
      arx_append(line, sizeof line, "PCIe %g GT/s x%d; ", adapter->pcie.gts, adapter->pcie.width);
    list_counters(adapter, line, sizeof line);
    paragraph(width, lead, line);
  }
}

static void print_bootstraps(const doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  if (cabling->box_count > 1) printf("\nNCCL's bootstrap, from %s\n", cabling->boxes[0].name);
  for (int rank = 0; rank < cabling->box_count; rank++) {
    const doctor_box *box = &cabling->boxes[report->shape.order[rank]];
    if (box == cabling->boxes) continue;
    if (box->outward.tried)
      printf("  to %s at %s on %s: %s\n", box->name, doctor_bootstrap_show(&box->card.bootstrap).text,
             box->card.bootstrap.interface,
             box->outward.error ? doctor_why_unreached(box->outward) : "connects");
    else
      printf("  to %s: not tried\n", box->name);
  }
}

static void print_settings(const doctor_settings *settings) {
  puts("\nSettings (the rest have their defaults, which `arx settings` lists)");
  for (const doctor_setting *s = settings->all; s < settings->all + settings->count; s++) {
    char value[ARX_SETTING_BYTES];
    memcpy(value, s->value, sizeof value);
    arx_clean_name(value, sizeof value);
    if (s->origin != DOCTOR_DEFAULT)
      printf("  %s=%s  (%s)\n", s->name, value, doctor_origin_of(settings, s->name));
  }
}

static void print_cabling(const doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  const doctor_shape *shape = &report->shape;
  printf("\nCabling: %s", doctor_shape_name(shape->kind));
  printf(cabling->box_count > 2 ? ", %d boxes\n" : "\n", cabling->box_count);
  doctor_print_picture(report);
  if (cabling->box_count == 1) return;
  fputs("\nRank order:", stdout);
  for (int rank = 0; rank < cabling->box_count; rank++)
    printf(" %s", cabling->boxes[shape->order[rank]].name);
  puts(shape->follows_cables ? "" : "  (no order was found that needs no relay)");
  printf("\nRoutes from %s\n", cabling->boxes[0].name);
  for (int rank = 0; rank < cabling->box_count; rank++) {
    const doctor_box *box = &cabling->boxes[shape->order[rank]];
    if (!box->way_count) continue;
    printf("  to %s: %s", box->name, box->ways[0].hops > 1 ? "" : "direct, ");
    for (const doctor_way *way = box->ways; way < box->ways + box->way_count; way++)
      for (int hop = 0; hop + 1 < way->hops; hop++)
        printf("%s%s%s%s", !hop && way > box->ways ? "and " : "", hop ? "" : "through ",
               cabling->boxes[way->boxes[hop]].name, hop + 2 < way->hops ? " then " : ", ");
    printf("%d path%s%s\n", box->paths, box->paths == 1 ? "" : "s", box->tcp ? ", not all RDMA" : "");
  }
}

static void print_lanes(const doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  int order[DOCTOR_MAX_LANES], width = 0;
  if (doctor_why_no_rdma(report)) {
    char line[ARX_ERROR_BYTES] = "";
    arx_append(line, sizeof line, "RDMA figures cannot be measured here: %s", doctor_why_no_rdma(report));
    putchar('\n');
    paragraph(0, "", line);
  }
  for (int i = 0; i < cabling->lane_count; i++) {
    int length = (int)strlen(doctor_lane_show(cabling, &cabling->lanes[i]).text);
    if (cabling->lanes[i].rdma && length > width) width = length;
  }
  if (!width) return;
  printf("\n%-*s %5s %11s %9s %9s %11s\n", width + 2, "Lanes", "MTU", "latency us", "Gb/s ->", "Gb/s <-",
         "both ways");
  doctor_lanes_in_order(report, order);
  for (int i = 0; i < cabling->lane_count; i++) {
    const doctor_lane *lane = &cabling->lanes[order[i]];
    const doctor_figures *figures = &lane->figures;
    if (!lane->rdma) continue;
    printf("  %-*s %5d", width, doctor_lane_show(cabling, lane).text, lane->mtu);
    if (figures->successes)
      printf(" %11.1f %9.2f %9.2f %11.2f%s\n", figures->latency_us, figures->one_way_gbps[0],
             figures->one_way_gbps[1], figures->both_ways_gbps,
             doctor_lane_slowness(report, lane) ? "  SLOW" : "");
    else
      printf("  not measured: %s\n", doctor_why_unmeasured(report, lane));
  }
}

static void print_configuration(const doctor_forecast *forecast, const doctor_configuration *configuration) {
  const doctor_change *change = configuration->changes;
  const doctor_outcome *direct = &configuration->direct, *under_run = &configuration->under_run;
  char label[ARX_SETTING_BYTES] = "";
  if (change->value)
    arx_append(label, sizeof label, "%s=%s", change->name, change->value);
  else if (change->name && !change[1].name)
    arx_append(label, sizeof label, "%s unset", change->name);
  else
    arx_append(label, sizeof label, "%s settings", change->name ? "default" : "current");
  printf("  %-40s %-14s %s\n", label, doctor_transport_name(direct->transport),
         doctor_transport_name(under_run->transport));
  bool first = configuration == forecast->all;
  if (first || strcmp(direct->why, forecast->all->direct.why) != 0) paragraph(6, "", direct->why);
  if (!direct->tried_arx && !configuration->bootstrap_fails &&
      (first || strcmp(under_run->why, forecast->all->under_run.why) != 0))
    paragraph(6, "      under `arx run`, ", under_run->why);
  if (!configuration->bootstrap_fails && configuration->bootstrap[0] &&
      (first || strcmp(configuration->bootstrap, forecast->all->bootstrap) != 0))
    printf("      NCCL's bootstrap listens on %s\n", configuration->bootstrap);
}

static void print_findings(const doctor_report *report) {
  if (report->finding_count) puts("\nFindings");
  for (const doctor_finding *f = report->findings; f < report->findings + report->finding_count; f++) {
    char lead[16];
    snprintf(lead, sizeof lead, "  %s", doctor_severity_name(f->severity));
    paragraph(12, lead, f->problem);
    paragraph(12, "       fix:", f->fix);
  }
  printf("\nVerdict: %s\n", doctor_verdict_name(report->verdict));
}

void doctor_print_text(const doctor_report *report) {
  print_software(report);
  print_devices(&report->devices);
  print_adapters(report);
  print_settings(&report->settings);
  printf("\n%-42s %-14s %s\n", "Transport of a job across boxes", "started as is", "under `arx run`");
  for (size_t i = 0; i < DOCTOR_CONFIGURATIONS; i++)
    print_configuration(&report->forecast, &report->forecast.all[i]);
  print_cabling(report);
  print_bootstraps(report);
  print_lanes(report);
  print_findings(report);
}
