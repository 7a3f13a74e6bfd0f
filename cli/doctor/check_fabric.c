/* Findings about the cables, the lanes and the other boxes. */
#include <string.h>

#include "cli/doctor/doctor.h"

enum { MAX_ROCE_MTU = 4096 };
/* A note is added if the fastest lane is under this share of its port's rate. A healthy lane on a Spark
 * reaches 55%. */
#define PORT_SHARE 0.4F
/* Under this share of the port's rate, the note becomes "degraded". An adapter that was cabled while running
 * can get stuck at about 13 Gb/s, which is under 7% of its port's 200. */
#define STUCK_SHARE 0.25F
#define REPLUG "reseat or swap the cable, then reboot both ends; if that fails, power-cycle them"

bool doctor_boxes_are_missing(const doctor_facts *facts) {
  int count = facts->cabling.box_count, wanted = facts->options.boxes;
  return count < wanted || (count == 1 && wanted != 1);
}

static void check_box_count(const doctor_facts *facts, arx_findings *found) {
  if (!doctor_boxes_are_missing(facts)) return;
  if (facts->options.boxes)
    arx_find(found, ARX_UNUSABLE, "boxes-missing", "only %d of %d boxes can be reached",
             facts->cabling.box_count, facts->options.boxes);
  else
    arx_find(found, ARX_DEGRADED, "alone", "no other box answers, so the fabric was not checked");
  arx_fix(found,
          "start `arx doctor` on every box within %g s (--wait allows longer), with the same ARX_JOB and "
          "ARX_PORT; check the cables, and that no firewall blocks their interfaces",
          facts->options.wait_s);
}

/* How many of the box's PCIe roots have an RDMA lane to the box `far`. */
static int roots_used(const arx_cabling *cabling, int box, int far) {
  uint64_t roots = 0;
  for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    const int end = arx_lane_end_on(lane, box);
    if (lane->rdma && end >= 0 && lane->ends[!end].box == far)
      roots |= UINT64_C(1) << (lane->ends[end].root % 64);
  }
  return __builtin_popcountll(roots);
}

static void list_idle_devices(const doctor_facts *facts, arx_findings *found) {
  const arx_ports *ports = &facts->ports;
  for (const arx_port *port = ports->ports; ports->rdma && port < ports->ports + ports->count; port++) {
    if (arx_port_has_lane(&facts->cabling, port)) continue;
    const char *state = port->address_count ? "is down" : "is down or has no address";
    if (port->up) state = port->selected ? "has no lane" : "is left out by the settings";
    arx_explain(found, "; %s %s", port->device, state);
  }
}

static void check_half_cable(const doctor_facts *facts, arx_findings *found, int a, int b) {
  const arx_cabling *cabling = &facts->cabling;
  const arx_box *boxes = cabling->boxes;
  int used = roots_used(cabling, a, b), far_used = roots_used(cabling, b, a);
  if (!used || (used > 1 && far_used > 1)) return;
  /* A box with only one PCIe root is not at fault. If `b` runs no doctor, it is assumed to be like `a`. */
  if (facts->peers[a].info.roots < 2 || (facts->peers[b].has_info && facts->peers[b].info.roots < 2)) return;
  arx_find(found, ARX_DEGRADED, "half-cable",
           "%s and %s are joined over one PCIe root of two, so they get only half of the cable's rate",
           boxes[a].name, boxes[b].name);
  if (a == THIS_BOX) list_idle_devices(facts, found);
  arx_fix(found,
          "at both ends, bring both interfaces of the port up with an address, and let NCCL_IB_HCA or "
          "ARX_RING_*_HCAS select both devices");
}

