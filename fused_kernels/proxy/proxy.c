#include "fused_kernels/proxy/proxy.h"

#include <string.h>

#include "base/clock.h"
#include "fused_kernels/proxy/failure.h"
#include "fused_kernels/schedule/coding.h"

/* A proxy that has been idle for QUIET_AFTER watches its doorbells as closely as ever, but its flows only
 * every QUIET_PERIOD, so that idle communicators do not slow the busy one. */
#define QUIET_AFTER (100 * ARX_MS)
#define QUIET_PERIOD (50 * ARX_US)
#define STOPPED_AFTER (5 * ARX_SECOND)
#define AUDIT_PERIOD ARX_MS

/* NOLINTBEGIN(bugprone-macro-parentheses): `live` is a name that it declares */
#define EACH_LEG(live, track) \
  for (arx_live_leg *live = (track)->legs; live < (track)->legs + (track)->leg_count; live++)
/* NOLINTEND(bugprone-macro-parentheses) */

static char *slot_of(const arx_proxy *proxy, const arx_track *track, const arx_live_leg *live,
                     uint64_t round) {
  return arx_slot(&proxy->site, track->exchange, live->leg.place, round);
}

static const arx_doorbell *doorbell_of(const arx_proxy *proxy, const arx_track *track, uint64_t round) {
  return &proxy->site.signals->doorbells[track->exchange][round % ARX_SLOTS];
}

/* ---- From the kernel ---- */

/* Every round has a doorbell of its own, so none is lost while this thread is away. */
static bool read_doorbells(arx_proxy *proxy, arx_track *track) {
  uint64_t before = track->rung;
  for (;; track->rung++) {
    const arx_doorbell *doorbell = doorbell_of(proxy, track, track->rung);
    /* Pairs with the release in the kernel's ring(). */
    if (__atomic_load_n(&doorbell->ready, __ATOMIC_ACQUIRE) != track->rung + 1) return track->rung != before;
    size_t slot = track->rung % ARX_SLOTS;
    track->rounds[slot].label = doorbell->label;
    track->rounds[slot].length = doorbell->length & ~ARX_UNEVEN;
    track->rounds[slot].uneven = doorbell->length & ARX_UNEVEN;
    if (track->rounds[slot].uneven)
      memcpy(track->rounds[slot].packs, doorbell->packs, sizeof doorbell->packs);
    track->consumed = arx_max(track->consumed, doorbell->first);
    track->launches[(doorbell->label.signature >> ARX_KERNEL_SHIFT) % ARX_KERNEL_CODES] +=
        doorbell->first == track->rung;
  }
}

static bool read_consumed(const arx_proxy *proxy, arx_track *track) {
  uint64_t before = track->consumed;
  /* Pairs with the release in the kernel's give_back(). */
  while (track->consumed < track->arrived &&
         __atomic_load_n(&doorbell_of(proxy, track, track->consumed)->consumed, __ATOMIC_ACQUIRE) >
             track->consumed) {
    track->consumed++;
  }
  return track->consumed != before;
}

/* ---- The flows ---- */

static void lose(arx_proxy *proxy, arx_live_leg *live) {
  live->gone = true;
  arx_judge_flow(proxy, live);
}

static bool reap(arx_proxy *proxy, arx_live_leg *live) {
  uint64_t before = live->done;
  for (; live->done < live->posted && !live->gone; live->done++) {
    size_t slot = live->done % ARX_SLOTS;
    arx_status status = arx_test(live->requests[slot], &live->received[slot]);
    if (status == ARX_OK) continue;
    if (status == ARX_AGAIN) break;
    lose(proxy, live);
    return true;
  }
  return live->done != before;
}

static arx_status send_next(const arx_proxy *proxy, const arx_track *track, arx_live_leg *live) {
  size_t slot = live->posted % ARX_SLOTS;
  char *block = slot_of(proxy, track, live, live->posted);
  size_t bytes = 0;
  if (live->leg.after != ARX_DOORBELL) {
    bytes = track->legs[live->leg.after].received[slot];
  } else {
    size_t length = track->rounds[slot].length;
    int destination = live->leg.destination == ARX_EVERYONE ? 0 : live->leg.destination;
    if (track->rounds[slot].uneven) length = (size_t)track->rounds[slot].packs[destination] * ARX_PACK;
    const arx_label own = track->rounds[slot].label;
    char *label = block + length;
    bytes = length + sizeof(arx_label);
    /* A gathered block has several sends. The first writes the label, while no NIC is reading it. */
    if (track->exchange == ARX_SCATTER || memcmp(label, &own, sizeof own) != 0)
      memcpy(label, &own, sizeof own);
  }
  return arx_send(live->flow, block, bytes, live->region, &live->requests[slot]);
}

static bool pump_send(arx_proxy *proxy, const arx_track *track, arx_live_leg *live) {
  uint64_t due = live->leg.after == ARX_DOORBELL ? track->rung : track->legs[live->leg.after].done;
  if (live->done == due) return false;
  uint64_t before = live->posted;
  while (live->posted < due && !live->gone) {
    arx_status status = send_next(proxy, track, live);
    if (status == ARX_AGAIN) break;
    if (status == ARX_OK) {
      live->posted++;
    } else {
      lose(proxy, live);
    }
  }
  /* A peer that has left wants nothing more. If it was needed, its own blocks will be missed. */
  if (live->gone) live->posted = live->done = due;
  return live->gone || live->posted != before || reap(proxy, live);
}

