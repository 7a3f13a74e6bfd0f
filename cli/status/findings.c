#include "cli/status/findings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

const char *const status_verdicts[] = {"healthy", "degraded", "unusable"};

typedef struct diagnosis {
  const status_inquiry *inquiry;
  uint64_t patience;
  json_t *findings;
  status_verdict verdict;
} diagnosis;

typedef struct finding {
  status_verdict severity;
  const char *code, *box;
  const char *fix;
  const arx_rank_record *communicator; /* with `rank`, if it is about one */
  uint32_t rank;
  char problem[2 * ARX_ERROR_BYTES];
} finding;

#define SAY(found, ...) arx_append((found).problem, sizeof(found).problem, __VA_ARGS__)
/* NOLINTBEGIN(bugprone-macro-parentheses): `process` is a name that it declares */
#define EACH_PROCESS(d, process)                                \
  for (const status_process *process = (d)->inquiry->processes; \
       (process) < (d)->inquiry->processes + (d)->inquiry->count; (process)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static void add(diagnosis *d, const finding *found) {
  const arx_rank_record *of = found->communicator;
  if (found->severity > d->verdict) d->verdict = found->severity;
  json_array_append_new(
      d->findings, json_pack("{ss ss so so so so ss}", "severity", status_verdicts[found->severity], "code",
                             found->code, "box", arx_json_text(found->box), "communicator",
                             of ? json_sprintf("%016" PRIx64, of->communicator) : json_null(), "rank",
                             of ? json_integer(found->rank) : json_null(), "problem",
                             arx_json_text(found->problem), "fix", found->fix));
}

/* ---- Cables and lanes ---- */

const arx_port_record *status_dead_port(const status_reply *reply, const arx_loss_record *loss) {
  for (const arx_port_record *port = reply->ports; port < reply->ports + reply->answer.ports; port++)
    if (!port->up && !strcmp(port->device, loss->device)) return port;
  return NULL;
}

bool status_is_missed(const status_inquiry *inquiry, const status_reply *reply, const arx_loss_record *loss) {
  return !loss->replaced &&
         (status_dead_port(reply, loss) || (loss->by_fault && status_find(inquiry, loss->peer)));
}

static void say_once(finding *found, json_t *said, const char *name) {
  if (json_object_get(said, name)) return;
  SAY(*found, "%s%s", json_object_size(said) ? ", " : "", name);
  json_object_set_new_nocheck(said, name, json_true());
}

/* The box's interfaces that have lost their carrier, or the boxes to which those led. Returns how many. */
static size_t say_dead_ends(const diagnosis *d, uint64_t box, bool far, finding *found) {
  json_t *said = json_object();
  EACH_PROCESS(d, process) {
    const status_reply *reply = process->node.box == box ? process->reply : NULL;
    for (int i = 0; reply && i < reply->answer.losses; i++) {
      const arx_port_record *port = status_dead_port(reply, &reply->losses[i]);
      if (port)
        say_once(found, said, far ? reply->losses[i].peer_name : *port->netdev ? port->netdev : port->device);
    }
  }
  size_t count = json_object_size(said);
  json_decref(said);
  return count;
}

static void check_cables(diagnosis *d, const status_process *process) {
  for (const status_process *before = d->inquiry->processes; before < process; before++)
    if (before->node.box == process->node.box) return;
  finding found = {STATUS_DEGRADED, "cable-out", process->node.name,
                   "Plug the cable in, or bring the interface up. The job uses it again by itself."};
  SAY(found, "The cable from %s to ", found.box);
  if (!say_dead_ends(d, process->node.box, true, &found)) return;
  SAY(found, " is out: there is no carrier on ");
  say_dead_ends(d, process->node.box, false, &found);
  SAY(found, ".");
  add(d, &found);
}

static void check_lanes(diagnosis *d, const status_process *process) {
  const status_reply *reply = process->reply;
  for (const arx_loss_record *loss = reply->losses; loss < reply->losses + reply->answer.losses; loss++) {
    if (!status_is_missed(d->inquiry, reply, loss) || status_dead_port(reply, loss)) continue;
    finding found = {STATUS_DEGRADED, "lane-lost", process->node.name,
                     "Check the cable's far end, the switch and the firewall. The job keeps trying."};
    SAY(found, "Process %" PRIu32 " on %s has lost its lane on %s to %s: %s.", reply->answer.pid, found.box,
        loss->device, loss->peer_name, loss->why);
    add(d, &found);
  }
}

/* ---- Processes ---- */

static void check_process(diagnosis *d, const status_process *process) {
  finding found = {STATUS_DEGRADED, .box = process->node.name};
  uint32_t pid = status_pid(d->inquiry, process);
  if (pid)
    SAY(found, "Process %" PRIu32 " on %s", pid, found.box);
  else
    SAY(found, "A process on %s", found.box);
  for (int c = 0; c < d->inquiry->communicator_count && !found.communicator; c++) {
    const arx_rank_record *any = d->inquiry->communicators[c].any;
    for (uint32_t rank = 0; rank < any->world; rank++)
      if (any->members[rank] == process->node.id) found.communicator = any, found.rank = rank;
  }
  if (found.communicator) SAY(found, " (rank %" PRIu32 ")", found.rank);
  if (process->node.standing == ARX_FROZEN) {
    found.severity = found.communicator ? STATUS_UNUSABLE : STATUS_DEGRADED;
    found.code = "frozen";
    found.fix = "It may be stopped, in a debugger or out of memory. If it is stopped, send it SIGCONT.";
    SAY(found, " is frozen: its box answers, and it does not.");
  } else if (process->node.standing != ARX_LIVE) {
    found.code = "behind-frozen";
    found.fix = "See to the frozen one, or run `arx status` on this box.";
    SAY(found, " cannot be asked, since the only way to it is through a frozen process.");
  } else {
    found.code = "no-answer";
    found.fix =
        "Ask again: a process is called frozen only after ARX_LANE_TIMEOUT_MS. On a busy box, raise --wait.";
    SAY(found, " did not answer in time.");
  }
  add(d, &found);
}

/* ---- Communicators ---- */

uint64_t status_calls_made(const arx_rank_record *record) {
  uint64_t calls = 0;
  for (int path = 0; path < ARX_CALL_PATHS; path++) calls += path == ARX_BY_NCCL ? 0 : record->calls[path];
  return calls;
}

static finding about_rank(const char *code, const arx_rank_record *any, uint32_t rank, const char *fix) {
  return (finding){STATUS_UNUSABLE, code, any->boxes[rank], fix, any, rank};
}

static void say_why_awaited(const diagnosis *d, const status_communicator *communicator, finding *found) {
  const arx_rank_record *late = communicator->ranks[found->rank];
  const status_process *process = status_find(d->inquiry, communicator->any->members[found->rank]);
  found->fix = "See to that rank's process.";
  if (late && *late->call) {
    SAY(*found, " That rank waits too, so the blocks are not getting through.");
    found->fix = "Look at the lanes between them, and check that all ranks make the same calls.";
  } else if (late) {
    SAY(*found,
        " That rank has made only %" PRIu64
        " calls: it has skipped a collective, or is busy with something else.",
        status_calls_made(late));
    found->fix =
        "Look at what that rank's program is doing. All ranks must make the same calls in the same order.";
  } else {
    SAY(*found, " That rank %s.",
        !process                               ? "has ended, or is out of reach"
        : process->node.standing == ARX_FROZEN ? "is frozen"
        : process->reply                       ? "does not have the communicator"
                                               : "does not answer");
  }
}

/* Returns whether any rank has waited too long for this one. */
static bool check_awaited(diagnosis *d, const status_communicator *communicator, uint32_t late) {
  const arx_rank_record *any = communicator->any, *longest = NULL;
  char waiters[ARX_MAX_RANKS * 4] = "";
  int count = 0;
  for (uint32_t rank = 0; rank < any->world; rank++) {
    const arx_rank_record *record = communicator->ranks[rank];
    if (!record || !(record->awaits >> late & 1)) continue;
    arx_append(waiters, sizeof waiters, "%s%" PRIu32, count++ ? ", " : "", rank);
    if (!longest || record->waited > longest->waited) longest = record;
  }
  if (!longest || longest->waited < d->patience) return false;
  finding found = about_rank("stuck", any, late, NULL);
  SAY(found,
      "Rank%s %s wait%s for rank %" PRIu32 " (%s) in call %" PRIu64 " of communicator %08" PRIx64
      ", %s, for %" PRIu64 " s so far.",
      count > 1 ? "s" : "", waiters, count > 1 ? "" : "s", late, found.box, status_calls_made(longest),
      any->communicator >> 32, longest->call, longest->waited / ARX_SECOND);
  say_why_awaited(d, communicator, &found);
  add(d, &found);
  return true;
}

/* A rank that waits itself is only a sign of the cause, unless they all do. */
static void check_waits(diagnosis *d, const status_communicator *communicator) {
  bool explained = false;
  for (uint32_t rank = 0; rank < communicator->any->world; rank++) {
    const arx_rank_record *record = communicator->ranks[rank];
    if (!record || !*record->call) explained |= check_awaited(d, communicator, rank);
  }
  for (uint32_t rank = 0; rank < communicator->any->world && !explained; rank++)
    explained = check_awaited(d, communicator, rank);
}

static void check_communicator(diagnosis *d, const status_communicator *communicator) {
  const arx_rank_record *any = communicator->any;
  for (uint32_t rank = 0; rank < any->world; rank++) {
    const arx_rank_record *record = communicator->ranks[rank];
    if (!record || !record->failed) continue;
    finding found =
        about_rank("failed", any, rank, "It takes no more calls. Remove the cause, and start the job again.");
    SAY(found, "Communicator %08" PRIx64 ": %s.", any->communicator >> 32, record->failure);
    if (!record->aborted) add(d, &found); /* programs end that way */
    return;
  }
  for (uint32_t rank = 0; rank < any->world; rank++) {
    if (status_find(d->inquiry, any->members[rank])) continue;
    finding found =
        about_rank("rank-gone", any, rank, "Look at that box's cables, and at the process's log.");
    SAY(found, "Rank %" PRIu32 " (%s) of communicator %08" PRIx64 " has ended, or is out of reach.", rank,
        found.box, any->communicator >> 32);
    add(d, &found);
  }
  check_waits(d, communicator);
}

status_verdict status_diagnose(const status_inquiry *inquiry, uint64_t patience, json_t *findings) {
  diagnosis d = {inquiry, patience, findings};
  EACH_PROCESS(&d, process) {
    check_cables(&d, process);
    (process->reply ? check_lanes : check_process)(&d, process);
  }
  for (int c = 0; c < inquiry->communicator_count; c++) check_communicator(&d, &inquiry->communicators[c]);
  return d.verdict;
}
