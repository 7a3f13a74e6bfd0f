/* Findings about NCCL's bootstrap, which needs IP between all boxes, whatever carries the data. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/facts.h"

#define IFNAME "NCCL_SOCKET_IFNAME"

static void name_source(const doctor_facts *facts, arx_findings *found) {
  if (getenv(IFNAME)) arx_also(found, " (" IFNAME ": %s)", doctor_source_of(facts->settings, IFNAME));
}

/* A better value of the variable than the one in force, or NULL. */
static const char *better_interface(const doctor_forecast *forecast) {
  const char *name = forecast->lan + (forecast->lan[0] == '=');
  return !strcmp(name, "lo") || !strcmp(name, forecast->all[0].bootstrap) ? NULL : forecast->lan;
}

static bool all_reach_this_box(const doctor_facts *facts) {
  for (int i = 1; i < facts->cabling.box_count; i++)
    if (!cluster_is_reached(facts->peers[i].inward)) return false;
  return true;
}

static void check_interface(const doctor_facts *facts, arx_findings *found) {
  const doctor_configuration *current = &facts->forecast.all[0];
  const doctor_bootstrap *own = &facts->peers[0].info.bootstrap;
  const char *better = better_interface(&facts->forecast);
  bool lone = facts->shape.kind == ARX_SHAPE_ALONE && facts->options.boxes == 1;
  if (current->bootstrap_fails && !(lone && current->bootstrap[0])) {
    arx_find(found, ARX_UNUSABLE, "bootstrap", "%s", current->as_is.why);
  } else if (own->error) {
    arx_find(found, ARX_UNUSABLE, "bootstrap", "NCCL's bootstrap cannot listen at %s on %s: %s",
             arx_address_show_host(&own->address).text, own->interface, strerror(own->error));
  } else if (!facts->shape.all_neighbours && !all_reach_this_box(facts) &&
             doctor_is_rdma_interface(&facts->devices, current->bootstrap) && current->bootstrap[0]) {
    arx_find(found, getenv(IFNAME) ? ARX_NOTE : ARX_DEGRADED, "bootstrap-on-cable",
             "NCCL's bootstrap listens on %s, which boxes that are not on its cable reach only if IP "
             "routes were set up",
             current->bootstrap);
  } else {
    return;
  }
  name_source(facts, found);
  if (better)
    arx_fix(found, "set " IFNAME "=%s", better);
  else
    arx_fix(found, "connect every box to one LAN and name its interface in " IFNAME
                   "; a container needs --network host");
}

static void check_reach(const doctor_facts *facts, arx_findings *found, bool inward) {
  const arx_box *self = facts->cabling.boxes;
  const char *better = better_interface(&facts->forecast);
  int failures = 0;
  for (const arx_box *other = self + 1; other < self + facts->cabling.box_count; other++) {
    cluster_reach reach =
        inward ? doctor_peer_of(facts, other)->inward : doctor_peer_of(facts, other)->outward;
    const arx_box *from = inward ? other : self, *to = inward ? self : other;
    if (!reach.error) continue;
    if (failures++)
      arx_also(found, ";");
    else
      arx_find(found, ARX_UNUSABLE, "bootstrap-unreachable",
               "NCCL's bootstrap would hang or fail before a job's first message:");
    arx_also(found, " %s cannot connect to %s at %s on %s (%s)", from->name, to->name,
             arx_address_show_host(&doctor_peer_of(facts, to)->info.bootstrap.address).text,
             doctor_peer_of(facts, to)->info.bootstrap.interface, cluster_why_unreached(reach));
  }
  if (!failures) return;
  if (inward) name_source(facts, found);
  if (better) arx_fix(found, "set " IFNAME "=%s here; ", better);
  arx_fix(found,
          "on every box, " IFNAME
          " must name an interface that all the others reach, on any TCP port: a cable's address needs "
          "IP routes, and a firewall or a guest Wi-Fi can keep boxes apart");
  if (better && !getenv(IFNAME))
    arx_fix(found, ". `arx run --boxes N` sets it, for a job and for the doctor");
}

void doctor_check_bootstrap(const doctor_facts *facts, arx_findings *found) {
  check_interface(facts, found);
  check_reach(facts, found, false);
  check_reach(facts, found, true);
}
