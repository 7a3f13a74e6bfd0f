/* Turns the facts into the report. docs/doctor.md describes its fields. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"

enum { FORMAT_VERSION = 1 };

static const char *program_on(const arx_box *box) {
  if (box->flags & ARX_NODE_SERVES(CLUSTER_DOCTORS)) return "doctor";
  return box->flags & ARX_NODE_BUSY ? "rank" : "relay";
}

static json_t *box_of(const arx_cabling *cabling, const arx_box *box, const doctor_peer *peer) {
  json_t *routes = json_array();
  for (const arx_box_route *way = box->routes; way < box->routes + box->route_count; way++) {
    json_t *route = json_array();
    for (int hop = 0; hop < way->hops; hop++)
      json_array_append_new(route, arx_json_text(cabling->boxes[way->boxes[hop]].name));
    json_array_append_new(routes, route);
  }
  return json_pack("{so sb ss so si so sb}", "name", arx_json_text(box->name), "this_box",
                   box == cabling->boxes, "runs", program_on(box), "routes", routes, "paths", box->paths,
                   "tuner", arx_json_text_or_null(peer->info.tuner), "over_tcp", box->tcp);
}

static json_t *reach_of(cluster_reach reach) {
  return reach.tried ? json_boolean(!reach.error) : json_null();
}

static json_t *bootstrap_of(const arx_box *box, const doctor_peer *peer) {
  const doctor_bootstrap *bootstrap = &peer->info.bootstrap;
  const arx_address_text address = arx_address_show_host(&bootstrap->address);
  return json_pack("{so so ss? so so ss?}", "box", arx_json_text(box->name), "interface",
                   arx_json_text_or_null(bootstrap->interface), "address",
                   bootstrap->interface[0] ? address.text : NULL, "reached", reach_of(peer->outward),
                   "reaches_this_box", reach_of(peer->inward), "why_not_reached",
                   peer->outward.error ? cluster_why_unreached(peer->outward) : NULL);
}

static json_t *versions_of(const arx_box *box, const doctor_peer *peer) {
  const doctor_versions *v = &peer->info.versions;
  return json_pack("{so so so so so}", "box", arx_json_text(box->name), "firmware",
                   arx_json_text_or_null(v->firmware), "driver", arx_json_text_or_null(v->driver),
                   "driver_version", arx_json_text_or_null(v->driver_version), "gpu_driver",
                   arx_json_text_or_null(v->gpu_driver));
}

static json_t *figures_of(const arx_lane_figures *figures) {
  if (!figures->successes) return json_null();
  return json_pack("{so s[oo] so}", "latency_us", json_real(figures->latency_us), "one_way_gbps",
                   json_real(figures->one_way_gbps[0]), json_real(figures->one_way_gbps[1]), "both_ways_gbps",
                   json_real(figures->both_ways_gbps));
}

static const char *why_unmeasured(const doctor_facts *facts, const arx_box_lane *lane) {
  if (lane->figures.successes) return NULL;
  if (!lane->rdma) return "not RDMA";
  if (facts->options.no_measure) return "--no-measure";
  if (lane->figures.attempts) return "the test failed";
  for (int end = 0; end < 2; end++)
    if (!(facts->cabling.boxes[lane->ends[end].box].flags & ARX_NODE_SERVES(CLUSTER_DOCTORS)))
      return "no doctor at one end";
  return "time ran out";
}

static json_t *lane_of(const doctor_facts *facts, const arx_box_lane *lane) {
  static const char *const slowness[] = {"one-way", "both-ways", "latency"}; /* by DOCTOR_SLOW_* bit */
  json_t *ends = json_array(), *slow = json_array();
  for (const arx_lane_end *end = lane->ends; end < lane->ends + 2; end++)
    json_array_append_new(
        ends, json_pack("{so so si}", "box", arx_json_text(facts->cabling.boxes[end->box].name), "device",
                        arx_json_text(end->device), "root", end->root));
  for (size_t bit = 0; bit < sizeof slowness / sizeof *slowness; bit++)
    if (doctor_slowness(&facts->baseline, &lane->figures) >> bit & 1)
      json_array_append_new(slow, json_string(slowness[bit]));
  return json_pack("{so sb so so ss? so}", "ends", ends, "rdma", lane->rdma, "mtu",
                   lane->rdma ? json_integer(lane->mtu) : json_null(), "figures", figures_of(&lane->figures),
                   "why_no_figures", why_unmeasured(facts, lane), "slow", slow);
}

