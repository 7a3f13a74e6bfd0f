/* Findings about the cables, the lanes and the other boxes. */
#include <string.h>

#include "cli/doctor/findings.h"

enum { JUMBO_MTU = 4096 };
#define PORT_SHARE 0.4F   /* a Spark's PCIe root carries 55% of what its port reports */
#define STUCK_SHARE 0.25F /* an adapter that has come up badly carries about 13 Gb/s */
#define REPLUG "reseat or swap the cable, then reboot both ends; if that fails, cut their power"

bool doctor_misses_boxes(const doctor_report *report) {
  int count = report->cabling.box_count, wanted = report->options.boxes;
  return count < wanted || (count == 1 && wanted != 1);
}

static void check_company(doctor_report *report) {
  if (!doctor_misses_boxes(report)) return;
  doctor_finding *f;
  if (report->options.boxes)
    f = doctor_find(report, DOCTOR_UNUSABLE, "boxes-missing", "only %d of %d boxes can be reached",
                    report->cabling.box_count, report->options.boxes);
  else
    f = doctor_find(report, DOCTOR_DEGRADED, "alone", "no other box answers, so the fabric was not checked");
  DOCTOR_FIX(f,
             "start `arx doctor` on every box within %g s (--wait allows longer), with the same ARX_JOB and "
             "ARX_PORT; check the cables, and that no firewall guards their interfaces",
             report->options.wait_s);
}

/* How many of the box's roots have an RDMA lane to `far`. */
static int roots_used(const doctor_cabling *cabling, int box, int far) {
  uint64_t roots = 0;
  for (const doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->rdma && doctor_lane_joins(lane, box, far))
      roots |= UINT64_C(1) << (lane->ends[doctor_end_on(lane, box)].root % 64);
  return __builtin_popcountll(roots);
}

static void list_idle_devices(const doctor_report *report, doctor_finding *f) {
  const arx_ports *ports = &report->ports;
  for (const arx_port *port = ports->ports; ports->rdma && port < ports->ports + ports->count; port++) {
    if (doctor_has_lane(&report->cabling, port)) continue;
    const char *state = port->address_count ? "is down" : "is down or has no address";
    if (port->up) state = port->selected ? "has no lane" : "is left out by the settings";
    DOCTOR_ALSO(f, "; %s %s", port->device, state);
  }
}

static void check_pair(doctor_report *report, int a, int b) {
  const doctor_cabling *cabling = &report->cabling;
  const doctor_box *boxes = cabling->boxes;
  int used = roots_used(cabling, a, b), far_used = roots_used(cabling, b, a);
  if (!used || !boxes[a].has_card) return;
  if (far_used < used) used = far_used;
  if (used > 1 || boxes[a].card.roots < 2 || (boxes[b].has_card && boxes[b].card.roots < 2)) return;
  doctor_finding *f =
      doctor_find(report, DOCTOR_DEGRADED, "half-cable",
                  "%s and %s are joined over one PCIe root of two, which carries half a cable", boxes[a].name,
                  boxes[b].name);
  if (a == 0) list_idle_devices(report, f);
  DOCTOR_FIX(f,
             "at both ends, bring both interfaces of the port up with an address, and let NCCL_IB_HCA or "
             "ARX_RING_*_HCAS select both devices");
}

static void check_speed(doctor_report *report, const doctor_lane *lane) {
  const doctor_figures *figures = &lane->figures;
  const float *one_way = figures->one_way_gbps;
  doctor_lane_text name = doctor_lane_show(&report->cabling, lane);
  unsigned slow = doctor_lane_slowness(report, lane);
  doctor_finding *f;
  if (slow & DOCTOR_SLOW_ONE_WAY) {
    f = doctor_find(report, DOCTOR_DEGRADED, "slow-one-way",
                    "the lane %s carries %.3g Gb/s one way and %.3g the other, and the fastest carries %.3g",
                    name.text, one_way[0], one_way[1], report->standard.best_gbps);
    if (report->standard.least_gbps > 0) DOCTOR_ALSO(f, " (--min-gbps is %g)", report->standard.least_gbps);
    DOCTOR_FIX(f,
               "stop other traffic; check the PCIe link's width at both ends (LnkSta in lspci -vv); " REPLUG);
  }
  if (slow & DOCTOR_SLOW_BOTH_WAYS) {
    f = doctor_find(report, DOCTOR_DEGRADED, "slow-both-ways",
                    "the lane %s carries %.3g Gb/s both ways at once, against %.3g + %.3g one way at a time",
                    name.text, figures->both_ways_gbps, one_way[0], one_way[1]);
    DOCTOR_FIX(f,
               "a link can stay so after its cable is hot-plugged: reboot both ends; if that fails, cut "
               "their power");
  }
  if (slow & DOCTOR_SLOW_LATENCY) { /* a busy CPU is enough to cause it */
    f = doctor_find(report, DOCTOR_NOTE, "slow-latency",
                    "the lane %s has a latency of %.1f us, and the quickest has %.1f", name.text,
                    figures->latency_us, report->standard.best_latency_us);
    DOCTOR_FIX(f, "stop other work on the two boxes, and run the doctor again");
  }
}

