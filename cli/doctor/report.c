/* Turns the facts into the report. docs/doctor.md describes its members. */
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/facts.h"

enum { FORMAT_VERSION = 1 };

static json_t *unless_empty(const char *text) { return arx_json_text(text[0] ? text : NULL); }

static json_t *gpu_of(const doctor_gpu *gpu) {
  if (!gpu->count) return json_null();
  return json_pack("{si so so so sI}", "count", gpu->count, "name", arx_json_text(gpu->name),
                   "compute_capability", json_sprintf("%d.%d", gpu->major, gpu->minor), "driver_cuda",
                   json_sprintf("%d.%d", gpu->cuda / 1000, gpu->cuda % 1000 / 10), "memory_bytes",
                   (json_int_t)gpu->memory_bytes);
}

static json_t *nccl_of(const doctor_libraries *libraries) {
  if (!libraries->nccl_version) return json_null();
  return json_pack("{ss so}", "version", arx_nccl_version_show(libraries->nccl_version).text, "path",
                   arx_json_text(libraries->nccl_path));
}

static json_t *plugins_of(const doctor_libraries *libraries) {
  json_t *all = json_array();
  for (const doctor_plugin *p = libraries->plugins; p < libraries->plugins + libraries->plugin_count; p++)
    json_array_append_new(
        all, json_pack("{so so so so}", "asked", arx_json_text(p->asked), "path", unless_empty(p->path),
                       "name", unless_empty(p->name), "why_not", unless_empty(p->why_not)));
  return all;
}

static json_t *pcie_of(doctor_pcie pcie) {
  return pcie.width ? json_pack("{sf si}", "gts", pcie.gts, "width", pcie.width) : json_null();
}

static json_t *counters_of(const doctor_adapter *adapter) {
  json_t *all = json_object();
  for (size_t c = 0; c < DOCTOR_COUNTERS; c++) {
    const doctor_reading *reading = &adapter->readings[c];
    if (reading->known)
      arx_json_set(all, doctor_counters[c].name,
                   json_pack("{ss sI sI}", "kind", doctor_counters[c].is_error ? "error" : "congestion",
                             "before", (json_int_t)reading->before, "after", (json_int_t)reading->after));
  }
  return all;
}

static json_t *device_of(const arx_port *port, const doctor_adapter *adapter) {
  json_t *gids = json_array();
  for (size_t i = 0; i < port->address_count; i++)
    json_array_append_new(gids, json_pack("{si ss}", "index", (int)port->addresses[i].gid_index, "address",
                                          arx_address_show(&port->addresses[i]).text));
  return json_pack("{so si so si sb sb so si so so so so so}", "device", arx_json_text(port->device), "port",
                   (int)port->number, "interface", unless_empty(port->netdev), "root", (int)port->root, "up",
                   port->up, "selected", port->selected, "gbps", json_real(port->megabits / 1e3), "mtu",
                   (int)port->mtu, "gids", gids, "firmware", unless_empty(adapter->versions.firmware), "pcie",
                   pcie_of(adapter->pcie), "best_pcie", pcie_of(adapter->best_pcie), "counters",
                   counters_of(adapter));
}

static json_t *outcome_of(const doctor_outcome *outcome) {
  return json_pack("{ss so}", "transport", doctor_transport_name(outcome->transport), "why",
                   arx_json_text(outcome->why));
}

static json_t *transports_of(const doctor_forecast *forecast) {
  json_t *all = json_object();
  for (const doctor_configuration *c = forecast->all; c < forecast->all + DOCTOR_CONFIGURATIONS; c++) {
    json_t *changes = json_object();
    for (const doctor_change *change = c->changes; change->name; change++)
      arx_json_set(changes, change->name, arx_json_text(change->value));
    arx_json_set(
        all, c->name,
        json_pack("{so so so so}", "changes", changes, "bootstrap_interface", unless_empty(c->bootstrap),
                  "as_is", outcome_of(&c->as_is), "under_arx_run", outcome_of(&c->under_run)));
  }
  return all;
}

