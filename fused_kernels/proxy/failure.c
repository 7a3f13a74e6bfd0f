#include "fused_kernels/proxy/failure.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/launcher.h"
#include "fused_kernels/proxy/events.def"

static atomic_uint ended_contexts;

static const char *exchange_name(int64_t exchange) { return exchange != ARX_SCATTER ? "gather" : "scatter"; }

void arx_warn_of_failure(arx_proxy *proxy) {
  if (atomic_exchange(&proxy->warned, true)) return;
  arx_tell_launcher(ARX_NEWS_FAULT, proxy->failure.text);
  arx_emit(ARX_EVENT(FAILED, .error = &proxy->failure));
}

static void record(arx_proxy *proxy, const arx_error *failure, bool aborted) {
  pthread_mutex_lock(&proxy->failure_lock);
  bool first = !atomic_load_explicit(&proxy->failed, memory_order_relaxed);
  if (first) {
    proxy->failure = *failure;
    proxy->aborted = aborted;
    if (failure->status == ARX_ERROR_ABORTED) atomic_store(&proxy->warned, true);
    atomic_store_explicit(&proxy->failed, true, memory_order_release); /* pairs with arx_proxy_status */
  }
  pthread_mutex_unlock(&proxy->failure_lock);
  if (!first) return;
  if (aborted) {
    arx_emit(ARX_EVENT(COMM_ABORTED, .error = failure));
  } else {
    arx_warn_of_failure(proxy);
  }
  if (proxy->dev_comm.world > 1) arx_fabric_wake();
}

