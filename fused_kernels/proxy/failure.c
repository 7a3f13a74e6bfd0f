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

void arx_announce_failure(arx_proxy *proxy) {
  if (!atomic_exchange(&proxy->announced, true)) arx_log(ARX_LOG_WARN, "%s", proxy->failure.text);
}

static void record(arx_proxy *proxy, const arx_error *failure, bool aborted) {
  pthread_mutex_lock(&proxy->failure_lock);
  bool first = !atomic_load_explicit(&proxy->failed, memory_order_relaxed);
  if (first) {
    proxy->failure = *failure;
    proxy->aborted = aborted;
    if (failure->status == ARX_ERROR_ABORTED) atomic_store(&proxy->announced, true);
    atomic_store_explicit(&proxy->failed, true, memory_order_release); /* to arx_proxy_status */
  }
  pthread_mutex_unlock(&proxy->failure_lock);
  if (!first) return;
  if (aborted) {
    arx_log(ARX_LOG_INFO, "%s", failure->text);
  } else {
    arx_announce_failure(proxy);
  }
  if (proxy->site.world > 1) arx_fabric_wake();
}

void arx_proxy_fail(arx_proxy *proxy, arx_status status, const char *format, ...) {
  char cause[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  arx_error failure;
  int rank = proxy->site.rank;
  bool aborted = status == ARX_ERROR_ABORTED;
  /* It is passed on as it is, and so reads the same on all ranks. */
  arx_fail(&failure, status, "the communicator %s on rank %d (%s): %s", aborted ? "ended" : "failed", rank,
           proxy->members[rank].box, cause);
  record(proxy, &failure, aborted);
}

void arx_fail_damaged(arx_proxy *proxy, int origin, uint64_t round) {
  const arx_track *track = &proxy->tracks[ARX_GATHER]; /* both exchanges' blocks come the same way */
  char way[2 * ARX_BOX_BYTES] = "";
  for (const arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
    const arx_leg *leg = &live->leg;
    if (leg->delivers && leg->origin == origin && leg->peer != origin)
      arx_append(way, sizeof way, " by way of rank %d (%s)", leg->peer, proxy->members[leg->peer].box);
  }
  arx_proxy_fail(proxy, ARX_ERROR_REMOTE,
                 "the coded block of round %" PRIu64
                 " from rank %d (%s)%s is damaged. Check the boxes' memory and cables; ARX_CODING=off rules "
                 "out the coder",
                 round, origin, proxy->members[origin].box, way);
}

static void take_fault(arx_proxy *proxy) {
  const arx_fault *fault = &proxy->site.signals->fault;
  uint64_t kind = __atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE); /* from the kernel's raise_fault */
  if (kind == ARX_FAULT_POS) {
    arx_proxy_fail(proxy, ARX_ERROR_USAGE,
                   "in an MoE finalize, element %" PRIu64 " of pos is %" PRId64
                   ", which is out of range for the expert rows",
                   fault->where, fault->what);
  } else if (kind == ARX_FAULT_BLOCK) {
    arx_fail_damaged(proxy, (int)fault->what, fault->where);
  } else if (kind == ARX_FAULT_BACKSTOP) {
    arx_proxy_fail(proxy, ARX_ERROR_TIMEOUT,
                   "the GPU gave up on %s round %" PRIu64
                   " with no word from the progress thread. Was the process stopped?",
                   exchange_name(fault->what), fault->where);
  }
}

arx_status arx_proxy_status(arx_proxy *proxy) {
  if (!atomic_load_explicit(&proxy->failed, memory_order_acquire)) {
    take_fault(proxy);
    if (!atomic_load_explicit(&proxy->failed, memory_order_acquire)) return ARX_OK;
  }
  return proxy->failure.status;
}

unsigned arx_halts(void) { return atomic_load(&halts); }

void arx_follow_failed_kernels(arx_proxy *proxy) {
  const arx_signals *signals = proxy->site.signals;
  if (!proxy->saw_fault_met && __atomic_load_n(&signals->fault.met, __ATOMIC_RELAXED)) {
    proxy->saw_fault_met = true;
    arx_announce_failure(proxy);
    if (__atomic_load_n(&signals->hold.ns, __ATOMIC_RELAXED)) {
      arx_log(
          ARX_LOG_WARN,
          "rank %d holds back the work behind its failed call. Unless the program aborts the communicator, "
          "that work will end in a CUDA error (ARX_HOLD_S)",
          proxy->site.rank);
    }
  }
  if (!proxy->saw_halt && __atomic_load_n(&signals->fault.halted, __ATOMIC_RELAXED)) {
    proxy->saw_halt = true;
    atomic_fetch_add(&halts, 1);
    arx_log(ARX_LOG_WARN, "CUDA will now report a launch failure, because %s", proxy->failure.text);
  }
}

