/* Finds what is wrong with a job. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "cli/status/status.h"

/* Sets the latest finding's `box`, `communicator` and `rank`. The last two are null without a
 * communicator. */
static void set_subject(arx_findings *found, const char *box, const arx_rank_record *communicator,
                        uint32_t rank) {
  arx_json_set(found->latest, "box", arx_json_text(box));
  arx_json_set(found->latest, "communicator",
               communicator ? json_sprintf("%016" PRIx64, communicator->communicator) : json_null());
  arx_json_set(found->latest, "rank", communicator ? json_integer(rank) : json_null());
}

/* ---- Cables and lanes ---- */

const arx_port_record *status_dead_port(const status_reply *reply, const arx_loss_record *loss) {
  for (const arx_port_record *port = reply->ports; port < reply->ports + reply->header.ports; port++)
    if (!port->up && !strcmp(port->device, loss->device)) return port;
  return NULL;
}

bool status_is_missing(const status_snapshot *snapshot, const status_reply *reply,
                       const arx_loss_record *loss) {
  return !loss->replaced &&
         (status_dead_port(reply, loss) || (loss->by_fault && status_find(snapshot, loss->peer)));
}

/* Reports a box's pulled cables in one finding. To report each box once, it does nothing unless `first` is
 * that box's first process. */
static void check_cables(const status_snapshot *snapshot, const status_process *first, arx_findings *found) {
  for (const status_process *before = snapshot->processes; before < first; before++)
    if (before->node.box == first->node.box) return;
  json_t *peers = json_array(), *interfaces = json_array();
  for (const status_process *process = first; process < snapshot->processes + snapshot->count; process++) {
    const status_reply *reply = process->node.box == first->node.box ? process->reply : NULL;
    for (int i = 0; reply && i < reply->header.losses; i++) {
      const arx_port_record *port = status_dead_port(reply, &reply->losses[i]);
      if (!port) continue;
      arx_json_add_once(peers, reply->losses[i].peer_box);
      arx_json_add_once(interfaces, *port->netdev ? port->netdev : port->device);
    }
  }
  if (json_array_size(peers)) {
    arx_find(found, ARX_DEGRADED, "cable-out", "The cable from %s to %s is out: there is no carrier on %s.",
             first->node.name, arx_fill(peers, "{}").text, arx_fill(interfaces, "{}").text);
    arx_fix(found, "Plug the cable in, or bring the interface up. The job uses it again by itself.");
    set_subject(found, first->node.name, NULL, 0);
  }
  json_decref(peers);
  json_decref(interfaces);
}

static void check_lanes(const status_snapshot *snapshot, const status_process *process, arx_findings *found) {
  const status_reply *reply = process->reply;
  for (const arx_loss_record *loss = reply->losses; loss < reply->losses + reply->header.losses; loss++) {
    if (!status_is_missing(snapshot, reply, loss) || status_dead_port(reply, loss)) continue;
    arx_find(found, ARX_DEGRADED, "lane-lost", "Process %" PRIu32 " on %s has lost its lane on %s to %s: %s.",
             reply->header.pid, process->node.name, loss->device, loss->peer_box, loss->why);
    arx_fix(found, "Check the cable's far end, the switch and the firewall. The job keeps trying.");
    set_subject(found, process->node.name, NULL, 0);
  }
}

/* The rate of the fastest port from which the process has lost a lane, or 0. */
static uint32_t lost_megabits(const status_reply *reply) {
  uint32_t megabits = 0;
  for (const arx_loss_record *loss = reply->losses; loss < reply->losses + reply->header.losses; loss++)
    if (!loss->replaced && loss->megabits > megabits) megabits = loss->megabits;
  return megabits;
}

