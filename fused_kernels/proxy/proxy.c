#include "fused_kernels/proxy/proxy.h"

#include <string.h>

#include "base/clock.h"
#include "fused_kernels/proxy/failure.h"
#include "fused_kernels/proxy/slots.h"

/* A proxy that has been idle for QUIET_AFTER still reads its doorbells on every poll, but tests its flows
 * only every QUIET_PERIOD, so that idle communicators do not slow the busy one. */
#define QUIET_AFTER (100 * ARX_MS)
#define QUIET_PERIOD (50 * ARX_US)
#define STOPPED_AFTER (5 * ARX_SECOND) /* a longer gap between checks means that this process was stopped */
#define CHECK_PERIOD ARX_MS

/* ---- The flows ---- */

static void mark_gone(arx_proxy *proxy, arx_live_transfer *live) {
  live->gone = true;
  arx_handle_ended_flow(proxy, live);
}

static bool poll_completions(arx_proxy *proxy, arx_live_transfer *live) {
  uint64_t before = live->done;
  for (; live->done < live->posted && !live->gone; live->done++) {
    size_t slot = live->done % ARX_SLOTS;
    arx_status status = arx_test(live->requests[slot], &live->received[slot]);
    if (status == ARX_OK) continue;
    if (status == ARX_AGAIN) break;
    mark_gone(proxy, live);
    return true;
  }
  return live->done != before;
}

/* Sends this rank's own chunk, or a message as it came: one that it forwards, or a chained broadcast's. */
static arx_status send_next(const arx_proxy *proxy, const arx_exchange_state *state,
                            arx_live_transfer *live) {
  size_t slot = live->posted % ARX_SLOTS;
  const arx_live_transfer *source = arx_is_own_send(live) ? NULL : &state->transfers[live->transfer.after];
  const arx_round *round = &state->rounds[slot];
  if (live == state->to_next && arx_signature_kernel(round->tag.signature) == ARX_KERNEL_CHAINED_BROADCAST &&
      arx_carries_chunk(proxy, round, &live->transfer) &&
      arx_carries_chunk(proxy, round, &state->from_previous->transfer))
    source = state->from_previous;
  if (source && source->done <= live->posted) return ARX_AGAIN;
  char *message = arx_slot_of(proxy, state, source ? source : live, live->posted);
  size_t bytes = source ? source->received[slot] : arx_staged_bytes(proxy, round, &live->transfer);
  return arx_send(live->flow, message, bytes, live->region, &live->requests[slot]);
}

static bool progress_send(arx_proxy *proxy, const arx_exchange_state *state, arx_live_transfer *live) {
  uint64_t due = arx_is_own_send(live) ? state->rung : state->transfers[live->transfer.after].done;
  if (live->done == due) return false;
  uint64_t before = live->posted;
  while (live->posted < due && !live->gone) {
    arx_status status = send_next(proxy, state, live);
    if (status == ARX_AGAIN) break;
    if (status == ARX_OK) {
      live->posted++;
    } else {
      mark_gone(proxy, live);
    }
  }
  /* Drop the sends to a peer that has left. If the call needs that peer, the receive from it will fail. */
  if (live->gone) live->posted = live->done = due;
  return live->gone || live->posted != before || poll_completions(proxy, live);
}

/* Returns the first round whose slot is still in use. A slot is free once every send that forwards its chunk
 * has completed, and the kernel has read the chunk if it is for this rank. */
static uint64_t first_occupied(const arx_exchange_state *state, const arx_live_transfer *receive) {
  if (state->exchange == ARX_FLAGLESS) return state->cleared;
  uint64_t round = receive->transfer.delivers ? arx_min(state->arrived, state->consumed) : receive->done;
  if (receive == state->from_previous) round = arx_min(round, state->to_next->done);
  const arx_live_transfer *end = state->transfers + state->transfer_count;
  for (const arx_live_transfer *send = receive + 1; send < end && send->transfer.sends; send++) {
    round = arx_min(round, send->done);
  }
  return round;
}

/* Posts receives for the free slots. Each receive sends a clear-to-send, which would delay a small call's
 * chunks. So while exactly one round is outstanding, as in a small call, a flow is skipped if more than half
 * of its slots still have a receive posted. */
