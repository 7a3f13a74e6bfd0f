#include "fused_kernels/proxy/engine.h"

#include <string.h>

#include "base/clock.h"
#include "fused_kernels/proxy/failure.h"

/* An engine that has been idle for QUIET_AFTER watches its doorbells as closely as ever, but its flows only
 * every QUIET_PERIOD, so that idle communicators do not slow the busy one. */
#define QUIET_AFTER (100 * ARX_MS)
#define QUIET_PERIOD (50 * ARX_US)
#define AUDIT_PERIOD ARX_MS

/* NOLINTBEGIN(bugprone-macro-parentheses): `link` is a name that it declares */
#define EACH_LINK(link, track) \
  for (arx_link *link = (track)->links; link < (track)->links + (track)->link_count; link++)
/* NOLINTEND(bugprone-macro-parentheses) */

static char *slot_of(const arx_engine *engine, const arx_track *track, const arx_link *link, uint64_t round) {
  return arx_slot(&engine->site, track->exchange, link->leg.place, round);
}

static const arx_doorbell *doorbell_of(const arx_engine *engine, const arx_track *track, uint64_t round) {
  return &engine->site.signals->doorbells[track->exchange][round % ARX_SLOTS];
}

/* ---- From the kernel ---- */

/* Every round has a doorbell of its own, so none is lost while this thread is away. */
static bool read_doorbells(arx_engine *engine, arx_track *track) {
  uint64_t before = track->rung;
  for (;; track->rung++) {
    const arx_doorbell *doorbell = doorbell_of(engine, track, track->rung);
    /* Pairs with the release in the kernel's ring(). */
    if (__atomic_load_n(&doorbell->ready, __ATOMIC_ACQUIRE) != track->rung + 1) return track->rung != before;
    size_t slot = track->rung % ARX_SLOTS;
    track->rounds[slot].label = doorbell->label;
    track->rounds[slot].length = doorbell->length & ~ARX_UNEVEN;
    track->rounds[slot].uneven = doorbell->length & ARX_UNEVEN;
    if (track->rounds[slot].uneven)
      memcpy(track->rounds[slot].packs, doorbell->packs, sizeof doorbell->packs);
    track->consumed = arx_most(track->consumed, doorbell->first);
  }
}

static bool read_consumed(const arx_engine *engine, arx_track *track) {
  uint64_t before = track->consumed;
  /* Pairs with the release in the kernel's give_back(). */
  while (track->consumed < track->arrived &&
         __atomic_load_n(&doorbell_of(engine, track, track->consumed)->consumed, __ATOMIC_ACQUIRE) >
             track->consumed) {
    track->consumed++;
  }
  return track->consumed != before;
}

/* ---- The flows ---- */

static void lose(arx_engine *engine, arx_link *link) {
  link->gone = true;
  arx_judge_flow(engine, link);
}

static bool reap(arx_engine *engine, arx_link *link) {
  uint64_t before = link->done;
  for (; link->done < link->posted && !link->gone; link->done++) {
    size_t slot = link->done % ARX_SLOTS;
    arx_status status = arx_test(link->requests[slot], &link->received[slot]);
    if (status == ARX_OK) continue;
    if (status == ARX_AGAIN) break;
    lose(engine, link);
    return true;
  }
  return link->done != before;
}

static arx_status send_next(const arx_engine *engine, const arx_track *track, arx_link *link) {
  size_t slot = link->posted % ARX_SLOTS;
  char *block = slot_of(engine, track, link, link->posted);
  size_t bytes = 0;
  if (link->leg.after != ARX_DOORBELL) {
    bytes = track->links[link->leg.after].received[slot];
  } else {
    size_t length = track->rounds[slot].length;
    if (track->rounds[slot].uneven)
      length = (size_t)track->rounds[slot].packs[link->leg.destination] * ARX_PACK;
    char *label = block + length;
    bytes = length + sizeof(arx_label);
    /* A gathered block has several sends. The first writes the label, while no NIC is reading it. */
    if (track->exchange == ARX_SCATTER || memcmp(label, &track->rounds[slot].label, sizeof(arx_label)) != 0) {
      memcpy(label, &track->rounds[slot].label, sizeof(arx_label));
    }
  }
  return arx_send(link->flow, block, bytes, link->region, &link->requests[slot]);
}

static bool pump_send(arx_engine *engine, const arx_track *track, arx_link *link) {
  uint64_t due = link->leg.after == ARX_DOORBELL ? track->rung : track->links[link->leg.after].done;
  if (link->done == due) return false;
  uint64_t before = link->posted;
  while (link->posted < due && !link->gone) {
    arx_status status = send_next(engine, track, link);
    if (status == ARX_AGAIN) break;
    if (status == ARX_OK) {
      link->posted++;
    } else {
      lose(engine, link);
    }
  }
  /* A peer that has left wants nothing more. If it was needed, its own blocks will be missed. */
  if (link->gone) link->posted = link->done = due;
  return link->gone || link->posted != before || reap(engine, link);
}

