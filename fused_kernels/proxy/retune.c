#include "fused_kernels/proxy/retune.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fused_kernels/proxy/failure.h"

/* Rests double from the first to the longest, so the attempts last a quarter of an hour: a model's loading.
 */
enum { MOST_ATTEMPTS = 64 };
#define FIRST_REST (250 * ARX_MS)
#define LONGEST_REST (16 * ARX_SECOND)
#define LATE_VOTE ARX_SECOND

/* Crosses the wire. */
typedef struct vote {
  arx_sample sample;
  uint64_t calls;
  uint64_t captured;
  uint64_t disturbed; /* by the communicator's own traffic */
} vote;

static_assert(sizeof(vote) % ARX_PACK == 0, "a block is whole packs");

static uint64_t rounds_of(const arx_proxy *proxy) {
  return proxy->tracks[ARX_GATHER].rung + proxy->tracks[ARX_SCATTER].rung;
}

static void rest(arx_retuner *self) {
  self->wake_at = arx_now() + arx_least(FIRST_REST << arx_least((uint64_t)self->attempts, 8), LONGEST_REST);
  atomic_store(&self->state, self->attempts < MOST_ATTEMPTS ? ARX_RESTING : ARX_RETIRED);
}

static void cast_vote(arx_retuner *self, const arx_sample *sample) {
  const arx_site *site = &self->proxy.site;
  pthread_mutex_lock(&self->lock);
  vote mine = {*sample, self->calls, self->captured, rounds_of(self->served) != self->served_rounds};
  atomic_store(&self->state, ARX_VOTING);
  pthread_mutex_unlock(&self->lock);
  memcpy(arx_slot(site, ARX_GATHER, site->rank, self->proxy.tracks[ARX_GATHER].rung), &mine, sizeof mine);
  arx_ring_from_host(&self->proxy, ARX_GATHER, 1, sizeof mine);
}

/* Every rank has the same votes, and so comes to the same end. */
static void count_votes(arx_retuner *self) {
  if (atomic_load(&self->holds_a_call)) arx_proxy_expect_call(self->served, false);
  const arx_site *site = &self->proxy.site;
  arx_sample samples[ARX_MAX_RANKS] = {0};
  bool agreed = true, captured = false;
  for (int rank = 0; rank < site->world; rank++) {
    vote theirs;
    memcpy(&theirs, arx_slot(site, ARX_GATHER, rank, self->proxy.tracks[ARX_GATHER].rung - 1), sizeof theirs);
    samples[rank] = theirs.sample;
    agreed &= theirs.calls == self->calls && !theirs.disturbed;
    captured |= theirs.captured;
  }
  arx_speed speed = arx_judge_speed(&self->network, samples);
  bool corrects = speed.sound && agreed && !captured;
  pthread_mutex_lock(&self->lock);
  if (corrects) arx_fit_tuning(&self->network, &speed, &self->tuning);
  self->attempts = corrects || captured ? MOST_ATTEMPTS : self->attempts + 1;
  rest(self);
  pthread_mutex_unlock(&self->lock);
  if (!corrects && self->attempts == MOST_ATTEMPTS) {
    arx_log(ARX_LOG_INFO, "rank %d of %d keeps its estimate of the links, because %s", site->rank,
            site->world, captured ? "a graph has been captured" : "they were never quiet");
  }
  if (!corrects) return;
  char words[256];
  arx_describe_tuning(&self->tuning, &speed, words, sizeof words);
  arx_log(ARX_LOG_INFO, "rank %d of %d has measured its links again: %s", site->rank, site->world, words);
}

/* Or a call would wait out a dead rank's time limit twice: here, and again once it is queued. */
static void watch_held_call(arx_retuner *self, uint64_t now) {
  uint64_t since = self->proxy.tracks[ARX_GATHER].waiting_since;
  if (since && now > since + LATE_VOTE && atomic_load(&self->holds_a_call))
    arx_proxy_expect_call(self->served, true);
}

static bool poll_retuner(arx_poller *poller, uint64_t now) {
  arx_retuner *self = (arx_retuner *)poller;
  arx_sample sample;
  /* Then a rank has left or is out of reach, and no later call can finish. */
  if (self->proxy.closed || self->served->closed) atomic_store(&self->state, ARX_RETIRED);
  switch (atomic_load(&self->state)) {
    case ARX_RESTING:
      if (now < self->wake_at) return false;
      self->probe = (arx_probe){.proxy = &self->proxy};
      self->served_rounds = rounds_of(self->served);
      atomic_store(&self->state, ARX_MEASURING);
      return true;
    case ARX_MEASURING:
      if (arx_probe_advance(&self->probe, &sample)) cast_vote(self, &sample);
      return true;
    case ARX_VOTING:
      watch_held_call(self, now);
      if (arx_host_rounds_arrived(&self->proxy, ARX_GATHER)) count_votes(self);
      return true;
    case ARX_RETIRED: break;
  }
  return false;
}

void arx_retune_start(arx_retuner *retuner) {
  rest(retuner);
  arx_proxy_start(&retuner->proxy);
  retuner->poller.poll = poll_retuner;
  arx_poller_add(&retuner->poller);
}

void arx_retune_stop(arx_retuner *retuner) {
  if (retuner->poller.poll) arx_poller_remove(&retuner->poller);
  retuner->poller.poll = NULL;
  atomic_store(&retuner->state, ARX_RETIRED);
  arx_proxy_fail(&retuner->proxy, ARX_ERROR_ABORTED, "it has stopped measuring");
  arx_proxy_stop(&retuner->proxy, 0);
}

arx_tuning arx_retune_next_call(arx_retuner *retuner, bool captured) {
  pthread_mutex_lock(&retuner->lock);
  while (atomic_load(&retuner->state) == ARX_VOTING) {
    atomic_store(&retuner->holds_a_call, true);
    pthread_mutex_unlock(&retuner->lock);
    arx_sleep(20 * ARX_US);
    pthread_mutex_lock(&retuner->lock);
  }
  atomic_store_explicit(&retuner->holds_a_call, false, memory_order_relaxed);
  retuner->calls++;
  retuner->captured |= captured;
  arx_tuning tuning = retuner->tuning;
  pthread_mutex_unlock(&retuner->lock);
  return tuning;
}

arx_tuning arx_retune_current(arx_retuner *retuner) {
  pthread_mutex_lock(&retuner->lock);
  arx_tuning tuning = retuner->tuning;
  pthread_mutex_unlock(&retuner->lock);
  return tuning;
}
