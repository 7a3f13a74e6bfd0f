/* The progress thread's loop. */
#include <sched.h>

#include "transport/common/linux.h"
#include "transport/state.h"
#include "transport/threads.h"

enum { SPINS_PER_YIELD = 64 };
#define LOOK_EVERY (200 * ARX_US) /* how often a spinning thread checks the sockets */
#define POLL_NAP (200 * ARX_US)

static pthread_mutex_t poller_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int poller_waiters;
static _Atomic(arx_poller *) pollers;

static void lock_pollers(void) {
  atomic_fetch_add(&poller_waiters, 1);
  pthread_mutex_lock(&poller_lock);
  atomic_fetch_sub(&poller_waiters, 1);
}

void arx_progress_add_poller(arx_poller *poller) {
  lock_pollers();
  poller->next = pollers;
  pollers = poller;
  pthread_mutex_unlock(&poller_lock);
}

void arx_poller_remove(arx_poller *poller) {
  lock_pollers();
  if (pollers == poller) pollers = poller->next;
  for (arx_poller *before = pollers; before; before = before->next)
    if (before->next == poller) before->next = poller->next;
  pthread_mutex_unlock(&poller_lock);
}

static bool run_pollers(uint64_t now) {
  if (!pollers || atomic_load_explicit(&poller_waiters, memory_order_relaxed)) return false;
  bool any = false;
  pthread_mutex_lock(&poller_lock);
  for (arx_poller *poller = pollers; poller; poller = poller->next) any |= poller->poll(poller, now);
  pthread_mutex_unlock(&poller_lock);
  return any;
}

/* Sleeps until a socket is ready, a wake-up comes or the next timer is due. common/context.c has the other
 * half of the wake-up protocol. */
static void wait_for_work(arx_context *c, uint64_t now) {
  bool naps = pollers || now < atomic_load(&c->poll_until);
  atomic_store(&c->thread_state, naps ? ARX_NAPPING : ARX_ASLEEP);
  uint64_t until = atomic_load(&c->due), nap = pollers ? c->config.nap : POLL_NAP;
  if ((pollers || now < atomic_load(&c->poll_until)) && now + nap < until) until = now + nap;
  if (until > now && now >= atomic_load(&c->spin_until)) arx_linux_wait(until - now);
  atomic_store(&c->thread_state, ARX_SPINNING);
}

void arx_progress_loop(arx_fabric *f, const _Atomic bool *stopping) {
  arx_context *c = &f->context;
  uint64_t look_at = 0;
  unsigned caller_polls = 0, idle_spins = 0;
  for (bool busy = false; !atomic_load_explicit(stopping, memory_order_relaxed);) {
    uint64_t now = arx_now();
    bool spinning = !c->config.nap || now < atomic_load_explicit(&c->spin_until, memory_order_relaxed);
    if (!busy && !spinning) {
      wait_for_work(c, now);
      now = look_at = arx_now();
    }
    arx_watch ready[ARX_READY_AT_ONCE];
    size_t count = 0;
    if (now >= look_at) {
      count = arx_linux_ready(ready);
      look_at = now + LOOK_EVERY;
    }
    unsigned polls = atomic_load_explicit(&f->caller_polls, memory_order_relaxed);
    bool caller_is_polling = polls != caller_polls;
    caller_polls = polls;
    if (count > 0 || now >= atomic_load_explicit(&c->due, memory_order_relaxed))
      busy = arx_fabric_serve(f, ready, count) && !caller_is_polling;
    else
      busy = !caller_is_polling && arx_fabric_try_work(f, now);
    if (run_pollers(now)) arx_keep_spinning(c, now);
    idle_spins = busy ? 0 : idle_spins + 1;
    if (spinning && (caller_is_polling || idle_spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)) sched_yield();
  }
}