static void post_receives(arx_proxy *proxy, arx_exchange_state *state) {
  bool call_is_waiting = state->rung == state->arrived + 1;
  state->has_receives_to_post = false;
  EACH_TRANSFER(live, state) {
    if (live->transfer.sends) continue;
    uint64_t due = first_occupied(state, live) + ARX_SLOTS;
    if (call_is_waiting && live->posted - live->done > ARX_SLOTS / 2) due = live->posted;
    for (; live->posted < due && !live->gone; live->posted++) {
      char *slot = arx_slot_of(proxy, state, live, live->posted);
      arx_status status = arx_recv(live->flow, slot, proxy->dev_comm.strides[state->exchange], live->region,
                                   &live->requests[live->posted % ARX_SLOTS]);
      if (status == ARX_OK) continue;
      /* Chunks that arrived before the flow ended are valid, so mark it gone only once they are polled. */
      if (status != ARX_AGAIN && live->done == live->posted) mark_gone(proxy, live);
      state->has_receives_to_post = true;
      break;
    }
    if (live->gone && live->done < state->rung) arx_fail_peer_gone(proxy, state, live);
  }
}

/* ---- To the kernel ---- */

static arx_call_tag received_tag(const arx_proxy *proxy, const arx_exchange_state *state,
                                 const arx_live_transfer *live, uint64_t round) {
  arx_call_tag tag = {0};
  size_t bytes = live->received[round % ARX_SLOTS];
  if (bytes >= sizeof tag) {
    memcpy(&tag, arx_slot_of(proxy, state, live, round) + bytes - sizeof tag, sizeof tag);
  }
  return tag;
}

/* Checks the tag and size of each peer's chunk of round `state->arrived`. Fails the proxy if one is wrong. */
static bool chunks_match(arx_proxy *proxy, arx_exchange_state *state) {
  const uint64_t number = state->arrived;
  const arx_round *round = &state->rounds[number % ARX_SLOTS];
  const arx_call_tag mine = round->tag;
  const bool coded = arx_is_coded(mine.signature);
  uint64_t raw_peers = 0;
  EACH_TRANSFER(live, state) {
    if (!live->transfer.delivers) continue;
    arx_call_tag theirs = received_tag(proxy, state, live, number);
    bool raw = !coded || theirs.call & ARX_RAW;
    theirs.call &= ~ARX_RAW;
    uint64_t length = arx_carries_chunk(proxy, round, &live->transfer) ? round->length : 0;
    uint64_t bytes = live->received[number % ARX_SLOTS] - sizeof mine;
    if ((raw && bytes != length) || memcmp(&mine, &theirs, sizeof mine) != 0) {
      arx_fail_mismatched(proxy, live->transfer.origin, mine, theirs);
      return false;
    }
    if (!coded) continue;
    arx_dtype dtype = arx_signature_dtype(mine.signature);
    if (!raw && (bytes < arx_coded_bytes(dtype, length, 0) || bytes > arx_max_coded_bytes(dtype, length))) {
      arx_fail_damaged(proxy, live->transfer.origin, number);
      return false;
    }
    raw_peers |= (uint64_t)raw << live->transfer.origin;
    proxy->decoded_bytes += length;
    proxy->coded_bytes += bytes;
  }
  /* The kernel reads no round that is ARX_SLOTS behind `arrived`, since that round's slot is not free. */
  if (coded && raw_peers != state->raw_peers) state->raw_varies_until = number + ARX_SLOTS + 1;
  if (coded) arx_doorbell_of(proxy, state, number)->raw_peers = state->raw_peers = raw_peers;
  return true;
}

static uint64_t arrived_word(const arx_exchange_state *state) {
  return state->arrived << ARX_ROUND_AT | state->raw_peers |
         (state->arrived < state->raw_varies_until ? ARX_RAW_VARIES : 0);
}

/* Tells the kernel which rounds have arrived. A round has arrived once the peers' chunks have landed, and
 * this rank's own sends are at most ARX_SEND_LAG rounds behind. */
static void publish(arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t allowed = state->rung, landed = state->rung;
  EACH_TRANSFER(live, state) {
    if (live->transfer.delivers) landed = arx_min(landed, live->done);
    if (arx_is_own_send(live)) allowed = arx_min(allowed, live->done + ARX_SEND_LAG);
  }
  uint64_t before = state->arrived;
  while (state->arrived < arx_min(allowed, landed) && chunks_match(proxy, state)) state->arrived++;
  if (state->arrived == before) return;
  state->waiting_since = 0;
  /* Only a completion, which arx_test has seen, shows that a chunk has landed: nothing here relies on the
   * order in which the NIC's writes reach memory. */
  arx_tell_kernel(&proxy->dev_comm.signals->arrived[state->exchange], arrived_word(state));
}