/* A slot takes a new block once the kernel has read the old one and every send of it has ended. */
static uint64_t first_occupied(const arx_track *track, const arx_link *receive) {
  uint64_t round = receive->leg.delivers ? arx_least(receive->done, track->consumed) : receive->done;
  const arx_link *end = track->links + track->link_count;
  for (const arx_link *send = receive + 1; send < end && send->leg.sends; send++) {
    round = arx_least(round, send->done);
  }
  return round;
}

/* While a small call waits, the offers of new receives would hold up its blocks. So they wait until it has
 * arrived and the wire is idle, unless the sender is running short. */
static void post_receives(arx_engine *engine, arx_track *track) {
  bool hurried = track->rung == track->arrived + 1;
  track->owes_receives = false;
  EACH_LINK(link, track) {
    if (link->leg.sends) continue;
    uint64_t due = first_occupied(track, link) + ARX_SLOTS;
    if (hurried && link->posted - link->done > ARX_SLOTS / 2) due = link->posted;
    for (; link->posted < due && !link->gone; link->posted++) {
      arx_status status =
          arx_recv(link->flow, slot_of(engine, track, link, link->posted), engine->site.stride, link->region,
                   &link->requests[link->posted % ARX_SLOTS]);
      if (status == ARX_OK) continue;
      /* Blocks that came before the flow ended still count, so those are reaped first. */
      if (status != ARX_AGAIN && link->done == link->posted) lose(engine, link);
      track->owes_receives = true;
      break;
    }
    if (link->gone && link->done < track->rung) arx_fail_deserted(engine, track, link);
  }
}

/* ---- To the kernel ---- */

static arx_label received_label(const arx_engine *engine, const arx_track *track, const arx_link *link,
                                uint64_t round) {
  arx_label label = {0};
  size_t bytes = link->received[round % ARX_SLOTS];
  if (bytes >= sizeof label) {
    memcpy(&label, slot_of(engine, track, link, round) + bytes - sizeof label, sizeof label);
  }
  return label;
}

static bool blocks_match(arx_engine *engine, const arx_track *track, uint64_t round) {
  arx_label mine = track->rounds[round % ARX_SLOTS].label;
  uint64_t bytes = track->rounds[round % ARX_SLOTS].length + sizeof mine;
  EACH_LINK(link, track) {
    if (!link->leg.delivers) continue;
    arx_label theirs = received_label(engine, track, link, round);
    if (link->received[round % ARX_SLOTS] != bytes || memcmp(&mine, &theirs, sizeof mine) != 0) {
      arx_fail_mismatched(engine, link->leg.origin, mine, theirs);
      return false;
    }
  }
  return true;
}

static void publish(arx_engine *engine, arx_track *track) {
  uint64_t complete = track->rung;
  EACH_LINK(link, track) {
    if (link->leg.delivers) complete = arx_least(complete, link->done);
    if (link->leg.sends && link->leg.after == ARX_DOORBELL) {
      complete = arx_least(complete, link->done + ARX_SEND_LAG);
    }
  }
  uint64_t before = track->arrived;
  while (track->arrived < complete && blocks_match(engine, track, track->arrived)) track->arrived++;
  if (track->arrived == before) return;
  track->waiting_since = 0;
  /* Pairs with the acquire in the kernel's await(). arx_test has acquired the blocks from the NIC. */
  __atomic_store_n(&engine->site.signals->arrived[track->exchange].word, track->arrived, __ATOMIC_RELEASE);
  if (engine->stages) arx_stages_arrived(engine->stages);
}

/* ---- The poller ---- */

static bool serve(arx_engine *engine, arx_track *track, bool rang, uint64_t now) {
  bool moved = rang;
  EACH_LINK(link, track) { moved |= link->leg.sends ? pump_send(engine, track, link) : reap(engine, link); }
  if (rang && engine->stages && track->exchange == ARX_GATHER) {
    arx_stages_posted(engine->stages, &engine->site, track->rung - 1, now);
  }
  if (moved) publish(engine, track);
  moved |= read_consumed(engine, track);
  if (moved || track->owes_receives) post_receives(engine, track);
  return moved;
}

/* Ranks whose calls differ may wait in different exchanges, where their labels would never meet. */
static void compare_across(arx_engine *engine, const arx_track *waiting, const arx_track *other) {
  arx_label mine = waiting->rounds[waiting->arrived % ARX_SLOTS].label;
  EACH_LINK(link, other) {
    if (!link->leg.delivers || link->done <= other->arrived) continue;
    arx_label theirs = received_label(engine, other, link, other->arrived);
    if (theirs.call == mine.call && theirs.signature != mine.signature) {
      arx_fail_mismatched(engine, link->leg.origin, mine, theirs);
    }
  }
}

