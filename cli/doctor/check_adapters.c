/* Findings about the adapters' hardware: PCIe links, counters and versions. */
#include <inttypes.h>
#include <string.h>

#include "cli/doctor/facts.h"

/* PCIe 1 and 2 use 8b/10b coding, and later generations 128b/130b. */
static float gbps_of(doctor_pcie pcie) {
  return pcie.gts * (float)pcie.width * (pcie.gts < 8 ? 0.8F : 0.98F);
}

static void check_pcie(arx_findings *found, const arx_port *port, const doctor_adapter *adapter) {
  doctor_pcie now = adapter->pcie, best = adapter->best_pcie;
  if (!now.width || gbps_of(now) >= gbps_of(best)) return;
  bool limits = gbps_of(now) < port->megabits / 1e3F;
  arx_find(found, limits ? ARX_DEGRADED : ARX_NOTE, "pcie-link",
           "the PCIe link of %s runs at %g GT/s x%d, of its possible %g GT/s x%d: about %.0f Gb/s, "
           "where the port reports %g",
           port->device, now.gts, now.width, best.gts, best.width, gbps_of(now), port->megabits / 1e3);
  arx_fix(found, "power-cycle the box, and update its firmware; a card may need a faster or wider slot");
}

/* One finding for the error counters that have changed, or one for the congestion counters. */
static void check_counters(const arx_port *port, const doctor_adapter *adapter, bool errors,
                           arx_findings *found) {
  char changes[2 * ARX_ERROR_BYTES] = "";
  for (size_t c = 0; c < DOCTOR_COUNTERS; c++) {
    const doctor_reading *reading = &adapter->readings[c];
    if (doctor_counters[c].is_error == errors && doctor_has_moved(reading))
      arx_append(changes, sizeof changes, "%s%s went from %" PRIu64 " to %" PRIu64, *changes ? ", " : "",
                 doctor_counters[c].name, reading->before, reading->after);
  }
  if (*changes && errors) {
    arx_find(found, ARX_DEGRADED, "roce-errors",
             "%s counted lost or damaged packets while the doctor ran: %s", port->device, changes);
    arx_fix(found, "reseat or swap the cable; on a switch, turn on flow control (PFC or pause) and ECN");
  } else if (*changes) {
    arx_find(found, ARX_NOTE, "congestion", "%s counted congestion while the doctor ran: %s", port->device,
             changes);
    arx_fix(found, "if a lane is slow too, stop other traffic, and check any switch's flow control");
  }
}

static void compare(const doctor_facts *facts, arx_findings *found, const arx_box *other, const char *code,
                    const char *what, const char *own, const char *far) {
  if (!own[0] || !far[0] || !strcmp(own, far)) return;
  arx_find(found, ARX_NOTE, code, "the version of %s is %s on %s but %s on %s", what, own,
           facts->cabling.boxes[0].name, far, other->name);
  arx_fix(found, "install the same updates on every box, and reboot");
}

/* Versions are comparable only for the same model of adapter, or the same driver. */
static void check_versions(const doctor_facts *facts, arx_findings *found, const arx_box *other) {
  const doctor_versions *own = &facts->peers[0].info.versions,
                        *far = &doctor_peer_of(facts, other)->info.versions;
  if (!strcmp(own->model, far->model))
    compare(facts, found, other, "firmware-differs", "the adapter's firmware", own->firmware, far->firmware);
  if (!strcmp(own->driver, far->driver))
    compare(facts, found, other, "driver-differs", own->driver, own->driver_version, far->driver_version);
  compare(facts, found, other, "driver-differs", "the GPU's driver", own->gpu_driver, far->gpu_driver);
}

void doctor_check_adapters(const doctor_facts *facts, arx_findings *found) {
  int last_root = -1; /* the functions on a root share its link */
  for (size_t i = 0; facts->ports.rdma && i < facts->devices.count; i++) {
    const arx_port *port = &facts->devices.ports[i];
    if (!arx_port_usable(port)) continue;
    if (port->root != last_root) check_pcie(found, port, &facts->adapters[i]);
    last_root = port->root;
    check_counters(port, &facts->adapters[i], true, found);
    check_counters(port, &facts->adapters[i], false, found);
  }
  for (int i = 1; i < facts->cabling.box_count; i++) check_versions(facts, found, &facts->cabling.boxes[i]);
}