/* A slot takes a new block once the kernel has read the old one, and every send of it has ended. */
static uint64_t first_occupied(const arx_track *track, const arx_live_leg *receive) {
  uint64_t round = receive->leg.delivers ? arx_min(track->arrived, track->consumed) : receive->done;
  const arx_live_leg *end = track->legs + track->leg_count;
  for (const arx_live_leg *send = receive + 1; send < end && send->leg.sends; send++) {
    round = arx_min(round, send->done);
  }
  return round;
}

/* While a small call waits, the offers of new receives would hold up its blocks. So they wait until it has
 * arrived and the wire is idle, unless the sender is running short. */
static void post_receives(arx_proxy *proxy, arx_track *track) {
  bool hurried = track->rung == track->arrived + 1;
  track->owes_receives = false;
  EACH_LEG(live, track) {
    if (live->leg.sends) continue;
    uint64_t due = first_occupied(track, live) + ARX_SLOTS;
    if (hurried && live->posted - live->done > ARX_SLOTS / 2) due = live->posted;
    for (; live->posted < due && !live->gone; live->posted++) {
      char *slot = slot_of(proxy, track, live, live->posted);
      arx_status status = arx_recv(live->flow, slot, proxy->site.stride, live->region,
                                   &live->requests[live->posted % ARX_SLOTS]);
      if (status == ARX_OK) continue;
      /* Blocks that came before the flow ended still count, so those are reaped first. */
      if (status != ARX_AGAIN && live->done == live->posted) lose(proxy, live);
      track->owes_receives = true;
      break;
    }
    if (live->gone && live->done < track->rung) arx_fail_deserted(proxy, track, live);
  }
}

/* ---- To the kernel ---- */

static arx_label received_label(const arx_proxy *proxy, const arx_track *track, const arx_live_leg *live,
                                uint64_t round) {
  arx_label label = {0};
  size_t bytes = live->received[round % ARX_SLOTS];
  if (bytes >= sizeof label) {
    memcpy(&label, slot_of(proxy, track, live, round) + bytes - sizeof label, sizeof label);
  }
  return label;
}

static bool blocks_match(arx_proxy *proxy, const arx_track *track, uint64_t round) {
  arx_label mine = track->rounds[round % ARX_SLOTS].label;
  uint64_t length = track->rounds[round % ARX_SLOTS].length;
  bool coded = arx_is_coded(mine.signature);
  EACH_LEG(live, track) {
    if (!live->leg.delivers) continue;
    arx_label theirs = received_label(proxy, track, live, round);
    uint64_t bytes = live->received[round % ARX_SLOTS] - sizeof mine;
    if ((!coded && bytes != length) || memcmp(&mine, &theirs, sizeof mine) != 0) {
      arx_fail_mismatched(proxy, live->leg.origin, mine, theirs);
      return false;
    }
    if (!coded) continue;
    if (bytes < arx_coded_bytes(length, 0) || bytes > arx_most_coded_bytes(length)) {
      arx_fail_damaged(proxy, live->leg.origin, round);
      return false;
    }
    proxy->decoded_bytes += length;
    proxy->coded_bytes += bytes;
  }
  return true;
}

static void publish(arx_proxy *proxy, arx_track *track) {
  arx_arrivals *arrivals = &proxy->site.signals->arrived[track->exchange];
  uint64_t allowed = track->rung, landed = track->rung;
  EACH_LEG(live, track) {
    if (live->leg.delivers) landed = arx_min(landed, live->done);
    if (live->leg.sends && live->leg.after == ARX_DOORBELL) {
      allowed = arx_min(allowed, live->done + ARX_SEND_LAG);
    }
  }
  uint64_t before = track->arrived;
  while (track->arrived < arx_min(allowed, landed) && blocks_match(proxy, track, track->arrived))
    track->arrived++;
  if (track->arrived == before) return;
  track->waiting_since = 0;
  /* Pairs with the kernel's poll_host(). Only completions, which arx_test has seen, show that a block has
   * landed: nothing here relies on the order in which the NIC's writes reach memory. */
  __atomic_store_n(&arrivals->word, track->arrived, __ATOMIC_RELEASE);
  if (proxy->stages && track->exchange == ARX_GATHER) arx_stages_arrived(proxy->stages, track->arrived);
}

/* ---- The poller ---- */

static bool serve(arx_proxy *proxy, arx_track *track, bool rang, uint64_t now) {
  bool moved = rang;
  EACH_LEG(live, track) { moved |= live->leg.sends ? pump_send(proxy, track, live) : reap(proxy, live); }
  if (rang && proxy->stages && track->exchange == ARX_GATHER) {
    arx_stages_posted(proxy->stages, &proxy->site, track->rung - 1, now);
  }
  if (moved) publish(proxy, track);
  moved |= read_consumed(proxy, track);
  if (moved || track->owes_receives) post_receives(proxy, track);
  return moved;
}