/* ---- What the progress thread calls ---- */

/* Returns whether anything moved. */
static bool serve(arx_proxy *proxy, arx_exchange_state *state, uint64_t now) {
  const uint64_t first_new = state->rung;
  /* A flagless launch has one round, so its chunk need not wait for a look at the next doorbell. */
  while (arx_read_doorbell(proxy, state) && state->exchange != ARX_FLAGLESS) continue;
  bool moved = state->rung != first_new;
  EACH_TRANSFER(live, state) {
    moved |= live->transfer.sends ? progress_send(proxy, state, live) : poll_completions(proxy, live);
  }
  if (proxy->stages && state->rung != first_new)
    arx_stages_posted(proxy->stages, &proxy->dev_comm, state->exchange, first_new, now);
  if (moved) publish(proxy, state);
  if (state->exchange != ARX_FLAGLESS) {
    moved |= arx_read_consumed(proxy, state);
  } else if (!moved) { /* clearing waits for a poll that has nothing else to do */
    moved = arx_has_begun(proxy, state) || arx_clear_next(proxy, state);
  }
  if (moved || state->has_receives_to_post) post_receives(proxy, state);
  return moved;
}

const arx_exchange_state *arx_oldest_wait(const arx_proxy *proxy) {
  const arx_exchange_state *oldest = NULL;
  /* Within a call SCATTER comes first, because a rank that is late there also delays every GATHER. */
  for (int exchange = ARX_EXCHANGES - 1; exchange >= 0; exchange--) {
    const arx_exchange_state *state = &proxy->exchanges[exchange];
    if (state->arrived == state->rung) continue;
    if (!oldest || state->rounds[state->arrived % ARX_SLOTS].tag.call <
                       oldest->rounds[oldest->arrived % ARX_SLOTS].tag.call)
      oldest = state;
  }
  return oldest;
}

/* Ranks that made different calls may be waiting in different exchanges, or for each other along a chain,
 * where chunks_match would never compare their tags. So compare this rank's tag with all that have come so
 * far. */
static void compare_early(arx_proxy *proxy, const arx_exchange_state *waiting) {
  arx_call_tag mine = waiting->rounds[waiting->arrived % ARX_SLOTS].tag;
  EACH_EXCHANGE(state, proxy) {
    EACH_TRANSFER(live, state) {
      if (!live->transfer.delivers || live->done <= state->arrived) continue;
      arx_call_tag theirs = received_tag(proxy, state, live, state->arrived);
      theirs.call &= ~ARX_RAW;
      if (theirs.call == mine.call && theirs.signature != mine.signature)
        arx_fail_mismatched(proxy, live->transfer.origin, mine, theirs);
    }
  }
}

/* Runs the timeouts and other checks that are off the fast path. */
static void periodic_checks(arx_proxy *proxy, uint64_t now) {
  uint64_t limit = atomic_load_explicit(&proxy->timeout_ns, memory_order_relaxed);
  /* Pairs with the store in drain(). Once `leaving` is set, no doorbell rings after those read below. */
  bool drained = atomic_load_explicit(&proxy->leaving, memory_order_acquire);
  EACH_EXCHANGE(state, proxy) {
    drained &= !arx_has_begun(proxy, state);
    EACH_TRANSFER(live, state) {
      drained &= live->done >= state->rung;
      if (!live->transfer.sends && !live->gone && live->done < arx_min(state->rung, live->posted))
        arx_await(live->requests[live->done % ARX_SLOTS]); /* does not block: starts the time limit */
    }
    if (state->arrived == state->rung) continue;
    compare_early(proxy, state);
    /* If this process was itself stopped for a while, restart the wait instead of blaming the peers. */
    if (!state->waiting_since || now > proxy->checked_at + STOPPED_AFTER) state->waiting_since = now;
  }
  const arx_exchange_state *oldest = arx_oldest_wait(proxy);
  if (oldest && limit && now > oldest->waiting_since + limit) arx_fail_timed_out(proxy, oldest);
  if (drained) atomic_store(&proxy->drained, true);
  if (arx_ended_contexts() != proxy->ended_contexts) {
    arx_proxy_fail(proxy, ARX_ERROR_CUDA, "a failed call on another communicator ended the CUDA context");
  }
  arx_proxy_status(proxy); /* picks up a fault that the kernel has raised */
  proxy->checked_at = now;
}