void arx_judge_flow(arx_proxy *proxy, const arx_live_leg *live) {
  arx_error error = *arx_flow_error(live->flow);
  arx_flow_ending ending = arx_flow_how_ended(live->flow);
  int peer = live->leg.peer;
  if (ending == ARX_ENDED_WITH_REASON) {
    bool aborted = error.status == ARX_ERROR_ABORTED;
    if (aborted) error.status = ARX_ERROR_REMOTE;
    record(proxy, &error, aborted);
  } else if (ending == ARX_ENDED_BY_FAULT && !arx_flow_is_lost(live->flow)) {
    arx_proxy_fail(proxy, error.status, "a flow %s rank %d (%s) failed: %s", live->leg.sends ? "to" : "from",
                   peer, proxy->members[peer].box, error.text);
  }
}

static void name_round(const arx_track *track, uint64_t round, char *text, size_t capacity) {
  char call[96];
  arx_describe_signature(track->rounds[round % ARX_SLOTS].label.signature, call, sizeof call);
  snprintf(text, capacity, "%s round %" PRIu64 ", in %s", exchange_name(track->exchange), round, call);
}

void arx_fail_deserted(arx_proxy *proxy, const arx_track *track, const arx_live_leg *live) {
  char round[160];
  name_round(track, arx_max(live->done, track->arrived - (track->arrived == track->rung)), round,
             sizeof round);
  bool left = arx_flow_how_ended(live->flow) == ARX_ENDED_BY_PEER;
  arx_proxy_fail(proxy, ARX_ERROR_REMOTE, "rank %d (%s) %s, and was needed for %s: %s", live->leg.peer,
                 proxy->members[live->leg.peer].box, left ? "is gone" : "cannot be reached", round,
                 left ? "it destroyed its communicator or exited" : arx_flow_error(live->flow)->text);
}

void arx_fail_mismatched(arx_proxy *proxy, int peer, arx_label mine, arx_label theirs) {
  char my_call[96];
  char their_call[96];
  arx_describe_signature(mine.signature, my_call, sizeof my_call);
  arx_describe_signature(theirs.signature, their_call, sizeof their_call);
  const char *difference = strcmp(my_call, their_call) ? "" : ", with other roots or shapes";
  arx_proxy_fail(proxy, ARX_ERROR_USAGE,
                 "it called %s where rank %d (%s) called %s%s. All ranks must make the same calls in the "
                 "same order",
                 my_call, peer, proxy->members[peer].box, their_call,
                 mine.call == theirs.call ? difference : ", after different calls");
}

static void name_devices(const arx_proxy *proxy, int peer, char *text, size_t capacity) {
  enum { LANES = 64 };
  arx_lane_report lanes[LANES];
  size_t count = arx_fabric_lanes(lanes, LANES);
  const char *joint = " on ";
  for (size_t i = 0; i < count; i++) {
    if (lanes[i].peer != proxy->members[peer].node) continue;
    arx_append(text, capacity, "%s%s", joint, lanes[i].device);
    joint = "+";
  }
}

void arx_fail_timed_out(arx_proxy *proxy, const arx_track *track) {
  char missing[ARX_ERROR_BYTES] = "";
  for (const arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
    const arx_leg *leg = &live->leg;
    int rank = arx_awaited_on(track, live);
    if (rank < 0) continue;
    arx_append(missing, sizeof missing, "%srank %d (%s) %s nothing", *missing ? "; " : "", rank,
               proxy->members[rank].box, leg->sends ? "took" : "sent");
    if (rank != leg->peer) arx_append(missing, sizeof missing, " by way of rank %d", leg->peer);
    name_devices(proxy, leg->peer, missing, sizeof missing);
  }
  char round[160];
  name_round(track, track->arrived, round, sizeof round);
  bool creating = track->rounds[track->arrived % ARX_SLOTS].label.signature == ARX_CREATION_SIGNATURE;
  arx_proxy_fail(proxy, ARX_ERROR_TIMEOUT, "it waited %" PRIu64 " s (%s) for %s: %s",
                 atomic_load(&proxy->limit_ns) / ARX_SECOND,
                 creating ? "ARX_TIMEOUT_S" : "ARX_SPIN_TIMEOUT_S", round, missing);
}

bool arx_parting_words(arx_proxy *proxy, arx_error *words) {
  if (!atomic_load(&proxy->failed)) return false;
  *words = proxy->failure;
  /* A wait that ran out, or calls that do not match, are everyone's. Other faults are this rank's. */
  if (words->status != ARX_ERROR_TIMEOUT && words->status != ARX_ERROR_USAGE) {
    words->status = proxy->aborted ? ARX_ERROR_ABORTED : ARX_ERROR_REMOTE;
  }
  return true;
}
