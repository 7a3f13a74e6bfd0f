#include <inttypes.h>

#include "cli/status/status.h"

enum { FORMAT_VERSION = 1 };

/* Indexed by arx_call_path. A "path" here is the way in which a call runs, not a path over the fabric. */
static const char *const path_names[ARX_CALL_PATHS] = {"one_shot",   "two_shot",     "reduce_scatter",
                                                       "all_gather", "moe_finalize", "reduce",
                                                       "broadcast",  "all_to_all",   "nccl"};
static_assert(ARX_CALL_PATHS == 9, "each path has a name");

static json_t *id_of(uint64_t id) { return json_sprintf("%016" PRIx64, id); }
static json_t *count_of(uint64_t count) { return json_integer((json_int_t)(count & INT64_MAX)); }
static json_t *seconds_of(uint64_t nanoseconds) { return json_real((double)nanoseconds / ARX_SECOND); }

static const char *state_of(const status_process *process) {
  if (!process) return "gone";
  if (process->reply) return process->reply->header.flags & ARX_NODE_LEAVING ? "leaving" : "running";
  if (process->node.liveness == ARX_LIVE) return "silent";
  return process->node.liveness == ARX_FROZEN ? "frozen" : "behind-frozen";
}

/* A lane's rate in one direction, in Gb/s, between the process's first and latest replies. */
static json_t *rate_of(const status_process *process, const arx_lane_report *lane, bool sent) {
  const status_reply *earlier = process->earlier;
  for (int i = 0; earlier && i < earlier->header.lanes; i++) {
    const arx_lane_report *then = &earlier->lanes[i];
    if (then->lane_id != lane->lane_id || process->reply->header.clock <= earlier->header.clock) continue;
    uint64_t bytes = sent ? lane->sent_bytes - then->sent_bytes : lane->received_bytes - then->received_bytes;
    return json_real(8 * (double)bytes / (double)(process->reply->header.clock - earlier->header.clock));
  }
  return json_null();
}

static json_t *lane_of(const status_process *process, const arx_lane_report *lane) {
  static const char *const kinds[ARX_LANE_KINDS] = {"rdma", "tcp", "local", "lan"};
  const bool has_rate = lane->kind == ARX_LANE_RDMA || (lane->kind == ARX_LANE_LAN && lane->megabits);
  return json_pack("{si ss so so so so so so so so so so}", "number", lane->lane_id, "kind",
                   kinds[lane->kind], "device", arx_json_text(lane->device), "peer", id_of(lane->peer),
                   "peer_box", arx_json_text(lane->peer_box), "peer_device", arx_json_text(lane->peer_device),
                   "port_gbps", has_rate ? json_real(lane->megabits / 1e3) : json_null(), "sent_bytes",
                   count_of(lane->sent_bytes), "received_bytes", count_of(lane->received_bytes), "sent_gbps",
                   rate_of(process, lane, true), "received_gbps", rate_of(process, lane, false), "faults",
                   count_of(lane->faults));
}

static json_t *loss_of(const status_reply *reply, const arx_loss_record *loss) {
  return json_pack("{so so sb so so so}", "device", arx_json_text(loss->device), "peer_box",
                   arx_json_text(loss->peer_box), "cable_out", status_dead_port(reply, loss) != NULL,
                   "seconds", seconds_of(reply->header.clock - loss->at), "why", arx_json_text(loss->why),
                   "faults", count_of(loss->faults));
}