/* Closes the flows, and only then tells the kernels. A failed kernel no longer follows the slot protocol, so
 * the NIC must be done with the slots. */
static void shut_down(arx_proxy *proxy) {
  arx_error reason;
  bool has_reason = arx_close_reason(proxy, &reason);
  for (int sends = 1; sends >= 0; sends--) { /* the sends first, then the receives */
    EACH_EXCHANGE(state, proxy) {
      EACH_TRANSFER(live, state) {
        if (!live->flow || live->transfer.sends != sends) continue;
        arx_flow_close(live->flow, has_reason ? &reason : NULL);
      }
    }
  }
  arx_signals *signals = proxy->dev_comm.signals;
  for (int i = 0; i < ARX_EXCHANGES && signals; i++)
    arx_tell_kernel(&signals->arrived[i], arrived_word(&proxy->exchanges[i]) | ARX_FAILED);
  if (signals) arx_tell_kernel(&signals->cleared, signals->cleared.word | ARX_FAILED);
  proxy->closed = true;
}

bool arx_proxy_poll(arx_proxy *proxy, uint64_t now) {
  if (proxy->closed) {
    arx_log_failed_kernels(proxy);
    return false;
  }
  if (now > proxy->active_at + QUIET_AFTER && now < proxy->polled_at + QUIET_PERIOD) {
    bool begun = false;
    EACH_EXCHANGE(state, proxy) begun |= arx_has_begun(proxy, state);
    if (!begun) return false;
  }
  proxy->polled_at = now;

  if (atomic_load_explicit(&proxy->failed, memory_order_acquire)) {
    /* A flagless kernel can end before its chunks have left, and a program may abort right after it. */
    if (proxy->aborted) serve(proxy, &proxy->exchanges[ARX_FLAGLESS], now);
    shut_down(proxy);
    return true;
  }

  bool active = false;
  EACH_EXCHANGE(state, proxy) {
    active |= serve(proxy, state, now);
    active |= state->arrived < state->rung;
  }
  if (active) proxy->active_at = now;
  if (now > proxy->checked_at + CHECK_PERIOD) periodic_checks(proxy, now);
  return active;
}

static bool poll_proxy(arx_poller *poller, uint64_t now) { return arx_proxy_poll((arx_proxy *)poller, now); }

void arx_proxy_start(arx_proxy *proxy) {
  proxy->ended_contexts = arx_ended_contexts();
  arx_clear_all(proxy, &proxy->exchanges[ARX_FLAGLESS]);
  EACH_EXCHANGE(state, proxy) post_receives(proxy, state);
  proxy->poller.poll = poll_proxy;
  proxy->polling = true;
  arx_poller_add(&proxy->poller);
}

static arx_status drain(arx_proxy *proxy, uint64_t limit_ns) {
  uint64_t deadline = arx_now() + limit_ns;
  atomic_store(&proxy->leaving, true);
  while (!atomic_load(&proxy->drained) && arx_proxy_status(proxy) == ARX_OK) {
    if (arx_now() > deadline) {
      arx_proxy_fail(proxy, ARX_ERROR_TIMEOUT, "that rank had to leave before its last calls had finished");
      return ARX_ERROR_TIMEOUT;
    }
    arx_sleep(100 * ARX_US);
  }
  return ARX_OK;
}

arx_status arx_proxy_stop(arx_proxy *proxy, uint64_t limit_ns) {
  arx_status status = ARX_OK;
  if (proxy->polling) {
    status = drain(proxy, limit_ns);
    arx_poller_remove(&proxy->poller);
    proxy->polling = false;
    /* The progress thread may not have seen an abort, and so have a finished call's chunk still to send. */
    if (arx_proxy_status(proxy) && !proxy->closed) arx_proxy_poll(proxy, arx_now());
  }
  if (!proxy->closed) shut_down(proxy);
  if (proxy->dev_comm.signals && arx_proxy_status(proxy)) arx_log_failed_kernels(proxy);
  return status;
}
