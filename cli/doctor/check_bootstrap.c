/* Findings about NCCL's bootstrap and the frameworks' rendezvous, which need IP between all boxes, whatever
 * carries the data. */
#include <stdlib.h>
#include <string.h>

#include "base/text/words.h"
#include "cli/doctor/doctor.h"
#include "cli/environment.h"

/* If NCCL_SOCKET_IFNAME is set, adds to the latest finding where it was set. */
static void add_ifname_source(const doctor_facts *facts, arx_findings *found) {
  if (getenv(IFNAME_VARIABLE))
    arx_explain(found, " (" IFNAME_VARIABLE ": %s)", doctor_source_of(facts, IFNAME_VARIABLE));
}

static const char *current_interface(const doctor_facts *facts) {
  return arx_field_text(facts->transports, "current.bootstrap_interface");
}

static const char *best_interface(const doctor_facts *facts) { return facts->lan + (facts->lan[0] == '='); }

/* A better value for NCCL_SOCKET_IFNAME than the one in force, or NULL. */
static const char *better_interface(const doctor_facts *facts) {
  const char *name = best_interface(facts);
  return !strcmp(name, "lo") || !strcmp(name, current_interface(facts)) ? NULL : facts->lan;
}

static bool all_reach_this_box(const doctor_facts *facts) {
  for (int i = 1; i < facts->cabling.box_count; i++)
    if (!cluster_is_reached(facts->peers[i].inward)) return false;
  return true;
}

/* Whether this box has a LAN that NCCL_SOCKET_IFNAME keeps a job from failing over to. */
static bool lan_is_left_out(const doctor_facts *facts) {
  return facts->ports.rdma && !facts->ports.lan.ifindex && getenv(IFNAME_VARIABLE) &&
         better_interface(facts) && !doctor_is_rdma_interface(facts, best_interface(facts)) &&
         strcmp(arx_field_text(facts->settings, "ARX_LAN_FAILOVER.value"), "0") != 0;
}

static void check_interface(const doctor_facts *facts, arx_findings *found) {
  const doctor_bootstrap *own = &facts->peers[THIS_BOX].info.bootstrap;
  const char *interface = current_interface(facts), *better = better_interface(facts);
  bool lone = facts->shape.kind == ARX_SHAPE_ALONE && facts->options.boxes == 1;
  if (facts->bootstrap_fails && !(lone && *interface)) { /* loopback will do for one box */
    arx_find(found, ARX_UNUSABLE, "bootstrap", "%s", arx_field_text(facts->transports, "current.as_is.why"));
  } else if (own->error) {
    arx_find(found, ARX_UNUSABLE, "bootstrap", "NCCL's bootstrap cannot listen at %s on %s: %s",
             arx_address_show_host(&own->address).text, own->interface, strerror(own->error));
  } else if (!facts->shape.all_neighbours && !all_reach_this_box(facts) && *interface &&
             doctor_is_rdma_interface(facts, interface)) {
    arx_find(found, getenv(IFNAME_VARIABLE) ? ARX_NOTE : ARX_DEGRADED, "bootstrap-on-cable",
             "NCCL's bootstrap listens on %s; boxes that are not on that cable can reach it only if IP "
             "routes were set up",
             interface);
  } else if (!lone && lan_is_left_out(facts)) {
    arx_find(
        found, ARX_NOTE, "no-lan-failover",
        "NCCL's bootstrap is on the cable at %s, so a job fails when no cable is left, and does not go on "
        "over the LAN",
        interface);
  } else {
    return;
  }
  add_ifname_source(facts, found);
  if (better)
    arx_fix(found, "set " IFNAME_VARIABLE "=%s", better);
  else
    arx_fix(found, "connect every box to one LAN and name its interface in " IFNAME_VARIABLE
                   "; a container needs --network host");
}

/* Reports failed connections to a bootstrap: to this box's if `inward`, and otherwise from this box. */
static void check_reach(const doctor_facts *facts, arx_findings *found, bool inward) {
  const arx_box *boxes = facts->cabling.boxes;
  const char *better = better_interface(facts);
  int failures = 0;
  for (int other = 1; other < facts->cabling.box_count; other++) {
    const cluster_reach reach = inward ? facts->peers[other].inward : facts->peers[other].outward;
    const int from = inward ? other : THIS_BOX, to = inward ? THIS_BOX : other;
    const doctor_bootstrap *target = &facts->peers[to].info.bootstrap;
    if (!reach.error) continue;
    if (failures++)
      arx_explain(found, ";");
    else
      arx_find(found, ARX_UNUSABLE, "bootstrap-unreachable",
               "NCCL's bootstrap would hang or fail before a job's first message:");
    arx_explain(found, " %s cannot connect to %s at %s on %s (%s)", boxes[from].name, boxes[to].name,
                arx_address_show_host(&target->address).text, target->interface,
                cluster_why_unreached(reach));
  }
  if (!failures) return;
  if (inward) add_ifname_source(facts, found);
  if (better) arx_fix(found, "set " IFNAME_VARIABLE "=%s here; ", better);
  arx_fix(found,
          "on every box, " IFNAME_VARIABLE
          " must name an interface that all the others reach, on any TCP port: a cable's address needs "
          "IP routes, and a firewall or a guest Wi-Fi can keep boxes apart");
  if (better && !getenv(IFNAME_VARIABLE))
    arx_fix(found, ". `arx run --boxes N` sets it, for a job and for the doctor");
}

/* An error of cluster/variables.c is a problem and its fix, with a semicolon between them. */
static void add_rendezvous_finding(arx_findings *found, const arx_error *error) {
  const char *fix = strstr(error->text, "; ");
  arx_find(found, ARX_UNUSABLE, "rendezvous", "%.*s", (int)(fix - error->text), error->text);
  arx_fix(found, "%s", fix + strlen("; "));
}

static void check_rendezvous(arx_findings *found) {
  char host[ARX_SETTING_BYTES], text[ARX_SETTING_BYTES];
  cluster_probe probe = {0};
  cluster_outcome outcome;
  arx_error error;
  uint64_t port;
  if (cluster_read_named_addresses(&(cluster_named_addresses){0}, &error))
    add_rendezvous_finding(found, &error);
  if (!arx_variable("MASTER_ADDR", host)) return;
  if (!arx_variable("MASTER_PORT", text) || !arx_parse_whole(text, &port)) port = CLUSTER_MASTER_PORT;
  while ((outcome = cluster_probe_master(&probe, host, (uint16_t)port, &error)) == CLUSTER_PENDING)
    arx_sleep(CLUSTER_REFRESH_EVERY);
  if (outcome == CLUSTER_BROKEN) add_rendezvous_finding(found, &error);
}

void doctor_check_bootstrap(const doctor_facts *facts, arx_findings *found) {
  check_rendezvous(found);
  check_interface(facts, found);
  check_reach(facts, found, false);
  check_reach(facts, found, true);
}