static void check_speed(const doctor_facts *facts, arx_findings *found, const arx_box_lane *lane) {
  const arx_lane_figures *figures = &lane->figures;
  const float *one_way = figures->one_way_gbps;
  arx_box_lane_text name = arx_box_lane_show(&facts->cabling, lane);
  unsigned slow = doctor_slowness(&facts->baseline, figures);
  if (slow & DOCTOR_SLOW_ONE_WAY) {
    arx_find(found, ARX_DEGRADED, "slow-one-way",
             "the lane %s carries %.3g Gb/s one way and %.3g the other, but the fastest lane carries %.3g",
             name.text, one_way[0], one_way[1], facts->baseline.best_gbps);
    if (facts->baseline.min_gbps > 0) arx_explain(found, " (--min-gbps is %g)", facts->baseline.min_gbps);
    arx_fix(found,
            "stop other traffic; check the PCIe link's width at both ends (LnkSta in lspci -vv); " REPLUG);
  }
  if (slow & DOCTOR_SLOW_BOTH_WAYS) {
    arx_find(found, ARX_DEGRADED, "slow-both-ways",
             "the lane %s carries %.3g Gb/s both ways at once, against %.3g + %.3g one way at a time",
             name.text, figures->both_ways_gbps, one_way[0], one_way[1]);
    arx_fix(found, "this can follow hot-plugging a cable: reboot both ends; if that fails, power-cycle them");
  }
  if (slow & DOCTOR_SLOW_LATENCY) { /* only a note, since a busy CPU is enough to cause it */
    arx_find(found, ARX_NOTE, "slow-latency",
             "the lane %s has a latency of %.1f us, but the best lane has %.1f", name.text,
             figures->latency_us, facts->baseline.best_latency_us);
    arx_fix(found, "stop other work on the two boxes, and run the doctor again");
  }
}

static void check_lanes(const doctor_facts *facts, arx_findings *found) {
  const arx_cabling *cabling = &facts->cabling;
  int unmeasured = 0, small = 0, tcp = 0;
  for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++) {
    check_speed(facts, found, lane);
    tcp += !lane->rdma && arx_lane_end_on(lane, THIS_BOX) < 0;
    small += lane->rdma && lane->mtu < MAX_ROCE_MTU;
    unmeasured += lane->rdma && !lane->figures.attempts && !facts->options.no_measure;
    if (!lane->figures.attempts || lane->figures.successes) continue;
    arx_find(found, ARX_DEGRADED, "lane-failed", "the test of the lane %s failed%s%s",
             arx_box_lane_show(cabling, lane).text, lane->failure[0] ? ": " : "", lane->failure);
    arx_fix(found, "read the reports at its two ends, and run the doctor again; " REPLUG);
  }
  if (tcp && facts->ports.rdma) {
    arx_find(found, ARX_DEGRADED, "tcp", "%d lanes between other boxes are TCP", tcp);
    arx_fix(found, "run the doctor on those boxes");
  }
  if (small) {
    arx_find(found, ARX_NOTE, "small-mtu", "%d of %d lanes have a RoCE MTU under %d", small,
             cabling->lane_count, MAX_ROCE_MTU);
    arx_fix(found, "set the MTU of the interfaces at both ends, and of any switch, to 9000");
  }
  if (unmeasured) {
    arx_find(found, ARX_NOTE, "not-measured", "%d of %d lanes were not measured", unmeasured,
             cabling->lane_count);
    arx_fix(found, "start `arx doctor` on every box at about the same time, without --no-measure");
  }
}

/* The rate of the lane's slower port; 0 when unknown. */
static float port_gbps_of(const doctor_facts *facts, const arx_box_lane *lane) {
  uint32_t a = facts->peers[lane->ends[0].box].info.megabits,
           b = facts->peers[lane->ends[1].box].info.megabits;
  return (float)(a < b ? a : b) / 1e3F;
}

/* Compares the fastest lane with its ports' rate, since comparing lanes finds nothing if all are slow. With
 * --min-gbps the user has said what is enough, so the finding is only a note. */
static void check_best_rate(const doctor_facts *facts, arx_findings *found) {
  const arx_cabling *cabling = &facts->cabling;
  float port_gbps = 0, best = facts->baseline.best_gbps;
  for (const arx_box_lane *lane = cabling->lanes; lane < cabling->lanes + cabling->lane_count; lane++)
    if (lane->figures.one_way_gbps[0] >= best || lane->figures.one_way_gbps[1] >= best)
      port_gbps = port_gbps_of(facts, lane);
  if (best <= 0 || best >= PORT_SHARE * port_gbps) return;
  bool stuck = best < STUCK_SHARE * port_gbps && facts->options.min_gbps <= 0;
  arx_find(found, stuck ? ARX_DEGRADED : ARX_NOTE, "below-port-rate",
           "the fastest lane carries %.3g Gb/s, and the ports report %g", best, port_gbps);
  arx_fix(found, "on Sparks, expect about half the port's rate on each lane: stop other work; " REPLUG
                 ". If this rate is normal for your hardware, set --min-gbps to accept it");
}

