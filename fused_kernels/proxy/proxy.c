#include "fused_kernels/proxy/proxy.h"

#include <string.h>

#include "base/clock.h"
#include "fused_kernels/proxy/failure.h"

/* A proxy that has been idle for QUIET_AFTER still reads its doorbells on every poll, but tests its flows
 * only every QUIET_PERIOD, so that idle communicators do not slow the busy one. */
#define QUIET_AFTER (100 * ARX_MS)
#define QUIET_PERIOD (50 * ARX_US)
#define STOPPED_AFTER (5 * ARX_SECOND) /* a longer gap between checks means that this process was stopped */
#define CHECK_PERIOD ARX_MS

static char *slot_of(const arx_proxy *proxy, const arx_exchange_state *state, const arx_live_transfer *live,
                     uint64_t round) {
  return arx_slot(&proxy->dev_comm, state->exchange, live->transfer.fifo, round);
}

static const arx_doorbell *doorbell_of(const arx_proxy *proxy, const arx_exchange_state *state,
                                       uint64_t round) {
  return &proxy->dev_comm.signals->doorbells[state->exchange][round % ARX_SLOTS];
}

/* ---- From the kernel ---- */

/* Reads the new doorbells, and returns whether there were any. Every round has its own doorbell, so none is
 * lost while this thread is descheduled. */
static bool read_doorbells(arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t before = state->rung;
  for (;; state->rung++) {
    const arx_doorbell *doorbell = doorbell_of(proxy, state, state->rung);
    /* Pairs with the release in the kernel's ring(). */
    if (__atomic_load_n(&doorbell->ready, __ATOMIC_ACQUIRE) != state->rung + 1) return state->rung != before;
    size_t slot = state->rung % ARX_SLOTS;
    state->rounds[slot].tag = doorbell->tag;
    state->rounds[slot].length = doorbell->length & ~ARX_UNEVEN;
    state->rounds[slot].uneven = doorbell->length & ARX_UNEVEN;
    if (state->rounds[slot].uneven)
      memcpy(state->rounds[slot].packs, doorbell->packs, sizeof doorbell->packs);
    /* `first` is the first round of the kernel's launch. All rounds before it have been consumed. */
    state->consumed = arx_max(state->consumed, doorbell->first);
    state->launches[arx_signature_kernel(doorbell->tag.signature)] += doorbell->first == state->rung;
  }
}

static bool read_consumed(const arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t before = state->consumed;
  /* Pairs with the release in the kernel's release_slot(). */
  while (state->consumed < state->arrived &&
         __atomic_load_n(&doorbell_of(proxy, state, state->consumed)->consumed, __ATOMIC_ACQUIRE) >
             state->consumed) {
    state->consumed++;
  }
  return state->consumed != before;
}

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

static arx_status send_next(const arx_proxy *proxy, const arx_exchange_state *state,
                            arx_live_transfer *live) {
  size_t slot = live->posted % ARX_SLOTS;
  char *chunk = slot_of(proxy, state, live, live->posted);
  size_t bytes = 0;
  if (live->transfer.after != ARX_DOORBELL) {
    bytes = state->transfers[live->transfer.after].received[slot];
  } else {
    size_t length = state->rounds[slot].length;
    int destination = live->transfer.destination == ARX_EVERYONE ? 0 : live->transfer.destination;
    if (state->rounds[slot].uneven) length = (size_t)state->rounds[slot].packs[destination] * ARX_PACK;
    const arx_call_tag own = state->rounds[slot].tag;
    char *tag = chunk + length;
    bytes = length + sizeof(arx_call_tag);
    /* In a gather, several sends share the slot. The first send writes the tag. The others find it in place
     * and skip the write, since a NIC may be reading the slot by then. */
    if (state->exchange == ARX_SCATTER || memcmp(tag, &own, sizeof own) != 0) memcpy(tag, &own, sizeof own);
  }
  return arx_send(live->flow, chunk, bytes, live->region, &live->requests[slot]);
}

