/* Findings about the adapters' hardware: PCIe links, counters and versions. */
#include <inttypes.h>
#include <string.h>

#include "cli/doctor/findings.h"

/* The first two generations send 10 bits for a byte, and the later ones waste next to nothing. */
static float gbps_of(doctor_pcie pcie) {
  return pcie.gts * (float)pcie.width * (pcie.gts < 8 ? 0.8F : 0.98F);
}

static void check_pcie(doctor_report *report, const arx_port *port, const doctor_adapter *adapter) {
  doctor_pcie now = adapter->pcie, best = adapter->best_pcie;
  if (!now.width || gbps_of(now) >= gbps_of(best)) return;
  bool limits = gbps_of(now) < port->megabits / 1e3F;
  doctor_finding *f =
      doctor_find(report, limits ? DOCTOR_DEGRADED : DOCTOR_NOTE, "pcie-link",
                  "the PCIe link of %s runs at %g GT/s x%d, of its possible %g GT/s x%d: about %.0f Gb/s, "
                  "where the port reports %g",
                  port->device, now.gts, now.width, best.gts, best.width, gbps_of(now), port->megabits / 1e3);
  DOCTOR_FIX(f, "cut the box's power, and update its firmware; a card may need a faster or wider slot");
}

/* NULL if none of that kind has moved. */
static doctor_finding *find_moved(doctor_report *report, size_t index, bool errors) {
  doctor_finding *f = NULL;
  for (size_t c = 0; c < DOCTOR_COUNTERS; c++) {
    const doctor_reading *reading = &report->adapters[index].readings[c];
    if (doctor_counters[c].is_error != errors || !doctor_has_moved(reading)) continue;
    if (f)
      DOCTOR_ALSO(f, ",");
    else
      f = doctor_find(report, errors ? DOCTOR_DEGRADED : DOCTOR_NOTE, errors ? "roce-errors" : "congestion",
                      "%s counted %s while the doctor ran:", report->devices.ports[index].device,
                      errors ? "lost or damaged packets" : "congestion");
    DOCTOR_ALSO(f, " %s went from %" PRIu64 " to %" PRIu64, doctor_counters[c].name, reading->before,
                reading->after);
  }
  return f;
}

static void check_counters(doctor_report *report, size_t index) {
  doctor_finding *f = find_moved(report, index, true);
  if (f) DOCTOR_FIX(f, "reseat or swap the cable; on a switch, turn on flow control (PFC or pause) and ECN");
  f = find_moved(report, index, false);
  if (f) DOCTOR_FIX(f, "if a lane is slow too, stop other traffic, and check any switch's flow control");
}

static void compare(doctor_report *report, const doctor_box *other, const char *code, const char *what,
                    const char *own, const char *far) {
  if (!own[0] || !far[0] || !strcmp(own, far)) return;
  doctor_finding *f = doctor_find(report, DOCTOR_NOTE, code, "the version of %s is %s on %s but %s on %s",
                                  what, own, report->cabling.boxes[0].name, far, other->name);
  DOCTOR_FIX(f, "install the same updates on every box, and reboot");
}

/* The versions of unlike adapters or drivers have nothing to do with each other. */
static void check_versions(doctor_report *report, const doctor_box *other) {
  const doctor_versions *own = &report->cabling.boxes[0].card.versions, *far = &other->card.versions;
  if (!strcmp(own->model, far->model))
    compare(report, other, "firmware-differs", "the adapter's firmware", own->firmware, far->firmware);
  if (!strcmp(own->driver, far->driver))
    compare(report, other, "driver-differs", own->driver, own->driver_version, far->driver_version);
  compare(report, other, "driver-differs", "the GPU's driver", own->gpu_driver, far->gpu_driver);
}

void doctor_check_adapters(doctor_report *report) {
  int last_root = -1; /* the functions on a root share its link */
  for (size_t i = 0; report->ports.rdma && i < report->devices.count; i++) {
    const arx_port *port = &report->devices.ports[i];
    if (!arx_port_usable(port)) continue;
    if (port->root != last_root) check_pcie(report, port, &report->adapters[i]);
    last_root = port->root;
    check_counters(report, i);
  }
  for (int i = 1; i < report->cabling.box_count; i++) check_versions(report, &report->cabling.boxes[i]);
}
