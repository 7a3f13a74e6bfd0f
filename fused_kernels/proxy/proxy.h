/* arx's proxy, not NCCL's: the CPU's half of a communicator. On the fabric's progress thread, it sends what
 * the kernel has staged, forwards other ranks' chunks, and tells the kernel what has arrived.
 * schedule/geometry.h defines exchange, round, chunk, slot and doorbell. */
#ifndef ARX_FUSED_KERNELS_PROXY_PROXY_H
#define ARX_FUSED_KERNELS_PROXY_PROXY_H

#include <pthread.h>
#include <stdatomic.h>

#include "fused_kernels/proxy/stages.h"
#include "fused_kernels/schedule/schedule.h"
#include "fused_kernels/schedule/thresholds.h"
#include "transport/fabric.h"

/* The state of one transfer of the schedule. Rounds below `done` have completed, and those below `posted`
 * have been handed to the fabric. */
typedef struct arx_live_transfer {
  arx_transfer transfer;
  arx_flow *flow;
  arx_region *region;
  uint64_t posted, done;
  bool gone; /* the flow has ended: the peer left, or the flow failed */
  arx_request *requests[ARX_SLOTS];
  size_t received[ARX_SLOTS]; /* bytes received in each slot, arx_call_tag included */
} arx_live_transfer;

/* What the kernel's doorbell has said of a round. */
typedef struct arx_round {
  arx_call_tag tag;
  uint64_t length;
  uint16_t packs[ARX_MAX_RANKS];
} arx_round;

/* The state of one exchange. `rung` is the first round whose doorbell the kernel has not rung, `arrived` the
 * first that has not arrived, and `consumed` the first that the kernel has not read. */
typedef struct arx_exchange_state {
  arx_exchange exchange;
  int transfer_count;
  arx_live_transfer *transfers;
  uint64_t rung, arrived, consumed;
  uint64_t waiting_since;               /* when the wait for round `arrived` began; 0 if no kernel waits */
  uint64_t raw_peers, raw_varies_until; /* ARX_RAW_VARIES is set while `arrived` is below the latter */
  bool has_receives_to_post;
  arx_round rounds[ARX_SLOTS];
  /* SCATTER only: the receive from the rank before this one on the chain, and the send to the next. */
  const arx_live_transfer *from_previous, *to_next;
  /* ARX_FLAGLESS only: the slots of the rounds below `cleared` are empty again, and so are those of round
   * `cleared` in the first `clearing` transfers. */
  uint64_t cleared;
  int clearing;
  uint64_t launches[ARX_KERNEL_CODES]; /* counted from the doorbells, so a graph's replays count too */
} arx_exchange_state;

/* NOLINTBEGIN(bugprone-macro-parentheses): `live` is a name that it declares */
#define EACH_TRANSFER(live, state)                                                                        \
  for (arx_live_transfer *live = (state)->transfers; live < (state)->transfers + (state)->transfer_count; \
       live++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* NOLINTBEGIN(bugprone-macro-parentheses): `state` is a name that it declares */
#define EACH_EXCHANGE(state, proxy) \
  for (arx_exchange_state *state = (proxy)->exchanges; state < (proxy)->exchanges + ARX_EXCHANGES; state++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool arx_is_own_send(const arx_live_transfer *live) {
  return live->transfer.sends && live->transfer.after == ARX_DOORBELL;
}

/* Returns the rank that keeps round `state->arrived` waiting on this transfer, or -1 if there is none. */
static inline int arx_awaited_on(const arx_exchange_state *state, const arx_live_transfer *live) {
  const arx_transfer *transfer = &live->transfer;
  if (arx_is_own_send(live) && live->done + ARX_SEND_LAG <= state->arrived) return transfer->peer;
  return transfer->delivers && live->done <= state->arrived ? transfer->origin : -1;
}

typedef struct arx_proxy {
  arx_poller poller; /* the progress thread's callback; first, so that it can be cast to the proxy */
  arx_device_comm dev_comm;
  arx_exchange_state exchanges[ARX_EXCHANGES]; /* ARX_FLAGLESS may have no transfers */
  arx_chain chain;
  uint64_t active_at, polled_at, checked_at; /* when it was last busy, polled, and in periodic_checks */
  uint64_t coded_bytes, decoded_bytes; /* compressed chunks received: their size on the wire, and decoded */
  bool polling, closed;                /* the progress thread polls it; its flows have been closed */
  bool logged_hold, logged_context_end;
  unsigned ended_contexts; /* arx_ended_contexts() when the proxy started */
  arx_stages *stages;      /* NULL without ARX_STAGES */
  arx_node_address members[ARX_MAX_RANKS];

  /* Shared with other threads. */
  _Atomic uint64_t timeout_ns;  /* how long a round may take to arrive; 0 for no limit */
  atomic_bool leaving, drained; /* arx_proxy_stop has been called; all rounds begun are done */
  atomic_bool failed;           /* stored with release order, after `failure` is written */
  atomic_bool warned;           /* `failure` has been logged as a warning, or needs no warning */
  pthread_mutex_t failure_lock;
  arx_error failure;
  bool aborted; /* `failure` is an abort, on this rank or another */
} arx_proxy;

/* Posts the receives and hands the proxy to the progress thread. The flows must be ready and registered. */
void arx_proxy_start(arx_proxy *proxy);

/* Waits up to `limit_ns` for this rank's remaining transfers, and closes the flows. May be called twice. */
arx_status arx_proxy_stop(arx_proxy *proxy, uint64_t limit_ns);

/* Polls the proxy once, and returns whether it is busy. probe.c calls this between the regular polls. */
bool arx_proxy_poll(arx_proxy *proxy, uint64_t now);

/* Returns the exchange in which the oldest call waits, or NULL if none does. */
const arx_exchange_state *arx_oldest_wait(const arx_proxy *proxy);

/* ---- probe.c: exercises a new communicator's flows, and measures their bandwidth ---- */

/* How many rounds arx_probe_links uses up. The first kernel starts with the round after them. */
uint64_t arx_probe_rounds(arx_exchange exchange, bool measure);

/* Collective and blocking. Sends a chunk over every flow. Unless `sample` is NULL, it then sends a few
 * bursts, and fills `sample` with their timing. */
arx_status arx_probe_links(arx_proxy *proxy, arx_sample *sample);

#endif