static bool progress_send(arx_proxy *proxy, const arx_exchange_state *state, arx_live_transfer *live) {
  uint64_t due =
      live->transfer.after == ARX_DOORBELL ? state->rung : state->transfers[live->transfer.after].done;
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
  uint64_t round = receive->transfer.delivers ? arx_min(state->arrived, state->consumed) : receive->done;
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
      char *slot = slot_of(proxy, state, live, live->posted);
      arx_status status = arx_recv(live->flow, slot, proxy->dev_comm.stride, live->region,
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
    memcpy(&tag, slot_of(proxy, state, live, round) + bytes - sizeof tag, sizeof tag);
  }
  return tag;
}

/* Checks the tag and size of each peer's chunk of `round`. Fails the proxy if one is wrong. */
static bool chunks_match(arx_proxy *proxy, const arx_exchange_state *state, uint64_t round) {
  arx_call_tag mine = state->rounds[round % ARX_SLOTS].tag;
  uint64_t length = state->rounds[round % ARX_SLOTS].length;
  bool coded = arx_is_coded(mine.signature);
  EACH_TRANSFER(live, state) {
    if (!live->transfer.delivers) continue;
    arx_call_tag theirs = received_tag(proxy, state, live, round);
    uint64_t bytes = live->received[round % ARX_SLOTS] - sizeof mine;
    if ((!coded && bytes != length) || memcmp(&mine, &theirs, sizeof mine) != 0) {
      arx_fail_mismatched(proxy, live->transfer.origin, mine, theirs);
      return false;
    }
    if (!coded) continue;
    if (bytes < arx_coded_bytes(length, 0) || bytes > arx_max_coded_bytes(length)) {
      arx_fail_damaged(proxy, live->transfer.origin, round);
      return false;
    }
    proxy->decoded_bytes += length;
    proxy->coded_bytes += bytes;
  }
  return true;
}

/* Tells the kernel which rounds have arrived. A round has arrived once the peers' chunks have landed, and
 * this rank's own sends are at most ARX_SEND_LAG rounds behind. */
static void publish(arx_proxy *proxy, arx_exchange_state *state) {
  uint64_t allowed = state->rung, landed = state->rung;
  EACH_TRANSFER(live, state) {
    if (live->transfer.delivers) landed = arx_min(landed, live->done);
    if (live->transfer.sends && live->transfer.after == ARX_DOORBELL) {
      allowed = arx_min(allowed, live->done + ARX_SEND_LAG);
    }
  }
  uint64_t before = state->arrived;
  while (state->arrived < arx_min(allowed, landed) && chunks_match(proxy, state, state->arrived))
    state->arrived++;
  if (state->arrived == before) return;
  state->waiting_since = 0;
  /* Pairs with the kernel's poll_host(). Only a completion, which arx_test has seen, shows that a chunk has
   * landed: nothing here relies on the order in which the NIC's writes reach memory. */
  __atomic_store_n(&proxy->dev_comm.signals->arrived[state->exchange].word, state->arrived, __ATOMIC_RELEASE);
  if (proxy->stages && state->exchange == ARX_GATHER) arx_stages_arrived(proxy->stages, state->arrived);
}

/* ---- What the progress thread calls ---- */

static bool serve(arx_proxy *proxy, arx_exchange_state *state, bool rang, uint64_t now) {
  bool moved = rang;
  EACH_TRANSFER(live, state) {
    moved |= live->transfer.sends ? progress_send(proxy, state, live) : poll_completions(proxy, live);
  }
  if (rang && proxy->stages && state->exchange == ARX_GATHER) {
    arx_stages_posted(proxy->stages, &proxy->dev_comm, state->rung - 1, now);
  }
  if (moved) publish(proxy, state);
  moved |= read_consumed(proxy, state);
  if (moved || state->has_receives_to_post) post_receives(proxy, state);
  return moved;
}

/* Ranks that made different calls may be waiting in different exchanges, where chunks_match would never
 * compare their tags. So compare this rank's tag with those that have arrived in the other exchange. */
static void compare_across(arx_proxy *proxy, const arx_exchange_state *waiting,
                           const arx_exchange_state *other) {
  arx_call_tag mine = waiting->rounds[waiting->arrived % ARX_SLOTS].tag;
  EACH_TRANSFER(live, other) {
    if (!live->transfer.delivers || live->done <= other->arrived) continue;
    arx_call_tag theirs = received_tag(proxy, other, live, other->arrived);
    if (theirs.call == mine.call && theirs.signature != mine.signature) {
      arx_fail_mismatched(proxy, live->transfer.origin, mine, theirs);
    }
  }
}

