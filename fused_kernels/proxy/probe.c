#include "fused_kernels/proxy/probe.h"

#include "base/clock.h"
#include "base/median.h"
#include "fused_kernels/proxy/failure.h"

enum {
  SMALL_BLOCK = 1 << 10,
  WINDOW = 6,  /* small rounds in a row: one alone may find its peers' blocks there already */
  STRETCH = 4, /* sends over which a pace is taken */
  STEPS = ARX_PROBE_SMALL_ROUNDS + ARX_PROBE_BURSTS,
};

#define STALL (50 * ARX_US) /* between two looks, after which this thread must have lost its core */
#define LONGEST_WATCH (3 * ARX_MS)

uint64_t arx_probe_rounds(arx_exchange exchange, bool measure) {
  return 1 + (measure && exchange == ARX_GATHER ? ARX_PROBE_SMALL_ROUNDS + ARX_PROBE_BURSTS * ARX_BLOCKS : 0);
}

void arx_ring_from_host(arx_proxy *proxy, arx_exchange exchange, uint64_t rounds, uint64_t length) {
  uint64_t first = proxy->tracks[exchange].rung;
  for (uint64_t round = first; round < first + rounds; round++) {
    arx_doorbell *doorbell = &proxy->site.signals->doorbells[exchange][round % ARX_SLOTS];
    doorbell->label = (arx_label){first, ARX_CREATION_SIGNATURE};
    doorbell->first = first;
    doorbell->length = length;
    __atomic_store_n(&doorbell->ready, round + 1, __ATOMIC_RELEASE);
  }
  arx_proxy_poll(proxy, arx_now());
}

bool arx_host_rounds_arrived(const arx_proxy *proxy, arx_exchange exchange) {
  return !proxy->closed && proxy->tracks[exchange].arrived == proxy->tracks[exchange].rung;
}

static uint64_t burst_block(const arx_proxy *proxy) {
  return arx_least(ARX_PROBE_BLOCK, proxy->site.stride - ARX_LINE);
}

/* Returns whether sends are still out. */
static bool note_pace(arx_probe *probe) {
  const arx_track *track = &probe->proxy->tracks[ARX_GATHER];
  uint64_t now = arx_now(), sends = 0, out = 0;
  for (const arx_live_leg *live = track->legs; live < track->legs + track->leg_count; live++) {
    if (live->leg.sends) sends += live->done, out += live->posted - live->done;
  }
  if (now - probe->looked_at > STALL) { /* a stretch begins at the end of a send that is seen to end */
    probe->mark_at = 0;
    probe->mark_sends = sends;
  } else if (sends >= probe->mark_sends + (probe->mark_at ? STRETCH : 1)) {
    if (probe->mark_at && probe->pace_count < ARX_PROBE_MARKS) {
      probe->paces[probe->pace_count++] =
          ((now - probe->mark_at) << 20) / ((sends - probe->mark_sends) * burst_block(probe->proxy));
    }
    probe->mark_at = now;
    probe->mark_sends = sends;
  }
  probe->looked_at = now;
  return out;
}

static uint64_t best_round(const arx_probe *probe) {
  uint64_t best = UINT64_MAX;
  for (int first = 0; first + WINDOW <= ARX_PROBE_SMALL_ROUNDS; first++) {
    uint64_t sum = 0;
    for (int i = first; i < first + WINDOW; i++) sum += probe->times[i];
    best = arx_least(best, sum / WINDOW);
  }
  return arx_most(best, 1);
}

/* The progress thread gives its core away whenever it waits, and on a busy host it then misses the sends'
 * ends. So it stays here for a time slice, but only if the small rounds have shown that the host is busy. */
static void watch_burst(arx_probe *probe) {
  uint64_t until = best_round(probe) > STALL ? arx_now() + LONGEST_WATCH : 0;
  while (note_pace(probe) && probe->looked_at < until && !probe->proxy->closed) {
    arx_progress();
    arx_proxy_poll(probe->proxy, probe->looked_at);
  }
}