/* The checks that can wait. SCATTER is first: a rank that is missing there holds up everyone's GATHER. */
static void audit(arx_engine *engine, uint64_t now) {
  uint64_t limit = atomic_load_explicit(&engine->limit_ns, memory_order_relaxed);
  /* Pairs with arx_engine_stop: the doorbells read below are then the last. */
  bool drained = atomic_load_explicit(&engine->leaving, memory_order_acquire);
  for (int exchange = ARX_SCATTER; exchange >= ARX_GATHER; exchange--) {
    arx_track *track = &engine->tracks[exchange];
    drained &=
        __atomic_load_n(&doorbell_of(engine, track, track->rung)->ready, __ATOMIC_RELAXED) <= track->rung;
    EACH_LINK(link, track) { drained &= link->done >= track->rung; }
    if (track->arrived == track->rung) continue;
    compare_across(engine, track, &engine->tracks[ARX_SCATTER - exchange]);
    if (!track->waiting_since) track->waiting_since = now;
    if (limit && now > track->waiting_since + limit) arx_fail_timed_out(engine, track);
  }
  if (drained) atomic_store(&engine->drained, true);
  if (arx_halts() != engine->halts) {
    arx_engine_fail(engine, ARX_ERROR_CUDA,
                    "a failed call on another communicator has ended its CUDA context");
  }
  arx_engine_status(engine); /* takes the kernel's fault, if it raised one */
  engine->audited_at = now;
}

/* The flows go first: once a kernel knows that it has failed, nothing protects the slots. */
static void shut_down(arx_engine *engine) {
  arx_error words;
  bool has_words = arx_parting_words(engine, &words);
  for (int sends = 1; sends >= 0; sends--) {
    for (arx_track *track = engine->tracks; track < engine->tracks + ARX_EXCHANGES; track++) {
      EACH_LINK(link, track) {
        if (!link->flow || link->leg.sends != sends) continue;
        arx_flow_close(link->flow, has_words ? &words : NULL);
      }
    }
  }
  for (int exchange = 0; exchange < ARX_EXCHANGES && engine->site.signals; exchange++) {
    __atomic_store_n(&engine->site.signals->arrived[exchange].word,
                     engine->tracks[exchange].arrived | ARX_FAILED, __ATOMIC_RELEASE);
  }
  engine->closed = true;
}

bool arx_engine_poll(arx_engine *engine, uint64_t now) {
  if (engine->closed) {
    arx_follow_failed_kernels(engine);
    return false;
  }
  arx_track *gather = &engine->tracks[ARX_GATHER];
  arx_track *scatter = &engine->tracks[ARX_SCATTER];
  bool gathers = read_doorbells(engine, gather);
  bool scatters = read_doorbells(engine, scatter);
  if (!gathers && !scatters && now > engine->active_at + QUIET_AFTER &&
      now < engine->looked_at + QUIET_PERIOD) {
    return false;
  }
  engine->looked_at = now;

  uint64_t fail_at = atomic_load_explicit(&engine->fail_at, memory_order_relaxed);
  if (fail_at && gather->rung + scatter->rung >= fail_at) {
    arx_engine_fail(engine, ARX_ERROR_SYSTEM, "ARX_FAIL_AFTER asked for a failure at this exchange");
  }
  if (atomic_load_explicit(&engine->failed, memory_order_acquire)) {
    shut_down(engine);
    return true;
  }

  bool active = serve(engine, gather, gathers, now);
  active |= serve(engine, scatter, scatters, now);
  active |= gather->arrived < gather->rung || scatter->arrived < scatter->rung;
  if (active) engine->active_at = now;
  if (now > engine->audited_at + AUDIT_PERIOD) audit(engine, now);
  return active;
}

static bool poll_engine(arx_poller *poller, uint64_t now) {
  return arx_engine_poll((arx_engine *)poller, now);
}

void arx_engine_start(arx_engine *engine) {
  engine->halts = arx_halts();
  for (arx_track *track = engine->tracks; track < engine->tracks + ARX_EXCHANGES; track++) {
    post_receives(engine, track);
  }
  engine->poller.poll = poll_engine;
  engine->polling = true;
  arx_poller_add(&engine->poller);
}

static arx_status drain(arx_engine *engine, uint64_t limit_ns) {
  uint64_t deadline = arx_now() + limit_ns;
  atomic_store(&engine->leaving, true);
  while (!atomic_load(&engine->drained) && arx_engine_status(engine) == ARX_OK) {
    if (arx_now() > deadline) {
      arx_engine_fail(engine, ARX_ERROR_TIMEOUT, "it had to leave before its last rounds were finished");
      return ARX_ERROR_TIMEOUT;
    }
    arx_sleep(100 * ARX_US);
  }
  return ARX_OK;
}

arx_status arx_engine_stop(arx_engine *engine, uint64_t limit_ns) {
  arx_status status = ARX_OK;
  if (engine->polling) {
    status = drain(engine, limit_ns);
    arx_poller_remove(&engine->poller);
    engine->polling = false;
  }
  if (!engine->closed) shut_down(engine);
  if (engine->site.signals && arx_engine_status(engine)) arx_follow_failed_kernels(engine);
  return status;
}