/* Reports all LAN lanes in one finding, with the rate of the slowest, for which every collective waits. */
static void check_lan(const status_snapshot *snapshot, arx_findings *found) {
  json_t *boxes = json_array();
  const char *first_box = NULL;
  uint32_t lan = UINT32_MAX, cable = 0;
  for (const status_process *process = snapshot->processes; process < snapshot->processes + snapshot->count;
       process++) {
    for (int i = 0; process->reply && i < process->reply->header.lanes; i++) {
      const arx_lane_report *lane = &process->reply->lanes[i];
      if (lane->kind != ARX_LANE_LAN) continue;
      arx_json_add_once(boxes, process->node.name);
      arx_json_add_once(boxes, lane->peer_box);
      if (!first_box) first_box = process->node.name;
      lan = MIN(lan, lane->megabits);
      cable = MAX(cable, lost_megabits(process->reply));
    }
  }
  if (first_box) {
    arx_find(found, ARX_DEGRADED, "on-lan", "Traffic between %s goes over the LAN, as no RDMA route is left.",
             arx_fill(boxes, "{}").text);
    if (lan)
      arx_explain(found, " That carries at most %g Gb/s", lan / 1e3);
    else
      arx_explain(found, " Its rate is unknown, as on Wi-Fi");
    if (cable) arx_explain(found, ", where a cable carried %g Gb/s", cable / 1e3);
    arx_explain(found, ". The results are the same.");
    arx_fix(found, "Restore the cables, or the relay between those boxes. The job moves back by itself.");
    set_subject(found, first_box, NULL, 0);
  }
  json_decref(boxes);
}

/* ---- Processes ---- */

static void check_silent(const status_snapshot *snapshot, const status_process *process,
                         arx_findings *found) {
  const arx_rank_record *communicator = NULL;
  uint32_t own_rank = 0, pid = status_pid(snapshot, process);
  for (int c = 0; c < snapshot->communicator_count && !communicator; c++) {
    const arx_rank_record *any = snapshot->communicators[c].any;
    for (uint32_t rank = 0; rank < any->world; rank++)
      if (any->members[rank] == process->node.id) communicator = any, own_rank = rank;
  }
  arx_line who = arx_format(pid ? "Process %" PRIu32 : "A process", pid);
  ARX_APPEND(who.text, " on %s", process->node.name);
  if (communicator) ARX_APPEND(who.text, " (rank %" PRIu32 ")", own_rank);
  if (process->node.liveness == ARX_FROZEN) {
    arx_find(found, communicator ? ARX_UNUSABLE : ARX_DEGRADED, "frozen",
             "%s is frozen: its box answers, but the process does not.", who.text);
    arx_fix(found, "It may be stopped, in a debugger or out of memory. If it is stopped, send it SIGCONT.");
  } else if (process->node.liveness != ARX_LIVE) {
    arx_find(found, ARX_DEGRADED, "behind-frozen",
             "%s cannot be asked, since the only route to it is through a frozen process.", who.text);
    arx_fix(found, "Resume the frozen process, or run `arx status` on %s.", process->node.name);
  } else {
    arx_find(found, ARX_DEGRADED, "no-answer", "%s did not answer in time.", who.text);
    arx_fix(found,
            "Ask again: it counts as frozen only after ARX_LANE_TIMEOUT_MS. On a busy box, raise --wait.");
  }
  set_subject(found, process->node.name, communicator, own_rank);
}

/* ---- Communicators ---- */

uint64_t status_calls_made(const arx_rank_record *record) {
  uint64_t calls = 0;
  for (int path = 0; path < ARX_CALL_PATHS; path++) calls += path == ARX_BY_NCCL ? 0 : record->calls[path];
  return calls;
}

/* Adds to the latest finding why the awaited rank is late. `late` is that rank's record and `process` its
 * process; each may be NULL. */
static void explain_lateness(const arx_rank_record *late, const status_process *process,
                             arx_findings *found) {
  if (late && *late->call) {
    arx_explain(found, " That rank waits too, so the data is not getting through.");
    arx_fix(found, "Look at the lanes between them, and check that all ranks make the same calls.");
  } else if (late) {
    arx_explain(found, " That rank has made only %" PRIu64 " calls: it has skipped a collective, or is busy.",
                status_calls_made(late));
    arx_fix(found,
            "See what that rank's program is doing. All ranks must make the same calls in the same order.");
  } else {
    arx_explain(found, " That rank %s.",
                !process                               ? "has ended, or is unreachable"
                : process->node.liveness == ARX_FROZEN ? "is frozen"
                : process->reply                       ? "does not have the communicator"
                                                       : "does not answer");
    arx_fix(found, "Check that rank's process.");
  }
}