/* Ranks whose calls differ may wait in different exchanges, where their labels would never meet. */
static void compare_across(arx_proxy *proxy, const arx_track *waiting, const arx_track *other) {
  arx_label mine = waiting->rounds[waiting->arrived % ARX_SLOTS].label;
  EACH_LEG(live, other) {
    if (!live->leg.delivers || live->done <= other->arrived) continue;
    arx_label theirs = received_label(proxy, other, live, other->arrived);
    if (theirs.call == mine.call && theirs.signature != mine.signature) {
      arx_fail_mismatched(proxy, live->leg.origin, mine, theirs);
    }
  }
}

/* The checks that can wait. SCATTER is first: a rank that is missing there holds up everyone's GATHER. */
static void audit(arx_proxy *proxy, uint64_t now) {
  uint64_t limit = atomic_load_explicit(&proxy->limit_ns, memory_order_relaxed);
  /* Pairs with arx_proxy_stop: the doorbells read below are then the last. */
  bool drained = atomic_load_explicit(&proxy->leaving, memory_order_acquire);
  for (int exchange = ARX_SCATTER; exchange >= ARX_GATHER; exchange--) {
    arx_track *track = &proxy->tracks[exchange];
    drained &=
        __atomic_load_n(&doorbell_of(proxy, track, track->rung)->ready, __ATOMIC_RELAXED) <= track->rung;
    EACH_LEG(live, track) {
      drained &= live->done >= track->rung;
      if (!live->leg.sends && !live->gone && live->done < arx_min(track->rung, live->posted))
        arx_await(live->requests[live->done % ARX_SLOTS]);
    }
    if (track->arrived == track->rung) continue;
    compare_across(proxy, track, &proxy->tracks[ARX_SCATTER - exchange]);
    /* A process that was stopped does not blame its peers for that time. */
    if (!track->waiting_since || now > proxy->audited_at + STOPPED_AFTER) track->waiting_since = now;
    if (limit && now > track->waiting_since + limit) arx_fail_timed_out(proxy, track);
  }
  if (drained) atomic_store(&proxy->drained, true);
  if (arx_halts() != proxy->halts) {
    arx_proxy_fail(proxy, ARX_ERROR_CUDA, "a failed call on another communicator has ended its CUDA context");
  }
  arx_proxy_status(proxy); /* takes the kernel's fault, if it raised one */
  proxy->audited_at = now;
}

/* The flows go first: once a kernel knows that it has failed, nothing protects the slots. */
static void shut_down(arx_proxy *proxy) {
  arx_error words;
  bool has_words = arx_parting_words(proxy, &words);
  for (int sends = 1; sends >= 0; sends--) {
    for (arx_track *track = proxy->tracks; track < proxy->tracks + ARX_EXCHANGES; track++) {
      EACH_LEG(live, track) {
        if (!live->flow || live->leg.sends != sends) continue;
        arx_flow_close(live->flow, has_words ? &words : NULL);
      }
    }
  }
  for (int exchange = 0; exchange < ARX_EXCHANGES && proxy->site.signals; exchange++) {
    __atomic_store_n(&proxy->site.signals->arrived[exchange].word,
                     proxy->tracks[exchange].arrived | ARX_FAILED, __ATOMIC_RELEASE);
  }
  proxy->closed = true;
}

bool arx_proxy_poll(arx_proxy *proxy, uint64_t now) {
  if (proxy->closed) {
    arx_follow_failed_kernels(proxy);
    return false;
  }
  arx_track *gather = &proxy->tracks[ARX_GATHER];
  arx_track *scatter = &proxy->tracks[ARX_SCATTER];
  bool gathers = read_doorbells(proxy, gather);
  bool scatters = read_doorbells(proxy, scatter);
  if (!gathers && !scatters && now > proxy->active_at + QUIET_AFTER &&
      now < proxy->looked_at + QUIET_PERIOD) {
    return false;
  }
  proxy->looked_at = now;

  if (atomic_load_explicit(&proxy->failed, memory_order_acquire)) {
    shut_down(proxy);
    return true;
  }

  bool active = serve(proxy, gather, gathers, now);
  active |= serve(proxy, scatter, scatters, now);
  active |= gather->arrived < gather->rung || scatter->arrived < scatter->rung;
  if (active) proxy->active_at = now;
  if (now > proxy->audited_at + AUDIT_PERIOD) audit(proxy, now);
  return active;
}

static bool poll_proxy(arx_poller *poller, uint64_t now) { return arx_proxy_poll((arx_proxy *)poller, now); }

void arx_proxy_start(arx_proxy *proxy) {
  proxy->halts = arx_halts();
  for (arx_track *track = proxy->tracks; track < proxy->tracks + ARX_EXCHANGES; track++) {
    post_receives(proxy, track);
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
      arx_proxy_fail(proxy, ARX_ERROR_TIMEOUT, "it had to leave before its last rounds were finished");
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
  if (proxy->site.signals && arx_proxy_status(proxy)) arx_follow_failed_kernels(proxy);
  return status;
}
