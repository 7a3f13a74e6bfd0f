#include "cli/doctor/adapter.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "topology/map.h"

#define DEVICES "/sys/class/infiniband/"

/* Those in hw_counters are mlx5's. Counts of failed completions are left out: closing a lane adds to them. */
const doctor_counter doctor_counters[DOCTOR_COUNTERS] = {
    {"counters", "symbol_error", true},
    {"counters", "link_error_recovery", true},
    {"counters", "link_downed", true},
    {"counters", "port_rcv_errors", true},
    {"hw_counters", "rx_icrc_encapsulated", true},
    {"hw_counters", "out_of_sequence", true},
    {"hw_counters", "packet_seq_err", true},
    {"hw_counters", "implied_nak_seq_err", true},
    {"hw_counters", "local_ack_timeout_err", true},
    {"hw_counters", "req_transport_retries_exceeded", true},
    {"counters", "port_xmit_discards"},
    {"hw_counters", "duplicate_request"},
    {"hw_counters", "out_of_buffer"},
    {"hw_counters", "rnr_nak_retry_err"},
    {"hw_counters", "roce_adp_retrans"},
    {"hw_counters", "roce_slow_restart"},
    {"hw_counters", "np_ecn_marked_roce_packets"},
    {"hw_counters", "np_cnp_sent"},
    {"hw_counters", "rp_cnp_handled"},
    {"hw_counters", "rp_cnp_ignored"}};

/* The first line of a file; empty if there is none. */
static void read_text(const char *folder, const char *name, char *text, size_t capacity) {
  char path[PATH_MAX] = "";
  arx_append(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file || !fgets(text, (int)capacity, file)) text[0] = '\0';
  if (file) fclose(file);
  text[strcspn(text, "\n")] = '\0';
  arx_clean_name(text, capacity);
}

/* The number that a file begins with, as in "32.0 GT/s PCIe"; -1 for a word, as in "Unknown". */
static double read_number(const char *folder, const char *name) {
  char text[32];
  read_text(folder, name, text, sizeof text);
  return isdigit((unsigned char)text[0]) ? strtod(text, NULL) : -1;
}

/* The name of what a link leads to; empty if there is none. */
static void read_target(const char *folder, const char *link, char *name, size_t capacity) {
  char path[PATH_MAX] = "", target[PATH_MAX];
  arx_append(path, sizeof path, "%s/%s", folder, link);
  name[0] = '\0';
  if (realpath(path, target)) arx_append(name, capacity, "%s", basename(target));
}

static doctor_versions read_versions(const char *folder) {
  doctor_versions v = {0};
  struct utsname system;
  read_text(folder, "device/device", v.model, sizeof v.model);
  read_text(folder, "fw_ver", v.firmware, sizeof v.firmware);
  read_target(folder, "device/driver", v.driver, sizeof v.driver);
  read_text(folder, "device/driver/module/version", v.driver_version, sizeof v.driver_version);
  if (v.driver[0] && !v.driver_version[0] && !uname(&system))
    arx_append(v.driver_version, sizeof v.driver_version, "%s", system.release);
  read_text("/sys/module/nvidia", "version", v.gpu_driver, sizeof v.gpu_driver);
  return v;
}

/* The end of 0002:01:00.1, or without sysfs that of roceP2p1s0f1. */
static char read_function(const char *folder, const char *device) {
  char address[32];
  read_target(folder, "device", address, sizeof address);
  const char *mark = strchr(address, ':') ? strrchr(address, '.') : strrchr(device, 'f');
  return mark && isdigit((unsigned char)mark[1]) ? mark[1] : '\0';
}

static doctor_pcie read_pcie(const char *folder, const char *speed_file, const char *width_file) {
  enum { WIDEST = 32 }; /* the kernel says 255 for an unknown width */
  double speed = read_number(folder, speed_file), width = read_number(folder, width_file);
  return speed > 0 && width > 0 && width <= WIDEST ? (doctor_pcie){(float)speed, (int)width}
                                                   : (doctor_pcie){0};
}

/* The kernel takes the larger of the two. */
static int read_arp_setting(const char *interface, const char *name) {
  char folder[PATH_MAX] = "";
  arx_append(folder, sizeof folder, "/proc/sys/net/ipv4/conf/%s", interface);
  double own = read_number(folder, name), all = read_number("/proc/sys/net/ipv4/conf/all", name);
  return (int)(own > all ? own : all);
}

/* `arx setup` sets these two on the interfaces that it configures, and only there. Unlike its files, they
 * can be seen from a container; unlike its addresses, they outlast the carrier. */
static bool has_own_arp_settings(const char *interface) {
  char folder[PATH_MAX] = "";
  arx_append(folder, sizeof folder, "/proc/sys/net/ipv4/conf/%s", interface);
  return read_number(folder, "arp_ignore") == 1 && read_number(folder, "arp_announce") == 2;
}

static bool read_counter(const arx_port *port, const doctor_counter *counter, uint64_t *value) {
  char folder[PATH_MAX] = "", text[32];
  arx_append(folder, sizeof folder, DEVICES "%s/ports/%d/%s", port->device, port->number, counter->folder);
  read_text(folder, counter->name, text, sizeof text);
  *value = strtoull(text, NULL, 10);
  return isdigit((unsigned char)text[0]) && *value <= INT64_MAX;
}

void doctor_adapters_read(const arx_ports *ports, doctor_adapter *adapters) {
  for (size_t i = 0; i < ports->count; i++) {
    const arx_port *port = &ports->ports[i];
    char folder[PATH_MAX] = "";
    arx_append(folder, sizeof folder, DEVICES "%s", port->device);
    adapters[i] = (doctor_adapter){
        .versions = read_versions(folder),
        .function = read_function(folder, port->device),
        .pcie = read_pcie(folder, "device/current_link_speed", "device/current_link_width"),
        .best_pcie = read_pcie(folder, "device/max_link_speed", "device/max_link_width"),
        .arp_ignore = read_arp_setting(port->netdev, "arp_ignore"),
        .arp_announce = read_arp_setting(port->netdev, "arp_announce"),
        .set_up_by_arx = has_own_arp_settings(port->netdev) && !has_own_arp_settings("default")};
    for (size_t c = 0; c < DOCTOR_COUNTERS; c++)
      adapters[i].readings[c].known =
          read_counter(port, &doctor_counters[c], &adapters[i].readings[c].before);
  }
}

void doctor_adapters_read_again(const arx_ports *ports, doctor_adapter *adapters) {
  for (size_t i = 0; i < ports->count; i++)
    for (size_t c = 0; c < DOCTOR_COUNTERS; c++) {
      doctor_reading *reading = &adapters[i].readings[c];
      reading->known = reading->known && read_counter(&ports->ports[i], &doctor_counters[c], &reading->after);
    }
}

bool doctor_are_twins(const arx_ports *ports, const doctor_adapter *adapters, size_t a, size_t b) {
  return ports->ports[a].root != ports->ports[b].root && adapters[a].function &&
         adapters[a].function == adapters[b].function;
}