static json_t *box_of(const arx_cabling *cabling, const arx_box *box, const doctor_peer *peer) {
  static const char *const programs[] = {"relay", "rank", "doctor"}; /* by doctor_runs */
  json_t *routes = json_array();
  for (const arx_box_route *way = box->routes; way < box->routes + box->route_count; way++) {
    json_t *route = json_array();
    for (int hop = 0; hop < way->hops; hop++)
      json_array_append_new(route, arx_json_text(cabling->boxes[way->boxes[hop]].name));
    json_array_append_new(routes, route);
  }
  return json_pack("{so sb ss so si so sb}", "name", arx_json_text(box->name), "this_box",
                   box == cabling->boxes, "runs", programs[doctor_runs_of(box)], "routes", routes, "paths",
                   box->paths, "tuner", unless_empty(peer->tuner), "over_tcp", box->tcp);
}

static json_t *reach_of(cluster_reach reach) {
  return reach.tried ? json_boolean(!reach.error) : json_null();
}

static json_t *bootstrap_of(const arx_box *box, const doctor_peer *peer) {
  const doctor_bootstrap *bootstrap = &peer->info.bootstrap;
  const arx_address_text address = arx_address_show_host(&bootstrap->address);
  return json_pack("{so so ss? so so ss?}", "box", arx_json_text(box->name), "interface",
                   unless_empty(bootstrap->interface), "address",
                   bootstrap->interface[0] ? address.text : NULL, "reached", reach_of(peer->outward),
                   "reaches_this_box", reach_of(peer->inward), "why_not_reached",
                   peer->outward.error ? cluster_why_unreached(peer->outward) : NULL);
}

static json_t *versions_of(const arx_box *box, const doctor_peer *peer) {
  const doctor_versions *v = &peer->info.versions;
  return json_pack("{so so so so so}", "box", arx_json_text(box->name), "firmware", unless_empty(v->firmware),
                   "driver", unless_empty(v->driver), "driver_version", unless_empty(v->driver_version),
                   "gpu_driver", unless_empty(v->gpu_driver));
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
  if (!facts->options.measures) return "--no-measure";
  if (lane->figures.attempts) return "the test failed";
  for (int end = 0; end < 2; end++)
    if (doctor_runs_of(&facts->cabling.boxes[lane->ends[end].box]) != DOCTOR_RUNS_DOCTOR)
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

/* Renames the boxes that share a name, so it comes before any finding that names a box. */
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
  doctor_check_tuner(facts, &found);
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
  facts->baseline = doctor_baseline_of(cabling, (float)facts->options.least_gbps);
  qsort_r(facts->cabling.lanes, cabling->lane_count, sizeof *cabling->lanes, by_ranks, facts);
  arx_findings findings = check_all(facts);
  json_t *devices = json_array(), *boxes = json_array(), *lanes = json_array();
  json_t *bootstraps = json_array(), *versions = json_array();
  const char *why_no_rdma = facts->ports.rdma ? NULL : facts->ports.why_tcp;
  if (facts->fabric_error.status) why_no_rdma = "arx does not start";
  for (size_t i = 0; i < facts->devices.count; i++)
    json_array_append_new(devices, device_of(&facts->devices.ports[i], &facts->adapters[i]));
  for (int rank = 0; rank < cabling->box_count; rank++) {
    const arx_box *box = &cabling->boxes[facts->shape.order[rank]];
    const doctor_peer *peer = doctor_peer_of(facts, box);
    json_array_append_new(boxes, box_of(cabling, box, peer));
    json_array_append_new(bootstraps, bootstrap_of(box, peer));
    json_array_append_new(versions, versions_of(box, peer));
  }
  for (int i = 0; i < cabling->lane_count; i++)
    json_array_append_new(lanes, lane_of(facts, &cabling->lanes[i]));
  json_t *body = json_pack(
      "{so so so so so so sO? so ss sb so so so so so}", "box", arx_json_text(cabling->boxes[0].name), "gpu",
      gpu_of(&facts->gpu), "nccl", nccl_of(&facts->libraries), "plugins", plugins_of(&facts->libraries),
      "memlock_bytes", memlock > INT64_MAX ? json_null() : json_integer((json_int_t)memlock), "devices",
      devices, "settings", facts->settings, "transports", transports_of(&facts->forecast), "shape",
      arx_shape_name(facts->shape.kind), "order_follows_cables", facts->shape.follows_cables, "boxes", boxes,
      "why_no_rdma", arx_json_text(why_no_rdma), "lanes", lanes, "bootstrap", bootstraps, "versions",
      versions);
  return arx_report_new(FORMAT_VERSION, &findings, body);
}
