/* Findings about this box's adapters: their PCIe links and their counters. */
#include <string.h>

#include "cli/doctor/doctor.h"

/* A PCIe link's data rate. PCIe 1 and 2 use 8b/10b coding, and later generations 128b/130b. */
static double gbps_of(const json_t *link) {
  const double gts = arx_field_number(link, "gts");
  return gts * arx_field_number(link, "width") * (gts < 8 ? 0.8 : 0.98);
}

static void check_pcie(const json_t *device, arx_findings *found) {
  const double gbps = gbps_of(arx_field(device, "pcie")), port_gbps = arx_field_number(device, "gbps");
  if (!gbps || gbps >= gbps_of(arx_field(device, "best_pcie"))) return;
  const arx_line link = arx_fill(device,
                                 "the PCIe link of {device} runs at {pcie.gts} GT/s x{pcie.width}, "
                                 "but could run at {best_pcie.gts} GT/s x{best_pcie.width}");
  arx_find(found, gbps < port_gbps ? ARX_DEGRADED : ARX_NOTE, "pcie-link",
           "%s: it carries about %.0f Gb/s, and the port reports %g", link.text, gbps, port_gbps);
  arx_fix(found, "power-cycle the box, and update its firmware; a card may need a faster or wider slot");
}

/* Lists the counters of this kind that have changed. */
static arx_line changes_of(const json_t *device, const char *kind) {
  arx_line list = {""};
  const char *name;
  json_t *counter;
  json_object_foreach(arx_field(device, "counters"), name, counter) {
    if (!strcmp(arx_field_text(counter, "kind"), kind) &&
        !json_equal(arx_field(counter, "before"), arx_field(counter, "after")))
      ARX_APPEND(list.text, "%s%s %s", *list.text ? ", " : "", name,
                 arx_fill(counter, "went from {before} to {after}").text);
  }
  return list;
}

static void check_counters(const json_t *device, arx_findings *found) {
  const char *name = arx_field_text(device, "device");
  const arx_line errors = changes_of(device, "error"), congestion = changes_of(device, "congestion");
  if (*errors.text) {
    arx_find(found, ARX_DEGRADED, "roce-errors",
             "%s counted lost or damaged packets while the doctor ran: %s", name, errors.text);
    arx_fix(found, "reseat or swap the cable; on a switch, turn on flow control (PFC or pause) and ECN");
  }
  if (*congestion.text) {
    arx_find(found, ARX_NOTE, "congestion", "%s counted congestion while the doctor ran: %s", name,
             congestion.text);
    arx_fix(found, "if a lane is slow too, stop other traffic, and check any switch's flow control");
  }
}

void doctor_check_adapters(const doctor_facts *facts, arx_findings *found) {
  int last_root = -1; /* the devices on a PCIe root share one link, which is checked once */
  ARX_EACH(device, facts->devices, "") {
    const arx_port *port = &facts->rdma_ports.ports[device_index];
    if (!facts->ports.rdma || !arx_port_usable(port)) continue;
    if (port->root != last_root) check_pcie(device, found);
    last_root = port->root;
    check_counters(device, found);
  }
}
