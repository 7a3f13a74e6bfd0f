#include "transport/common/context.h"

#include <string.h>

enum { LOCK_SPINS = 2000 };

/* Spins before it blocks: the lock is mostly held for under a microsecond, far less than a sleep and a
 * wake-up. */
void arx_lock(arx_context *c) {
  if (pthread_mutex_trylock(&c->lock)) {
    atomic_fetch_add_explicit(&c->waiters, 1, memory_order_relaxed);
    int spins = 0;
    while (spins < LOCK_SPINS && pthread_mutex_trylock(&c->lock)) spins++;
    if (spins == LOCK_SPINS) pthread_mutex_lock(&c->lock);
    atomic_fetch_sub_explicit(&c->waiters, 1, memory_order_relaxed);
  }
  c->now = c->host.now();
}

/* arx_tick_by, arx_keep_polling and arx_keep_spinning each store a time and then load thread_state. The
 * progress thread stores thread_state and then loads the times (wait_for_work in transport/threads.c). All
 * these accesses are sequentially consistent, so one side sees the other, and no wake-up is lost. */

void arx_tick_by(arx_context *c, uint64_t when) {
  if (when >= atomic_load(&c->due)) return;
  atomic_store(&c->due, when);
  if (atomic_load(&c->thread_state) != ARX_SPINNING) c->host.wake();
}

bool arx_pass_is_long(const arx_context *c) { return c->host.now() > c->now + c->config.lane_timeout / 16; }

void arx_keep_polling(arx_context *c) {
  if (atomic_load_explicit(&c->poll_until, memory_order_relaxed) > c->now + ARX_POLL_TIME - ARX_TICK) return;
  atomic_store(&c->poll_until, c->now + ARX_POLL_TIME);
  if (atomic_load(&c->thread_state) == ARX_ASLEEP) c->host.wake();
}

void arx_keep_spinning(arx_context *c, uint64_t now) {
  if (atomic_load_explicit(&c->spin_until, memory_order_relaxed) > now + c->config.spin - c->config.spin / 8)
    return;
  atomic_store(&c->spin_until, now + c->config.spin);
  if (atomic_load(&c->thread_state) != ARX_SPINNING) c->host.wake();
}

void arx_emit_once(arx_context *c, const arx_event *event) {
  uint64_t hash = arx_hash(event->text, strlen(event->text));
  for (size_t i = 0; i < c->emitted_count; i++)
    if (c->emitted[i] == hash) return;
  if (c->emitted_count == ARX_MAX_ONCE_EVENTS) {
    if (c->now < c->last_emitted_at + ARX_ONCE_EVENTS_PAUSE) return;
    c->emitted_count = 0;
  }
  c->last_emitted_at = c->now;
  c->emitted[c->emitted_count++] = hash;
  arx_emit(event);
}
