/* Findings about NCCL's bootstrap, which needs IP between all boxes, whatever carries the data. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/findings.h"

#define IFNAME "NCCL_SOCKET_IFNAME"

static void name_the_origin(const doctor_report *report, doctor_finding *f) {
  if (getenv(IFNAME)) DOCTOR_ALSO(f, " (" IFNAME ": %s)", doctor_origin_of(&report->settings, IFNAME));
}

/* A better value of the variable than the one in force, or NULL. */
static const char *better_interface(const doctor_forecast *forecast) {
  const char *name = forecast->lan + (forecast->lan[0] == '=');
  return !strcmp(name, "lo") || !strcmp(name, forecast->all[0].bootstrap) ? NULL : forecast->lan;
}

static bool all_reach_this_box(const doctor_cabling *cabling) {
  for (int i = 1; i < cabling->box_count; i++)
    if (!doctor_is_reached(cabling->boxes[i].inward)) return false;
  return true;
}

static void check_interface(doctor_report *report) {
  const doctor_configuration *current = &report->forecast.all[0];
  const doctor_bootstrap *own = &report->cabling.boxes[0].card.bootstrap;
  const char *better = better_interface(&report->forecast);
  bool lone = report->shape.kind == DOCTOR_ALONE && report->options.boxes == 1;
  doctor_finding *f;
  if (current->bootstrap_fails && !(lone && current->bootstrap[0])) {
    f = doctor_find(report, DOCTOR_UNUSABLE, "bootstrap", "%s", current->direct.why);
  } else if (own->error) {
    f = doctor_find(report, DOCTOR_UNUSABLE, "bootstrap", "NCCL's bootstrap cannot listen at %s on %s: %s",
                    doctor_bootstrap_show(own).text, own->interface, strerror(own->error));
  } else if (!report->shape.all_neighbours && !all_reach_this_box(&report->cabling) &&
             doctor_is_rdma_interface(&report->devices, current->bootstrap) && current->bootstrap[0]) {
    f = doctor_find(report, getenv(IFNAME) ? DOCTOR_NOTE : DOCTOR_DEGRADED, "bootstrap-on-cable",
                    "NCCL's bootstrap listens on %s, which boxes that are not on its cable reach only if IP "
                    "routes were set up",
                    current->bootstrap);
  } else {
    return;
  }
  name_the_origin(report, f);
  if (better)
    DOCTOR_FIX(f, "set " IFNAME "=%s", better);
  else
    DOCTOR_FIX(f, "connect every box to one LAN and name its interface in " IFNAME
                  "; a container needs --network host");
}

static void check_reach(doctor_report *report, bool inward) {
  const doctor_box *self = report->cabling.boxes;
  const char *better = better_interface(&report->forecast);
  doctor_finding *f = NULL;
  for (const doctor_box *other = self + 1; other < self + report->cabling.box_count; other++) {
    doctor_reach reach = inward ? other->inward : other->outward;
    const doctor_box *from = inward ? other : self, *to = inward ? self : other;
    if (!reach.error) continue;
    if (f)
      DOCTOR_ALSO(f, ";");
    else
      f = doctor_find(report, DOCTOR_UNUSABLE, "bootstrap-unreachable",
                      "NCCL's bootstrap would hang or fail before a job's first message:");
    DOCTOR_ALSO(f, " %s cannot connect to %s at %s on %s (%s)", from->name, to->name,
                doctor_bootstrap_show(&to->card.bootstrap).text, to->card.bootstrap.interface,
                doctor_why_unreached(reach));
  }
  if (!f) return;
  if (inward) name_the_origin(report, f);
  if (better) DOCTOR_FIX(f, "set " IFNAME "=%s here; ", better);
  DOCTOR_FIX(f, "on every box, " IFNAME
                " must name an interface that all the others reach, on any TCP port: a cable's address needs "
                "IP routes, and a firewall or a guest Wi-Fi can keep boxes apart");
  if (better && !getenv(IFNAME)) DOCTOR_FIX(f, ". `arx run --boxes N` sets it, for a job and for the doctor");
}

void doctor_check_bootstrap(doctor_report *report) {
  check_interface(report);
  check_reach(report, false);
  check_reach(report, true);
}
