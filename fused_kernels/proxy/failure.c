#include "fused_kernels/proxy/failure.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fused_kernels/schedule/plan.h"

static atomic_uint halts;

static const char *exchange_name(int64_t exchange) { return exchange == ARX_GATHER ? "gather" : "scatter"; }

void arx_announce_failure(arx_engine *engine) {
  if (!atomic_exchange(&engine->announced, true)) arx_log(ARX_LOG_WARN, "%s", engine->failure.text);
}

static void record(arx_engine *engine, const arx_error *failure, bool aborted) {
  pthread_mutex_lock(&engine->failure_lock);
  bool first = !atomic_load_explicit(&engine->failed, memory_order_relaxed);
  if (first) {
    engine->failure = *failure;
    engine->aborted = aborted;
    if (engine->silent || failure->status == ARX_ERROR_ABORTED) atomic_store(&engine->announced, true);
    atomic_store_explicit(&engine->failed, true, memory_order_release); /* to arx_engine_status */
  }
  pthread_mutex_unlock(&engine->failure_lock);
  if (!first) return;
  if (!aborted) arx_announce_failure(engine);
  if (aborted && !engine->silent) arx_log(ARX_LOG_INFO, "%s", failure->text);
  if (engine->site.world > 1) arx_fabric_wake();
}

void arx_engine_fail(arx_engine *engine, arx_status status, const char *format, ...) {
  char cause[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  arx_error failure;
  int rank = engine->site.rank;
  bool aborted = status == ARX_ERROR_ABORTED;
  /* It is passed on as it is, and so reads the same on all ranks. */
  arx_fail(&failure, status, "the communicator %s on rank %d (%s): %s", aborted ? "ended" : "failed", rank,
           engine->members[rank].box, cause);
  record(engine, &failure, aborted);
}

static void take_fault(arx_engine *engine) {
  const arx_fault *fault = &engine->site.signals->fault;
  uint64_t kind = __atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE); /* from the kernel's raise_fault */
  if (kind == ARX_FAULT_POS) {
    arx_engine_fail(engine, ARX_ERROR_USAGE,
                    "in an MoE finalize, element %" PRIu64 " of pos is %" PRId64
                    ", which is out of range for the expert rows",
                    fault->where, fault->what);
  } else if (kind == ARX_FAULT_BACKSTOP) {
    arx_engine_fail(engine, ARX_ERROR_TIMEOUT,
                    "the GPU gave up on %s round %" PRIu64
                    " with no word from the progress thread. Was the process stopped?",
                    exchange_name(fault->what), fault->where);
  }
}

arx_status arx_engine_status(arx_engine *engine) {
  if (!atomic_load_explicit(&engine->failed, memory_order_acquire)) {
    take_fault(engine);
    if (!atomic_load_explicit(&engine->failed, memory_order_acquire)) return ARX_OK;
  }
  return engine->failure.status;
}

unsigned arx_halts(void) { return atomic_load(&halts); }

void arx_follow_failed_kernels(arx_engine *engine) {
  const arx_signals *signals = engine->site.signals;
  if (!engine->saw_fault_met && __atomic_load_n(&signals->fault.met, __ATOMIC_RELAXED)) {
    engine->saw_fault_met = true;
    arx_announce_failure(engine);
    if (__atomic_load_n(&signals->hold.ns, __ATOMIC_RELAXED)) {
      arx_log(
          ARX_LOG_WARN,
          "rank %d holds back the work behind its failed call. Unless the program aborts the communicator, "
          "that work will end in a CUDA error (ARX_HOLD_S)",
          engine->site.rank);
    }
  }
  if (!engine->saw_halt && __atomic_load_n(&signals->fault.halted, __ATOMIC_RELAXED)) {
    engine->saw_halt = true;
    atomic_fetch_add(&halts, 1);
    arx_log(ARX_LOG_WARN, "CUDA will now report a launch failure, because %s", engine->failure.text);
  }
}

void arx_judge_flow(arx_engine *engine, const arx_link *link) {
  arx_error error = *arx_flow_error(link->flow);
  arx_flow_ending ending = arx_flow_how_ended(link->flow);
  int peer = link->leg.peer;
  if (ending == ARX_ENDED_WITH_REASON) {
    bool aborted = error.status == ARX_ERROR_ABORTED;
    if (aborted) error.status = ARX_ERROR_REMOTE;
    record(engine, &error, aborted);
  } else if (ending == ARX_ENDED_BY_FAULT && !arx_flow_is_lost(link->flow)) {
    arx_engine_fail(engine, error.status, "a flow %s rank %d (%s) failed: %s",
                    link->leg.sends ? "to" : "from", peer, engine->members[peer].box, error.text);
  }
}

