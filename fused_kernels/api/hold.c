#include "fused_kernels/api/hold.h"

#include <pthread.h>
#include <unistd.h>

#define ROW(queued, refused, passed, failed, begins, ends)                                          \
  {                                                                                                 \
    ARX_HOLD_##queued, ARX_HOLD_##refused, ARX_HOLD_##passed, ARX_HOLD_##failed, ARX_HOLD_##begins, \
        ARX_HOLD_##ends                                                                             \
  }

// clang-format off
static const arx_hold_state transitions[ARX_HOLD_STATES][ARX_HOLD_EVENTS] = {
    /*                             call queued   call refused  check passed  check failed  teardown      teardown ends */
    [ARX_HOLD_UNUSED]       = ROW(UNCHECKED,    REFUSED,      CHECKED,      REPORTED,     UNUSED,       UNUSED),
    [ARX_HOLD_UNCHECKED]    = ROW(UNCHECKED,    REFUSED,      CHECKED,      REPORTED,     UNCHECKED,    UNCHECKED),
    [ARX_HOLD_CHECKED]      = ROW(CHECKED,      REPORTED,     CHECKED,      REPORTED,     CHECKED,      CHECKED),
    [ARX_HOLD_REFUSED]      = ROW(REFUSED,      REFUSED,      REPORTED,     REPORTED,     TEARING_DOWN, REFUSED),
    [ARX_HOLD_REPORTED]     = ROW(REPORTED,     REPORTED,     REPORTED,     REPORTED,     TEARING_DOWN, REPORTED),
    [ARX_HOLD_TEARING_DOWN] = ROW(TEARING_DOWN, TEARING_DOWN, TEARING_DOWN, TEARING_DOWN, TEARING_DOWN, TORN_DOWN),
    [ARX_HOLD_TORN_DOWN]    = ROW(TORN_DOWN,    TORN_DOWN,    TORN_DOWN,    TORN_DOWN,    TEARING_DOWN, TORN_DOWN),
};
// clang-format on

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static arx_hold *holds;

/* Takes the lock. Returns false in a forked child, which has no kernels and cannot trust the lock. */
static bool begin_change(const arx_hold *hold) {
  return hold->owner == getpid() && pthread_mutex_lock(&lock) == 0;
}

/* Works out every communicator's limit anew, and unlocks. */
static void end_change(void) {
  bool some[ARX_HOLD_STATES] = {false};
  for (const arx_hold *hold = holds; hold; hold = hold->next) some[hold->state] = true;
  bool checks_all = !some[ARX_HOLD_UNCHECKED] && !some[ARX_HOLD_REFUSED];
  bool recovering = checks_all && some[ARX_HOLD_TEARING_DOWN];
  bool may_recover = recovering || (checks_all && (some[ARX_HOLD_REPORTED] || some[ARX_HOLD_TORN_DOWN]));
  /* Below, `>=` selects TEARING_DOWN and TORN_DOWN. */
  for (const arx_hold *hold = holds; hold; hold = hold->next) {
    uint64_t ns = may_recover ? hold->long_ns : hold->short_ns;
    if (!hold->enforced && (recovering || hold->state >= ARX_HOLD_TEARING_DOWN)) ns = 0;
    __atomic_store_n(hold->limit_ns, ns, __ATOMIC_RELAXED); /* read by hold() in device/round.cuh */
  }
  pthread_mutex_unlock(&lock);
}

void arx_hold_start(arx_hold *hold, uint64_t *limit_ns) {
  hold->limit_ns = limit_ns;
  hold->owner = getpid();
  pthread_mutex_lock(&lock);
  hold->next = holds;
  holds = hold;
  end_change();
}

void arx_hold_stop(arx_hold *hold) {
  if (!begin_change(hold)) return;
  arx_hold **at = &holds;
  while (*at != hold) at = &(*at)->next;
  *at = hold->next;
  end_change();
}

arx_hold_state arx_hold_notify(arx_hold *hold, arx_hold_event event) {
  arx_hold_state state = __atomic_load_n(&hold->state, __ATOMIC_RELAXED);
  if (transitions[state][event] == state || !begin_change(hold)) return state;
  state = transitions[hold->state][event];
  __atomic_store_n(&hold->state, state, __ATOMIC_RELAXED);
  end_change();
  return state;
}

void arx_hold_enforce(arx_hold *hold, bool enforced) {
  if (!begin_change(hold)) return;
  hold->enforced = enforced;
  end_change();
}

void arx_hold_release(arx_hold *hold) {
  if (!begin_change(hold)) return;
  hold->short_ns = hold->long_ns = 0;
  end_change();
}
