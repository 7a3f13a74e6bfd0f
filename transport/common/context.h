/* What the layers of one fabric share: the system interface (host.h), the settings, the lock and the timer.
 *
 * The lock guards the state of every layer, except for atomic fields. Every function in a layer's header is
 * called with it held, and only arx_flows_deliver releases it. A *pass* is one hold of the lock in which a
 * thread serves the fabric. A *tick* is a pass that also runs every layer's timers, at least every
 * ARX_TICK. */
#ifndef ARX_TRANSPORT_COMMON_CONTEXT_H
#define ARX_TRANSPORT_COMMON_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "transport/common/config.h"
#include "transport/common/events.def"
#include "transport/common/host.h"

/* The progress thread *spins* (never sleeps), *polls* (naps briefly between passes: ARX_NAPPING), or sleeps
 * until a socket or timer wakes it. After traffic it polls for ARX_POLL_TIME, and then sleeps. A sender that
 * has been idle for ARX_WAKE_AFTER sends ARX_MESSAGE_WAKE on the socket, which wakes the receiver without a
 * completion channel. */
#define ARX_POLL_TIME (500 * ARX_MS)
#define ARX_WAKE_AFTER (200 * ARX_MS)
#define ARX_TICK (100 * ARX_MS)

enum { ARX_MAX_ONCE_EVENTS = 256 };
#define ARX_ONCE_EVENTS_PAUSE (60 * ARX_SECOND)

typedef enum arx_thread_state { ARX_SPINNING, ARX_NAPPING, ARX_ASLEEP } arx_thread_state;

typedef struct arx_context {
  pthread_mutex_t lock;
  atomic_int waiters;  /* threads that want the lock; polling threads yield to them */
  uint64_t now;        /* read whenever the lock is taken */
  uint64_t paused_for; /* during a tick: how long this process was stopped before it, or 0 */
  arx_counter_set counters;
  arx_host host;
  arx_identity self;
  arx_config config;

  /* When the progress thread must run its timers, until when it polls, and until when it spins */
  _Atomic uint64_t due, poll_until, spin_until;
  _Atomic(arx_thread_state) thread_state;

  size_t emitted_count;
  uint64_t last_emitted_at;
  uint64_t emitted[ARX_MAX_ONCE_EVENTS]; /* hashes of the texts that arx_emit_once has emitted */
} arx_context;

void arx_lock(arx_context *c);
static inline void arx_unlock(arx_context *c) { pthread_mutex_unlock(&c->lock); }

/* Takes the lock, and releases it when the enclosing block ends, by whichever return. */
static inline void arx_unlock_scope(arx_context **c) { arx_unlock(*c); }
#define ARX_LOCK_SCOPE(c)                                               \
  arx_context *locked __attribute__((cleanup(arx_unlock_scope))) = (c); \
  arx_lock(locked)

/* Has the progress thread run its timers at `when`, or earlier. */
void arx_tick_by(arx_context *c, uint64_t when);

/* True once this pass has taken so long that new lanes must wait for the next, or the existing lanes would
 * miss their heartbeats. Making a lane pins memory and calls the firmware, which can be slow. */
bool arx_pass_is_long(const arx_context *c);

/* Moves a timestamp forward by the time for which this process was stopped: silence during that time says
 * nothing about its peers. A timestamp of 0 means unset, and stays 0. */
static inline void arx_skip_pause(const arx_context *c, uint64_t *time) {
  if (*time) *time = *time + c->paused_for < c->now ? *time + c->paused_for : c->now;
}

/* Keeps the progress thread polling for ARX_POLL_TIME, because there is traffic. */
void arx_keep_polling(arx_context *c);

/* Keeps the progress thread spinning, for traffic that no other thread serves. The lock need not be held. */
void arx_keep_spinning(arx_context *c, uint64_t now);

/* Emits the event, unless this function has emitted the same text before. After ARX_MAX_ONCE_EVENTS
 * different texts, it is silent for ARX_ONCE_EVENTS_PAUSE, so as not to flood the log, and starts afresh. */
void arx_emit_once(arx_context *c, const arx_event *event);

#endif