/* The mean of the stretches in which neither a peer nor the NIC stalled, which at least a quarter are. */
static uint64_t usual_pace(arx_probe *probe) {
  uint64_t sum = 0, count = 0;
  qsort(probe->paces, probe->pace_count, sizeof *probe->paces, arx_ascending);
  while (count < probe->pace_count && probe->paces[count] <= 3 * probe->paces[probe->pace_count / 4]) {
    sum += probe->paces[count++];
  }
  return count ? sum / count : 0;
}

static arx_sample conclude(arx_probe *probe) {
  uint64_t *bursts = probe->times + ARX_PROBE_SMALL_ROUNDS, bytes = ARX_BLOCKS * burst_block(probe->proxy);
  uint64_t megabits = (uint64_t)arx_fabric_counters().megabits;
  qsort(bursts, ARX_PROBE_BURSTS, sizeof *bursts, arx_ascending);
  return (arx_sample){.round_ns = best_round(probe),
                      .mib_ns = (bursts[0] << 20) / bytes,
                      .second_mib_ns = (bursts[1] << 20) / bytes,
                      .paced_ns = usual_pace(probe),
                      .port_ns = megabits ? (UINT64_C(8000) << 20) / megabits : 0};
}

bool arx_probe_advance(arx_probe *probe, arx_sample *sample) {
  if (probe->step >= ARX_PROBE_SMALL_ROUNDS) watch_burst(probe);
  if (!arx_host_rounds_arrived(probe->proxy, ARX_GATHER)) return false;
  uint64_t now = arx_now();
  if (probe->began_at) probe->times[probe->step++] = now - probe->began_at;
  if (probe->step == STEPS) {
    *sample = conclude(probe);
    return true;
  }
  bool small = probe->step < ARX_PROBE_SMALL_ROUNDS;
  probe->began_at = now;
  probe->looked_at = 0;
  arx_ring_from_host(probe->proxy, ARX_GATHER, small ? 1 : ARX_BLOCKS,
                     small ? SMALL_BLOCK : burst_block(probe->proxy));
  return false;
}

/* ---- At creation ---- */

typedef struct first_probe {
  arx_poller poller; /* first, so that the two share an address */
  arx_probe probe;
  arx_sample *sample; /* NULL if nothing is measured */
  bool rang;
  atomic_bool done;
} first_probe;

static bool poll_first(arx_poller *poller, uint64_t now) {
  (void)now;
  first_probe *self = (first_probe *)poller;
  arx_proxy *proxy = self->probe.proxy;
  if (atomic_load(&self->done) || proxy->closed) return false;
  if (!self->rang) {
    arx_ring_from_host(proxy, ARX_SCATTER, 1, SMALL_BLOCK);
    arx_ring_from_host(proxy, ARX_GATHER, 1, SMALL_BLOCK);
    self->rang = true;
  }
  if (arx_host_rounds_arrived(proxy, ARX_SCATTER) &&
      (self->sample ? arx_probe_advance(&self->probe, self->sample)
                    : arx_host_rounds_arrived(proxy, ARX_GATHER))) {
    atomic_store(&self->done, true);
  }
  return true;
}

/* The proxy's own time limit ends the wait. The first kernel's doorbells give the last slots back. */
arx_status arx_probe_at_creation(arx_proxy *proxy, bool measure, arx_sample *sample) {
  first_probe self = {.poller.poll = poll_first, .probe.proxy = proxy, .sample = measure ? sample : NULL};
  arx_poller_add(&self.poller);
  arx_fabric_wake();
  while (!atomic_load(&self.done) && arx_proxy_status(proxy) == ARX_OK) arx_sleep(500 * ARX_US);
  arx_poller_remove(&self.poller);
  return arx_proxy_status(proxy);
}