static void check_lanes(doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  int order[DOCTOR_MAX_LANES], unmeasured = 0, small = 0, tcp = 0;
  doctor_finding *f;
  doctor_lanes_in_order(report, order);
  for (int i = 0; i < cabling->lane_count; i++) {
    const doctor_lane *lane = &cabling->lanes[order[i]];
    check_speed(report, lane);
    tcp += !lane->rdma && doctor_end_on(lane, 0) < 0;
    small += lane->rdma && lane->mtu < JUMBO_MTU;
    unmeasured += lane->rdma && !lane->figures.attempts && report->options.measures;
    if (!lane->figures.attempts || lane->figures.successes) continue;
    f = doctor_find(report, DOCTOR_DEGRADED, "lane-failed", "the test of the lane %s failed%s%s",
                    doctor_lane_show(cabling, lane).text, lane->failure[0] ? ": " : "", lane->failure);
    DOCTOR_FIX(f, "read the reports at its two ends, and run the doctor again; " REPLUG);
  }
  if (tcp && report->ports.rdma) {
    f = doctor_find(report, DOCTOR_DEGRADED, "tcp", "%d lanes between other boxes are TCP", tcp);
    DOCTOR_FIX(f, "run the doctor on those boxes");
  }
  if (small) {
    f = doctor_find(report, DOCTOR_NOTE, "small-mtu", "%d of %d lanes have a RoCE MTU under %d", small,
                    cabling->lane_count, JUMBO_MTU);
    DOCTOR_FIX(f, "set the MTU of the interfaces at both ends, and of any switch, to 9000");
  }
  if (unmeasured) {
    f = doctor_find(report, DOCTOR_NOTE, "not-measured", "%d of %d lanes were not measured", unmeasured,
                    cabling->lane_count);
    DOCTOR_FIX(f, "start `arx doctor` on every box at about the same time, without --no-measure");
  }
}

/* That of its slower end; 0 when unknown. */
static float port_gbps_of(const doctor_cabling *cabling, const doctor_lane *lane) {
  uint32_t a = cabling->boxes[lane->ends[0].box].card.megabits,
           b = cabling->boxes[lane->ends[1].box].card.megabits;
  return (float)(a < b ? a : b) / 1e3F;
}

/* When every lane is slow, none stands out. With --min-gbps, the user has said what is enough. */
static void check_best_rate(doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  float port_gbps = 0, best = report->standard.best_gbps;
  for (const doctor_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->figures.one_way_gbps[0] >= best || lane->figures.one_way_gbps[1] >= best)
      port_gbps = port_gbps_of(cabling, lane);
  if (best <= 0 || best >= PORT_SHARE * port_gbps) return;
  bool stuck = best < STUCK_SHARE * port_gbps && report->options.least_gbps <= 0;
  doctor_finding *f =
      doctor_find(report, stuck ? DOCTOR_DEGRADED : DOCTOR_NOTE, "below-port-rate",
                  "the fastest lane carries %.3g Gb/s, and the ports report %g", best, port_gbps);
  DOCTOR_FIX(f, "on Sparks, expect about half the port's rate on each lane: stop other work; " REPLUG
                ". Where the rate is as expected, accept it with --min-gbps");
}

static void check_agreement(doctor_report *report, const doctor_box *other) {
  const doctor_box *self = &report->cabling.boxes[0];
  doctor_transport own = self->card.transport, far = other->card.transport;
  doctor_finding *f;
  if (own != far && !(doctor_is_arx(own) && doctor_is_arx(far))) {
    bool arx_run_is_meant = own && far && !doctor_is_arx(own) && !doctor_is_arx(far);
    f = doctor_find(report, arx_run_is_meant ? DOCTOR_DEGRADED : DOCTOR_UNUSABLE, "transport-differs",
                    "a job would get %s on %s but %s on %s", doctor_transport_name(own), self->name,
                    doctor_transport_name(far), other->name);
    DOCTOR_FIX(f,
               "compare the two boxes' reports, and give every box the same NCCL settings and the same arx");
  }
  int version = self->card.nccl_version, far_version = other->card.nccl_version;
  if (version && far_version && version != far_version) {
    f = doctor_find(report, DOCTOR_DEGRADED, "nccl-differs", "%s has NCCL %s but %s has %s", self->name,
                    arx_nccl_version_show(version).text, other->name,
                    arx_nccl_version_show(far_version).text);
    DOCTOR_FIX(f, "install the same NCCL on every box");
  }
}

void doctor_check_fabric(doctor_report *report) {
  const doctor_cabling *cabling = &report->cabling;
  check_company(report);
  for (int a = 0; a < cabling->box_count; a++) {
    if (a && cabling->boxes[a].has_card) check_agreement(report, &cabling->boxes[a]);
    for (int b = 0; b < cabling->box_count; b++)
      if (a < b || !cabling->boxes[b].has_card) check_pair(report, a, b);
  }
  check_lanes(report);
  check_best_rate(report);
}
