#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "cli/doctor/doctor.h"

/* The counters in hw_counters are mlx5's. Those that count failed completions are not listed, since the
 * normal closing of a lane raises them. */
static const struct {
  const char *file, *kind;
} counters[] = {{"counters/symbol_error", "error"},
                {"counters/link_error_recovery", "error"},
                {"counters/link_downed", "error"},
                {"counters/port_rcv_errors", "error"},
                {"hw_counters/rx_icrc_encapsulated", "error"},
                {"hw_counters/out_of_sequence", "error"},
                {"hw_counters/packet_seq_err", "error"},
                {"hw_counters/implied_nak_seq_err", "error"},
                {"hw_counters/local_ack_timeout_err", "error"},
                {"hw_counters/req_transport_retries_exceeded", "error"},
                {"counters/port_xmit_discards", "congestion"},
                {"hw_counters/duplicate_request", "congestion"},
                {"hw_counters/out_of_buffer", "congestion"},
                {"hw_counters/rnr_nak_retry_err", "congestion"},
                {"hw_counters/roce_adp_retrans", "congestion"},
                {"hw_counters/roce_slow_restart", "congestion"},
                {"hw_counters/np_ecn_marked_roce_packets", "congestion"},
                {"hw_counters/np_cnp_sent", "congestion"},
                {"hw_counters/rp_cnp_handled", "congestion"},
                {"hw_counters/rp_cnp_ignored", "congestion"}};
enum { COUNTERS = sizeof counters / sizeof *counters };

static arx_line folder_of(const arx_port *port) {
  return arx_format("/sys/class/infiniband/%s", port->device);
}

/* The first line of a file; empty if the file cannot be read. */
static arx_line read_text(const char *folder, const char *name) {
  arx_line line;
  arx_read_line(arx_format("%s/%s", folder, name).text, line.text, sizeof line.text);
  ARX_CLEAN(line.text);
  return line;
}

double doctor_read_number(const char *folder, const char *name) {
  const arx_line line = read_text(folder, name);
  return isdigit((unsigned char)line.text[0]) ? strtod(line.text, NULL) : -1;
}

/* The last component of a symbolic link's target; empty if the link is missing. */
static arx_line read_link(const char *folder, const char *link) {
  char target[PATH_MAX];
  return arx_format("%s", realpath(arx_format("%s/%s", folder, link).text, target) ? basename(target) : "");
}

static doctor_versions read_versions(const char *folder) {
  doctor_versions v = {0};
  struct utsname system;
  ARX_APPEND(v.model, "%s", read_text(folder, "device/device").text);
  ARX_APPEND(v.firmware, "%s", read_text(folder, "fw_ver").text);
  ARX_APPEND(v.driver, "%s", read_link(folder, "device/driver").text);
  ARX_APPEND(v.driver_version, "%s", read_text(folder, "device/driver/module/version").text);
  if (v.driver[0] && !v.driver_version[0] && !uname(&system))
    ARX_APPEND(v.driver_version, "%s", system.release);
  ARX_APPEND(v.gpu_driver, "%s", read_text("/sys/module/nvidia", "version").text);
  return v;
}

/* The PCI function: the last digit of a PCI address such as 0002:01:00.1 or, without sysfs, of a device's
 * name such as roceP2p1s0f1. */
static char read_pci_function(const char *folder, const char *device) {
  const arx_line address = read_link(folder, "device");
  const char *separator = strchr(address.text, ':') ? strrchr(address.text, '.') : strrchr(device, 'f');
  return separator && isdigit((unsigned char)separator[1]) ? separator[1] : '\0';
}

/* `which` is "current" or "max". The speed is in gigatransfers a second. */
static json_t *read_pcie_link(const char *folder, const char *which) {
  enum { WIDEST = 32 }; /* the kernel says 255 for an unknown width */
  const double speed = doctor_read_number(folder, arx_format("device/%s_link_speed", which).text);
  const double width = doctor_read_number(folder, arx_format("device/%s_link_width", which).text);
  if (speed <= 0 || width < 1 || width > WIDEST) return json_null();
  return json_pack("{sf si}", "gts", speed, "width", (int)width);
}

/* Describes an RDMA port for the report. doctor_read_counters later adds the counters' values. */
static json_t *read_device(const arx_port *port, const char *folder) {
  json_t *gids = json_array(), *by_name = json_object();
  for (size_t i = 0; i < port->address_count; i++)
    json_array_append_new(gids, json_pack("{si ss}", "index", (int)port->addresses[i].gid_index, "address",
                                          arx_address_show(&port->addresses[i]).text));
  for (size_t c = 0; c < COUNTERS; c++)
    arx_json_set(by_name, basename(counters[c].file), json_pack("{ss}", "kind", counters[c].kind));
  return json_pack(
      "{so si so si sb sb sf si so so so so so}", "device", arx_json_text(port->device), "port",
      (int)port->number, "interface", arx_json_text_or_null(port->netdev), "root", (int)port->root, "up",
      port->up, "selected", port->selected, "gbps", port->megabits / 1e3, "mtu", (int)port->mtu, "gids", gids,
      "firmware", arx_json_text_or_null(read_text(folder, "fw_ver").text), "pcie",
      read_pcie_link(folder, "current"), "best_pcie", read_pcie_link(folder, "max"), "counters", by_name);
}

void doctor_read_adapters(doctor_facts *facts) {
  doctor_box_info *info = &facts->peers[THIS_BOX].info;
  facts->devices = json_array();
  for (size_t i = 0; i < facts->rdma_ports.count; i++) {
    const arx_port *port = &facts->rdma_ports.ports[i];
    const arx_line folder = folder_of(port);
    json_array_append_new(facts->devices, read_device(port, folder.text));
    facts->pci_functions[i] = read_pci_function(folder.text, port->device);
    info->roots = port->root + 1; /* the ports are sorted by root */
    if (!arx_port_usable(port) || port->megabits <= info->megabits) continue;
    info->megabits = port->megabits;
    info->versions = read_versions(folder.text);
  }
}

/* A counter is left out of the report if either of its two readings fails. */
void doctor_read_counters(doctor_facts *facts, const char *when) {
  ARX_EACH(device, facts->devices, "") {
    const arx_port *port = &facts->rdma_ports.ports[device_index];
    const arx_line folder = arx_format("%s/ports/%d", folder_of(port).text, port->number);
    json_t *by_name = arx_field(device, "counters");
    for (size_t c = 0; c < COUNTERS; c++) {
      const char *name = basename(counters[c].file);
      const arx_line line = read_text(folder.text, counters[c].file);
      const uint64_t value = strtoull(line.text, NULL, 10);
      if (isdigit((unsigned char)line.text[0]) && value <= INT64_MAX)
        arx_json_set(arx_field(by_name, name), when, json_integer((json_int_t)value));
      else
        json_object_del(by_name, name);
    }
  }
}

bool doctor_are_twins(const doctor_facts *facts, size_t a, size_t b) {
  return facts->rdma_ports.ports[a].root != facts->rdma_ports.ports[b].root && facts->pci_functions[a] &&
         facts->pci_functions[a] == facts->pci_functions[b];
}