static json_t *process_of(const status_snapshot *snapshot, const status_process *process) {
  const status_reply *reply = process->reply;
  json_t *ports = json_array(), *lanes = json_array(), *lost = json_array(), *counters = json_object();
  if (reply) {
    for (const arx_port_record *port = reply->ports; port < reply->ports + reply->header.ports; port++)
      json_array_append_new(ports, json_pack("{so so sb}", "device", arx_json_text(port->device), "interface",
                                             arx_json_text(port->netdev), "up", port->up != 0));
    for (int i = 0; i < reply->header.lanes; i++)
      json_array_append_new(lanes, lane_of(process, &reply->lanes[i]));
    for (const arx_loss_record *loss = reply->losses; loss < reply->losses + reply->header.losses; loss++)
      if (status_is_missing(snapshot, reply, loss)) json_array_append_new(lost, loss_of(reply, loss));
#define COUNTER(name, help) arx_json_set(counters, #name, count_of(reply->header.counters.name));
#include "base/counters.def"
#undef COUNTER
  }
  uint32_t pid = status_pid(snapshot, process);
  const char *link = !reply ? NULL : reply->header.flags & ARX_NODE_RDMA ? "rdma" : "tcp";
  return json_pack("{so so so so ss so so so so so si}", "id", id_of(process->node.id), "box",
                   arx_json_text(process->node.name), "pid", pid ? count_of(pid) : json_null(), "program",
                   arx_json_text(reply ? reply->header.program : NULL), "state", state_of(process), "link",
                   arx_json_text(link), "counters", counters, "ports", ports, "lanes", lanes, "lost_lanes",
                   lost, "communicators_left_out", reply ? reply->header.records_left_out : 0);
}

static json_t *wait_of(const arx_rank_record *record) {
  if (!record || !*record->call) return json_null();
  json_t *ranks = json_array();
  for (uint32_t rank = 0; rank < record->world; rank++)
    if (record->awaits >> rank & 1) json_array_append_new(ranks, json_integer(rank));
  return json_pack("{so so so so}", "number", count_of(status_calls_made(record)), "call",
                   arx_json_text(record->call), "seconds", seconds_of(record->waited), "for", ranks);
}

static json_t *rank_of(const status_snapshot *snapshot, const status_communicator *communicator,
                       uint32_t rank) {
  const arx_rank_record *any = communicator->any, *record = communicator->ranks[rank];
  const status_process *process = status_find(snapshot, any->members[rank]);
  const char *state = process && process->reply ? "absent" : state_of(process);
  json_t *calls = json_object();
  if (record) {
    state = record->aborted ? "aborted" : record->failed ? "failed" : *record->call ? "waiting" : "ready";
    for (int path = 0; path < ARX_CALL_PATHS; path++)
      arx_json_set(calls, path_names[path], count_of(record->calls[path]));
  }
  return json_pack("{si so so ss so so so so so}", "rank", (int)rank, "box",
                   arx_json_text(process ? process->node.name : any->boxes[rank]), "process",
                   id_of(any->members[rank]), "state", state, "calls", calls, "waiting", wait_of(record),
                   "failure", arx_json_text(record && record->failed ? record->failure : NULL), "coded_bytes",
                   record ? count_of(record->coded_bytes) : json_null(), "decoded_bytes",
                   record ? count_of(record->decoded_bytes) : json_null());
}

static json_t *communicator_of(const status_snapshot *snapshot, const status_communicator *communicator) {
  const arx_rank_record *any = communicator->any;
  json_t *ranks = json_array();
  for (uint32_t rank = 0; rank < any->world; rank++)
    json_array_append_new(ranks, rank_of(snapshot, communicator, rank));
  return json_pack("{so so so so so so}", "id", id_of(any->communicator), "one_shot_bytes",
                   any->one_shot_bytes == UINT64_MAX ? json_null() : count_of(any->one_shot_bytes),
                   "chunk_bytes", count_of(any->chunk_bytes), "slot_bytes", count_of(any->slot_bytes),
                   "coded_shard_bytes",
                   any->coded_shard_bytes ? count_of(any->coded_shard_bytes) : json_null(), "ranks", ranks);
}

json_t *status_report(const status_snapshot *snapshot, uint64_t stuck_after) {
  arx_findings findings = status_check(snapshot, stuck_after);
  json_t *processes = json_array(), *communicators = json_array();
  for (int i = 0; i < snapshot->count; i++)
    json_array_append_new(processes, process_of(snapshot, &snapshot->processes[i]));
  for (int i = 0; i < snapshot->communicator_count; i++)
    json_array_append_new(communicators, communicator_of(snapshot, &snapshot->communicators[i]));
  return arx_report_new(FORMAT_VERSION, &findings,
                        json_pack("{so so}", "processes", processes, "communicators", communicators));
}
