/* Tests and times a new communicator's flows. The progress thread rings the doorbells, in a kernel's
 * place. */
#include <string.h>

#include "base/clock.h"
#include "fused_kernels/proxy/failure.h"
#include "fused_kernels/proxy/slots.h"

enum {
  BURSTS = 4, /* a burst is ARX_MAX_BLOCKS gather rounds, begun at once */
  SMALL_CHUNK = 1 << 10,
  BURST_CHUNK = 64 << 10,
  SENDS_PER_INTERVAL = 4,
  MAX_INTERVALS = 64,
};

/* A gap this long between two polls means that this thread was descheduled. */
#define STALL (50 * ARX_US)
#define LONGEST_SPIN (3 * ARX_MS)

/* The probe's state. On a busy machine a whole burst spans many time slices, and looks too slow. So the probe
 * also times short intervals between send completions, and keeps those in which this thread kept its core. */
typedef struct probe {
  arx_poller poller; /* first, so that poll_probe can cast it to the probe */
  arx_proxy *proxy;
  int bursts_left;
  uint64_t chunk; /* bytes in each chunk of a burst */
  bool started;
  uint64_t burst_began_at, best_burst_ns; /* `burst_began_at` is 0 before the first burst */
  uint64_t polled_at;                     /* when time_sends last ran; 0 if no send was in flight then */
  uint64_t interval_began_at;             /* 0 while no interval is being timed */
  uint64_t sends_before_interval;
  uint64_t ns_per_mib[MAX_INTERVALS];
  size_t intervals;
  atomic_bool done; /* set by the progress thread, for the thread that waits in arx_probe_links */
} probe;

uint64_t arx_probe_rounds(arx_exchange exchange, bool measure) {
  return 1 + (measure && exchange == ARX_GATHER ? BURSTS * ARX_MAX_BLOCKS : 0);
}

/* Starts `rounds` rounds with chunks of `length` bytes. All earlier rounds must have arrived. */
static void ring_doorbells(arx_proxy *proxy, arx_exchange exchange, uint64_t rounds, uint64_t length) {
  const arx_exchange_state *state = &proxy->exchanges[exchange];
  uint64_t first = state->rung;
  for (uint64_t round = first; round < first + rounds; round++) {
    arx_doorbell *doorbell = arx_doorbell_of(proxy, state, round);
    doorbell->tag = (arx_call_tag){first + 1, ARX_CREATION_SIGNATURE};
    doorbell->first = first + 1;
    doorbell->length = length;
    EACH_TRANSFER(live, state) {
      if (arx_is_own_send(live))
        memcpy(arx_slot_of(proxy, state, live, round) + length, &doorbell->tag, sizeof doorbell->tag);
    }
    __atomic_store_n(&doorbell->ready, round + 1, __ATOMIC_RELEASE);
  }
  arx_proxy_poll(proxy, arx_now());
}

/* Times the sends that have completed since the last poll, and returns whether any are still in flight. */
static bool time_sends(probe *self) {
  const arx_exchange_state *state = &self->proxy->exchanges[ARX_GATHER];
  uint64_t now = arx_now(), completed = 0, in_flight = 0;
  EACH_TRANSFER(live, state) {
    if (live->transfer.sends) completed += live->done, in_flight += live->posted - live->done;
  }
  uint64_t sends = completed - self->sends_before_interval;
  if (now - self->polled_at > STALL) {
    self->interval_began_at = 0;
    self->sends_before_interval = completed;
  } else if (sends >= (self->interval_began_at ? SENDS_PER_INTERVAL : 1)) {
    if (self->interval_began_at && self->intervals < MAX_INTERVALS)
      self->ns_per_mib[self->intervals++] = ((now - self->interval_began_at) << 20) / (sends * self->chunk);
    self->interval_began_at = now;
    self->sends_before_interval = completed;
  }
  self->polled_at = in_flight ? now : 0; /* an idle wire ends the interval, like a STALL */
  return in_flight;
}

/* Polls without yielding until the sends complete, for up to LONGEST_SPIN. The progress thread normally
 * yields its core between polls, and on a busy machine it would see the completions late. */
static void spin_on_sends(probe *self) {
  uint64_t until = arx_now() + LONGEST_SPIN;
  while (time_sends(self) && self->polled_at < until && !self->proxy->closed) {
    arx_progress();
    arx_proxy_poll(self->proxy, self->polled_at);
  }
}

static bool poll_probe(arx_poller *poller, uint64_t now) {
  probe *self = (probe *)poller;
  arx_proxy *proxy = self->proxy;
  if (atomic_load(&self->done) || proxy->closed) return false;
  if (!self->started) {
    EACH_EXCHANGE(state, proxy) {
      if (state->transfer_count) ring_doorbells(proxy, state->exchange, 1, SMALL_CHUNK);
    }
    self->started = true;
  }
  if (self->burst_began_at) spin_on_sends(self);
  if (proxy->closed || arx_oldest_wait(proxy)) return true;
  now = arx_now();
  if (self->burst_began_at) self->best_burst_ns = arx_min(self->best_burst_ns, now - self->burst_began_at);
  if (self->bursts_left-- == 0) {
    atomic_store(&self->done, true);
    return true;
  }
  self->burst_began_at = now;
  self->polled_at = 0;
  ring_doorbells(proxy, ARX_GATHER, ARX_MAX_BLOCKS, self->chunk);
  spin_on_sends(self);
  return true;
}

/* The wait below ends at the proxy's timeout at the latest. The probe never marks its last slots as consumed:
 * the first kernel's doorbells do that. */
arx_status arx_probe_links(arx_proxy *proxy, arx_sample *sample) {
  probe self = {.poller.poll = poll_probe,
                .proxy = proxy,
                .bursts_left = sample ? BURSTS : 0,
                .chunk = arx_min(BURST_CHUNK, proxy->dev_comm.strides[ARX_GATHER] - ARX_LINE),
                .best_burst_ns = UINT64_MAX >> 20};
  arx_poller_add(&self.poller);
  arx_fabric_wake();
  while (!atomic_load(&self.done) && arx_proxy_status(proxy) == ARX_OK) arx_sleep(500 * ARX_US);
  arx_poller_remove(&self.poller);
  if (sample) {
    uint64_t megabits = (uint64_t)arx_fabric_counters().megabits;
    *sample = (arx_sample){.port_ns = megabits ? (UINT64_C(8000) << 20) / megabits : 0,
                           .send_ns = arx_steady_pace(self.ns_per_mib, self.intervals),
                           .burst_ns = (self.best_burst_ns << 20) / (ARX_MAX_BLOCKS * self.chunk)};
  }
  return arx_proxy_status(proxy);
}