/* Runs the timeouts and other checks that are off the fast path. SCATTER is checked first, because a rank
 * that is late there also delays every rank's GATHER. */
static void periodic_checks(arx_proxy *proxy, uint64_t now) {
  uint64_t limit = atomic_load_explicit(&proxy->timeout_ns, memory_order_relaxed);
  /* Pairs with the store in drain(). Once `leaving` is set, no doorbell rings after those read below. */
  bool drained = atomic_load_explicit(&proxy->leaving, memory_order_acquire);
  for (int exchange = ARX_SCATTER; exchange >= ARX_GATHER; exchange--) {
    arx_exchange_state *state = &proxy->exchanges[exchange];
    drained &=
        __atomic_load_n(&doorbell_of(proxy, state, state->rung)->ready, __ATOMIC_RELAXED) <= state->rung;
    EACH_TRANSFER(live, state) {
      drained &= live->done >= state->rung;
      if (!live->transfer.sends && !live->gone && live->done < arx_min(state->rung, live->posted))
        arx_await(live->requests[live->done % ARX_SLOTS]); /* does not block: starts the time limit */
    }
    if (state->arrived == state->rung) continue;
    compare_across(proxy, state, &proxy->exchanges[ARX_SCATTER - exchange]); /* the other exchange */
    /* If this process was itself stopped for a while, restart the wait instead of blaming the peers. */
    if (!state->waiting_since || now > proxy->checked_at + STOPPED_AFTER) state->waiting_since = now;
    if (limit && now > state->waiting_since + limit) arx_fail_timed_out(proxy, state);
  }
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
    for (arx_exchange_state *state = proxy->exchanges; state < proxy->exchanges + ARX_EXCHANGES; state++) {
      EACH_TRANSFER(live, state) {
        if (!live->flow || live->transfer.sends != sends) continue;
        arx_flow_close(live->flow, has_reason ? &reason : NULL);
      }
    }
  }
  for (int exchange = 0; exchange < ARX_EXCHANGES && proxy->dev_comm.signals; exchange++) {
    __atomic_store_n(&proxy->dev_comm.signals->arrived[exchange].word,
                     proxy->exchanges[exchange].arrived | ARX_FAILED, __ATOMIC_RELEASE);
  }
  proxy->closed = true;
}

bool arx_proxy_poll(arx_proxy *proxy, uint64_t now) {
  if (proxy->closed) {
    arx_log_failed_kernels(proxy);
    return false;
  }
  arx_exchange_state *gather = &proxy->exchanges[ARX_GATHER];
  arx_exchange_state *scatter = &proxy->exchanges[ARX_SCATTER];
  bool gathers = read_doorbells(proxy, gather);
  bool scatters = read_doorbells(proxy, scatter);
  if (!gathers && !scatters && now > proxy->active_at + QUIET_AFTER &&
      now < proxy->polled_at + QUIET_PERIOD) {
    return false;
  }
  proxy->polled_at = now;

  if (atomic_load_explicit(&proxy->failed, memory_order_acquire)) {
    shut_down(proxy);
    return true;
  }

  bool active = serve(proxy, gather, gathers, now);
  active |= serve(proxy, scatter, scatters, now);
  active |= gather->arrived < gather->rung || scatter->arrived < scatter->rung;
  if (active) proxy->active_at = now;
  if (now > proxy->checked_at + CHECK_PERIOD) periodic_checks(proxy, now);
  return active;
}

static bool poll_proxy(arx_poller *poller, uint64_t now) { return arx_proxy_poll((arx_proxy *)poller, now); }

void arx_proxy_start(arx_proxy *proxy) {
  proxy->ended_contexts = arx_ended_contexts();
  for (arx_exchange_state *state = proxy->exchanges; state < proxy->exchanges + ARX_EXCHANGES; state++) {
    post_receives(proxy, state);
  }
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
  }
  if (!proxy->closed) shut_down(proxy);
  if (proxy->dev_comm.signals && arx_proxy_status(proxy)) arx_log_failed_kernels(proxy);
  return status;
}