void arx_proxy_fail(arx_proxy *proxy, arx_status status, const char *format, ...) {
  char cause[ARX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  arx_error failure;
  int rank = proxy->dev_comm.rank;
  bool aborted = status == ARX_ERROR_ABORTED;
  /* Peers get this text unchanged, so it must name this rank. */
  arx_fail(&failure, status, "the communicator %s on rank %d (%s): %s", aborted ? "ended" : "failed", rank,
           proxy->members[rank].box, cause);
  record(proxy, &failure, aborted);
}

void arx_fail_damaged(arx_proxy *proxy, int origin, uint64_t round) {
  const arx_exchange_state *state = &proxy->exchanges[ARX_GATHER]; /* all exchanges use the same routes */
  char via[2 * ARX_BOX_BYTES] = "";
  EACH_TRANSFER(live, state) {
    const arx_transfer *transfer = &live->transfer;
    if (transfer->delivers && transfer->origin == origin && transfer->peer != origin)
      arx_append(via, sizeof via, " through rank %d (%s)", transfer->peer,
                 proxy->members[transfer->peer].box);
  }
  arx_proxy_fail(
      proxy, ARX_ERROR_REMOTE,
      "the coded chunk of round %" PRIu64
      " from rank %d (%s)%s is damaged. Check the boxes' memory and cables; to rule out arx's compression, "
      "set ARX_CODING=off",
      round, origin, proxy->members[origin].box, via);
}

/* If a kernel has raised a fault in pinned memory, makes it the proxy's failure. */
static void take_fault(arx_proxy *proxy) {
  const arx_fault *fault = &proxy->dev_comm.signals->fault;
  uint64_t kind = __atomic_load_n(&fault->kind, __ATOMIC_ACQUIRE); /* pairs with raise_fault */
  if (kind == ARX_FAULT_POS) {
    arx_proxy_fail(proxy, ARX_ERROR_USAGE,
                   "in an MoE finalize, element %" PRIu64 " of pos is %" PRId64
                   ", which is out of range for the expert rows",
                   fault->where, fault->what);
  } else if (kind == ARX_FAULT_DAMAGED) {
    arx_fail_damaged(proxy, (int)fault->what, fault->where);
  } else if (kind == ARX_FAULT_TIMEOUT) {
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

unsigned arx_ended_contexts(void) { return atomic_load(&ended_contexts); }

void arx_log_failed_kernels(arx_proxy *proxy) {
  const arx_signals *signals = proxy->dev_comm.signals;
  if (!proxy->logged_hold && __atomic_load_n(&signals->fault.kernel_failed, __ATOMIC_RELAXED)) {
    proxy->logged_hold = true;
    arx_warn_of_failure(proxy);
    if (__atomic_load_n(&signals->hold_ns.word, __ATOMIC_RELAXED)) {
      arx_emit(ARX_EVENT(STREAM_HELD, .rank = proxy->dev_comm.rank));
    }
  }
  if (!proxy->logged_context_end && __atomic_load_n(&signals->fault.ended_context, __ATOMIC_RELAXED)) {
    proxy->logged_context_end = true;
    atomic_fetch_add(&ended_contexts, 1);
    arx_emit(ARX_EVENT(CONTEXT_ENDED, .error = &proxy->failure));
  }
}

void arx_handle_ended_flow(arx_proxy *proxy, const arx_live_transfer *live) {
  arx_error error = *arx_flow_error(live->flow);
  arx_flow_ending ending = arx_flow_how_ended(live->flow);
  int peer = live->transfer.peer;
  if (ending == ARX_ENDED_WITH_REASON) {
    bool aborted = error.status == ARX_ERROR_ABORTED;
    if (aborted) error.status = ARX_ERROR_REMOTE;
    record(proxy, &error, aborted);
  } else if (ending == ARX_ENDED_BY_FAULT && !arx_flow_is_lost(live->flow)) {
    arx_proxy_fail(proxy, error.status, "a flow %s rank %d (%s) failed: %s",
                   live->transfer.sends ? "to" : "from", peer, proxy->members[peer].box, error.text);
  }
}

static void name_round(const arx_exchange_state *state, uint64_t round, char *text, size_t capacity) {
  char call[96];
  arx_describe_signature(state->rounds[round % ARX_SLOTS].tag.signature, call, sizeof call);
  snprintf(text, capacity, "%s round %" PRIu64 ", in %s", exchange_name(state->exchange), round, call);
}

void arx_fail_peer_gone(arx_proxy *proxy, const arx_exchange_state *state, const arx_live_transfer *live) {
  char round[160];
  /* Name the round that lacks the peer's chunk; if no round is waiting, the last one that a kernel began. */
  name_round(state, arx_max(live->done, state->arrived - (state->arrived == state->rung)), round,
             sizeof round);
  bool left = arx_flow_how_ended(live->flow) == ARX_ENDED_BY_PEER;
  arx_proxy_fail(proxy, ARX_ERROR_REMOTE, "rank %d (%s) %s, and was needed for %s: %s", live->transfer.peer,
                 proxy->members[live->transfer.peer].box, left ? "is gone" : "cannot be reached", round,
                 left ? "it destroyed its communicator or exited" : arx_flow_error(live->flow)->text);
}

void arx_fail_mismatched(arx_proxy *proxy, int peer, arx_call_tag mine, arx_call_tag theirs) {
  char my_call[96];
  char their_call[96];
  arx_describe_signature(mine.signature, my_call, sizeof my_call);
  arx_describe_signature(theirs.signature, their_call, sizeof their_call);
  const char *difference = strcmp(my_call, their_call) ? "" : ", with other roots or shapes";
  arx_proxy_fail(
      proxy, ARX_ERROR_USAGE,
      "that rank called %s where rank %d (%s) called %s%s. All ranks must make the same calls in the "
      "same order",
      my_call, peer, proxy->members[peer].box, their_call,
      mine.call == theirs.call ? difference : ", after different calls");
}

static void name_devices(const arx_proxy *proxy, int peer, char *text, size_t capacity) {
  enum { LANES = 64 };
  arx_lane_report lanes[LANES];
  size_t count = arx_fabric_lanes(lanes, LANES);
  const char *separator = " on ";
  for (size_t i = 0; i < count; i++) {
    if (lanes[i].peer != proxy->members[peer].node) continue;
    arx_append(text, capacity, "%s%s", separator, lanes[i].device);
    separator = "+";
  }
}

void arx_fail_timed_out(arx_proxy *proxy, const arx_exchange_state *state) {
  char missing[ARX_ERROR_BYTES] = "";
  EACH_TRANSFER(live, state) {
    const arx_transfer *transfer = &live->transfer;
    int rank = arx_awaited_on(state, live);
    if (rank < 0) continue;
    arx_append(missing, sizeof missing, "%srank %d (%s) %s nothing", *missing ? "; " : "", rank,
               proxy->members[rank].box, transfer->sends ? "took" : "sent");
    if (rank != transfer->peer) arx_append(missing, sizeof missing, " through rank %d", transfer->peer);
    name_devices(proxy, transfer->peer, missing, sizeof missing);
  }
  char round[160];
  name_round(state, state->arrived, round, sizeof round);
  bool creating = state->rounds[state->arrived % ARX_SLOTS].tag.signature == ARX_CREATION_SIGNATURE;
  arx_proxy_fail(proxy, ARX_ERROR_TIMEOUT, "that rank waited %" PRIu64 " s (%s) for %s: %s",
                 atomic_load(&proxy->timeout_ns) / ARX_SECOND,
                 creating ? "ARX_TIMEOUT_S" : "ARX_SPIN_TIMEOUT_S", round, missing);
}

bool arx_close_reason(arx_proxy *proxy, arx_error *reason) {
  if (!atomic_load(&proxy->failed)) return false;
  *reason = proxy->failure;
  /* Timeouts, usage errors and aborts are sent as such. The peers get any other as a remote error. */
  if (reason->status != ARX_ERROR_TIMEOUT && reason->status != ARX_ERROR_USAGE) {
    reason->status = proxy->aborted ? ARX_ERROR_ABORTED : ARX_ERROR_REMOTE;
  }
  return true;
}