/* Adds a finding, and returns true, if any rank has waited too long for rank `late`. */
static bool check_late_rank(const status_snapshot *snapshot, const status_communicator *communicator,
                            uint32_t late, uint64_t stuck_after, arx_findings *found) {
  const arx_rank_record *any = communicator->any, *longest = NULL;
  char waiters[ARX_MAX_RANKS * 4] = "";
  int count = 0;
  for (uint32_t rank = 0; rank < any->world; rank++) {
    const arx_rank_record *record = communicator->ranks[rank];
    if (!record || !(record->awaits >> late & 1)) continue;
    ARX_APPEND(waiters, "%s%" PRIu32, count++ ? ", " : "", rank);
    if (!longest || record->waited > longest->waited) longest = record;
  }
  if (!longest || longest->waited < stuck_after) return false;
  arx_find(found, ARX_UNUSABLE, "stuck", count > 1 ? "Ranks %s wait" : "Rank %s waits", waiters);
  arx_explain(found,
              " for rank %" PRIu32 " (%s) in call %" PRIu64 " of communicator %08" PRIx64 ", %s, for %" PRIu64
              " s so far.",
              late, any->boxes[late], status_calls_made(longest), any->communicator >> 32, longest->call,
              longest->waited / ARX_SECOND);
  explain_lateness(communicator->ranks[late], status_find(snapshot, any->members[late]), found);
  set_subject(found, any->boxes[late], any, late);
  return true;
}

static void check_communicator(const status_snapshot *snapshot, const status_communicator *communicator,
                               uint64_t stuck_after, arx_findings *found) {
  const arx_rank_record *any = communicator->any;
  for (uint32_t rank = 0; rank < any->world; rank++) {
    const arx_rank_record *record = communicator->ranks[rank];
    if (!record || !record->failed) continue;
    if (record->aborted) return; /* aborting is a normal way for a program to end */
    arx_find(found, ARX_UNUSABLE, "failed", "Communicator %08" PRIx64 ": %s.", any->communicator >> 32,
             record->failure);
    arx_fix(found, "The communicator takes no more calls. Remove the cause, and start the job again.");
    set_subject(found, any->boxes[rank], any, rank);
    return;
  }
  for (uint32_t rank = 0; rank < any->world; rank++) {
    if (status_find(snapshot, any->members[rank])) continue;
    arx_find(found, ARX_UNUSABLE, "rank-gone",
             "Rank %" PRIu32 " (%s) of communicator %08" PRIx64 " has ended, or is unreachable.", rank,
             any->boxes[rank], any->communicator >> 32);
    arx_fix(found, "Look at that box's cables, and at the process's log.");
    set_subject(found, any->boxes[rank], any, rank);
  }
  /* Blame the late ranks that are not waiting themselves. If there is none, blame one that is waiting. */
  bool explained = false;
  for (uint32_t rank = 0; rank < any->world; rank++)
    if (!communicator->ranks[rank] || !*communicator->ranks[rank]->call)
      explained |= check_late_rank(snapshot, communicator, rank, stuck_after, found);
  for (uint32_t rank = 0; rank < any->world && !explained; rank++)
    explained = check_late_rank(snapshot, communicator, rank, stuck_after, found);
}

arx_findings status_check(const status_snapshot *snapshot, uint64_t stuck_after) {
  arx_findings found = {0};
  check_lan(snapshot, &found);
  for (int i = 0; i < snapshot->count; i++) {
    check_cables(snapshot, &snapshot->processes[i], &found);
    (snapshot->processes[i].reply ? check_lanes : check_silent)(snapshot, &snapshot->processes[i], &found);
  }
  for (int i = 0; i < snapshot->communicator_count; i++)
    check_communicator(snapshot, &snapshot->communicators[i], stuck_after, &found);
  return found;
}