static void name_round(const arx_track *track, uint64_t round, char *text, size_t capacity) {
  char call[96];
  arx_describe_signature(track->rounds[round % ARX_SLOTS].label.signature, call, sizeof call);
  snprintf(text, capacity, "%s round %" PRIu64 ", in %s", exchange_name(track->exchange), round, call);
}

void arx_fail_deserted(arx_engine *engine, const arx_track *track, const arx_link *link) {
  char round[160];
  name_round(track, arx_most(link->done, track->arrived - (track->arrived == track->rung)), round,
             sizeof round);
  bool left = arx_flow_how_ended(link->flow) == ARX_ENDED_BY_PEER;
  arx_engine_fail(engine, ARX_ERROR_REMOTE, "rank %d (%s) %s, and was needed for %s: %s", link->leg.peer,
                  engine->members[link->leg.peer].box, left ? "is gone" : "cannot be reached", round,
                  left ? "it destroyed its communicator or exited" : arx_flow_error(link->flow)->text);
}

void arx_fail_mismatched(arx_engine *engine, int peer, arx_label mine, arx_label theirs) {
  char my_call[96];
  char their_call[96];
  arx_describe_signature(mine.signature, my_call, sizeof my_call);
  arx_describe_signature(theirs.signature, their_call, sizeof their_call);
  const char *difference = strcmp(my_call, their_call) ? "" : ", with other roots or shapes";
  arx_engine_fail(engine, ARX_ERROR_USAGE,
                  "it called %s where rank %d (%s) called %s%s. All ranks must make the same calls in the "
                  "same order",
                  my_call, peer, engine->members[peer].box, their_call,
                  mine.call == theirs.call ? difference : ", after different calls");
}

static void name_devices(const arx_engine *engine, int peer, char *text, size_t capacity) {
  enum { LANES = 64 };
  arx_lane_report lanes[LANES];
  size_t count = arx_fabric_lanes(lanes, LANES);
  const char *joint = " on ";
  for (size_t i = 0; i < count; i++) {
    if (lanes[i].peer != engine->members[peer].node) continue;
    arx_append(text, capacity, "%s%s", joint, lanes[i].device);
    joint = "+";
  }
}

void arx_fail_timed_out(arx_engine *engine, const arx_track *track) {
  char missing[ARX_ERROR_BYTES] = "";
  for (const arx_link *link = track->links; link < track->links + track->link_count; link++) {
    const arx_leg *leg = &link->leg;
    bool unsent = leg->sends && leg->after == ARX_DOORBELL && link->done + ARX_SEND_LAG <= track->arrived;
    if (!unsent && !(leg->delivers && link->done <= track->arrived)) continue;
    int rank = unsent ? leg->peer : leg->origin;
    arx_append(missing, sizeof missing, "%srank %d (%s) %s nothing", *missing ? "; " : "", rank,
               engine->members[rank].box, unsent ? "took" : "sent");
    if (rank != leg->peer) arx_append(missing, sizeof missing, " by way of rank %d", leg->peer);
    name_devices(engine, leg->peer, missing, sizeof missing);
  }
  char round[160];
  name_round(track, track->arrived, round, sizeof round);
  bool creating = track->rounds[track->arrived % ARX_SLOTS].label.signature == ARX_CREATION_SIGNATURE;
  arx_engine_fail(engine, ARX_ERROR_TIMEOUT, "it waited %" PRIu64 " s (%s) for %s: %s",
                  atomic_load(&engine->limit_ns) / ARX_SECOND,
                  creating ? "ARX_TIMEOUT_S" : "ARX_SPIN_TIMEOUT_S", round, missing);
}

bool arx_parting_words(arx_engine *engine, arx_error *words) {
  if (!atomic_load(&engine->failed)) return false;
  *words = engine->failure;
  /* A wait that ran out, or calls that do not match, are everyone's. Other faults are this rank's. */
  if (words->status != ARX_ERROR_TIMEOUT && words->status != ARX_ERROR_USAGE) {
    words->status = engine->aborted ? ARX_ERROR_ABORTED : ARX_ERROR_REMOTE;
  }
  return true;
}