static int rank_of(const doctor_facts *facts, int box) {
  int rank = 0;
  while (facts->shape.order[rank] != box) rank++;
  return rank;
}

/* Orders lanes by the ranks of their boxes, then by root and device. */
static int by_ranks(const void *left, const void *right, void *context) {
  const doctor_facts *facts = context;
  const arx_lane_end *a = ((const arx_box_lane *)left)->ends, *b = ((const arx_box_lane *)right)->ends;
  for (int end = 0; end < 2; end++)
    if (a[end].box != b[end].box) return rank_of(facts, a[end].box) - rank_of(facts, b[end].box);
  return a->root != b->root ? a->root - b->root : strcmp(a->device, b->device);
}

/* Adds an id to the names of boxes that share a name. It must run before any finding names a box. */
static void tell_boxes_apart(arx_cabling *cabling, arx_findings *found) {
  for (arx_box *box = cabling->boxes, *end = box + cabling->box_count; box < end; box++) {
    int count = 1;
    for (arx_box *other = box + 1; other < end; other++)
      if (!strcmp(box->name, other->name))
        count++, arx_add_box_id(other->name, sizeof other->name, other->id);
    if (count == 1) continue;
    arx_find(found, ARX_NOTE, "same-name", "%d boxes are named %s, so this report adds an id to each", count,
             box->name);
    arx_fix(found, "give each box its own host name, or its own NCCL_HOSTID");
    arx_add_box_id(box->name, sizeof box->name, box->id);
  }
}

static arx_findings check_all(doctor_facts *facts) {
  arx_findings found = {0};
  tell_boxes_apart(&facts->cabling, &found);
  doctor_check_box(facts, &found);
  doctor_check_bootstrap(facts, &found);
  doctor_check_adapters(facts, &found);
  if (facts->fabric_error.status) return found;
  doctor_check_fabric(facts, &found);
  doctor_check_ports(facts, &found);
  return found;
}

json_t *doctor_report(doctor_facts *facts) {
  const arx_cabling *cabling = &facts->cabling;
  const uint64_t memlock = facts->pinning.memlock_bytes;
  facts->shape = arx_shape_of(cabling);
  facts->baseline = doctor_baseline_of(cabling, (float)facts->options.min_gbps);
  qsort_r(facts->cabling.lanes, cabling->lane_count, sizeof *cabling->lanes, by_ranks, facts);
  arx_findings findings = check_all(facts);
  json_t *boxes = json_array(), *bootstraps = json_array(), *versions = json_array(), *lanes = json_array();
  const char *why_no_rdma = facts->ports.rdma ? NULL : facts->ports.why_tcp;
  if (facts->fabric_error.status) why_no_rdma = "arx does not start";
  for (int rank = 0; rank < cabling->box_count; rank++) {
    const arx_box *box = &cabling->boxes[facts->shape.order[rank]];
    const doctor_peer *peer = &facts->peers[facts->shape.order[rank]];
    json_array_append_new(boxes, box_of(cabling, box, peer));
    json_array_append_new(bootstraps, bootstrap_of(box, peer));
    json_array_append_new(versions, versions_of(box, peer));
  }
  for (int i = 0; i < cabling->lane_count; i++)
    json_array_append_new(lanes, lane_of(facts, &cabling->lanes[i]));
  json_t *body = json_pack(
      "{so sO? sO? sO? so sO? sO? sO? ss sb so so so so so}", "box",
      arx_json_text(cabling->boxes[THIS_BOX].name), "gpu", json_is_object(facts->gpu) ? facts->gpu : NULL,
      "nccl", json_is_object(facts->nccl) ? facts->nccl : NULL, "plugins", facts->plugins, "memlock_bytes",
      memlock > INT64_MAX ? json_null() : json_integer((json_int_t)memlock), "devices", facts->devices,
      "settings", facts->settings, "transports", facts->transports, "shape",
      arx_shape_name(facts->shape.kind), "order_follows_cables", facts->shape.follows_cables, "boxes", boxes,
      "why_no_rdma", arx_json_text(why_no_rdma), "lanes", lanes, "bootstrap", bootstraps, "versions",
      versions);
  return arx_report_new(FORMAT_VERSION, &findings, body);
}