static bool known_to_differ(const char *a, const char *b) { return *a && *b && strcmp(a, b) != 0; }

static void compare_version(const doctor_facts *facts, arx_findings *found, int other, const char *code,
                            const char *what, const char *own, const char *far) {
  if (!known_to_differ(own, far)) return;
  arx_find(found, ARX_NOTE, code, "the version of %s is %s on %s but %s on %s", what, own,
           facts->cabling.boxes[THIS_BOX].name, far, facts->cabling.boxes[other].name);
  arx_fix(found, "install the same updates on every box, and reboot");
}

/* Versions are comparable only for the same model of adapter, or the same driver. */
static void compare_drivers(const doctor_facts *facts, arx_findings *found, int other) {
  const doctor_versions *own = &facts->peers[THIS_BOX].info.versions,
                        *far = &facts->peers[other].info.versions;
  if (!strcmp(own->model, far->model))
    compare_version(facts, found, other, "firmware-differs", "the adapter's firmware", own->firmware,
                    far->firmware);
  if (!strcmp(own->driver, far->driver))
    compare_version(facts, found, other, "driver-differs", own->driver, own->driver_version,
                    far->driver_version);
  compare_version(facts, found, other, "driver-differs", "the GPU's driver", own->gpu_driver,
                  far->gpu_driver);
}

static bool is_arx(int transport) { return transport == DOCTOR_ARX_RDMA || transport == DOCTOR_ARX_TCP; }

static void compare_nccl(const doctor_facts *facts, arx_findings *found, int other) {
  const doctor_box_info *own = &facts->peers[THIS_BOX].info, *far = &facts->peers[other].info;
  const char *here = facts->cabling.boxes[THIS_BOX].name, *there = facts->cabling.boxes[other].name;
  if (known_to_differ(own->tuner, far->tuner)) {
    arx_find(found, ARX_UNUSABLE, "tuner-differs",
             "the tuner is \"%s\" on %s but \"%s\" on %s, and ranks that choose differently hang", own->tuner,
             here, far->tuner, there);
    arx_fix(found, "give every box the same table, and the same NCCL_TUNER_PLUGIN and ARX_TUNER_ settings");
  }
  if (own->transport != far->transport && !(is_arx(own->transport) && is_arx(far->transport))) {
    /* If neither box gets arx, the job is probably meant for `arx run`, under which both would use arx. The
     * finding is then only "degraded". */
    bool arx_run_is_meant =
        own->transport && far->transport && !is_arx(own->transport) && !is_arx(far->transport);
    arx_find(found, arx_run_is_meant ? ARX_DEGRADED : ARX_UNUSABLE, "transport-differs",
             "a job would get %s on %s but %s on %s", doctor_transport_name(own->transport), here,
             doctor_transport_name(far->transport), there);
    arx_fix(found,
            "compare the two boxes' reports, and give every box the same NCCL settings and the same arx");
  }
  if (own->nccl_version && far->nccl_version && own->nccl_version != far->nccl_version) {
    arx_find(found, ARX_DEGRADED, "nccl-differs", "%s has NCCL %s but %s has %s", here,
             arx_nccl_version_show(own->nccl_version).text, there,
             arx_nccl_version_show(far->nccl_version).text);
    arx_fix(found, "install the same NCCL on every box");
  }
}

void doctor_check_fabric(const doctor_facts *facts, arx_findings *found) {
  const arx_cabling *cabling = &facts->cabling;
  check_box_count(facts, found);
  for (int a = 0; a < cabling->box_count; a++) {
    if (a != THIS_BOX && facts->peers[a].has_info) {
      compare_nccl(facts, found, a);
      compare_drivers(facts, found, a);
    }
    for (int b = 0; b < cabling->box_count; b++)
      /* Checks each pair once. If only one of the boxes runs a doctor, the check needs that box as `a`. */
      if (a < b || !facts->peers[b].has_info) check_half_cable(facts, found, a, b);
  }
  check_lanes(facts, found);
  check_best_rate(facts, found);
}
