#include "transport/state.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>

enum { LOCK_SPINS = 2000 };

/* The lock is mostly held for under a microsecond, far less than it takes to sleep and be woken. */
void arx_lock(arx_fabric *f) {
  if (pthread_mutex_trylock(&f->lock)) {
    atomic_fetch_add_explicit(&f->waiters, 1, memory_order_relaxed);
    int spins = 0;
    while (spins < LOCK_SPINS && pthread_mutex_trylock(&f->lock)) spins++;
    if (spins == LOCK_SPINS) pthread_mutex_lock(&f->lock);
    atomic_fetch_sub_explicit(&f->waiters, 1, memory_order_relaxed);
  }
  f->now = arx_now();
}

void arx_unlock(arx_fabric *f) { pthread_mutex_unlock(&f->lock); }

/* Each of these stores a time and then loads thread_state; the progress thread stores thread_state and
 * then loads the times (rest in progress.c). All are sequentially consistent, so one side sees the other. */

void arx_remind(arx_fabric *f, uint64_t when) {
  if (when >= atomic_load(&f->due)) return;
  atomic_store(&f->due, when);
  if (atomic_load(&f->thread_state) != ARX_SPINNING) eventfd_write(f->wake_fd, 1);
}

bool arx_pass_is_long(const arx_fabric *f) { return arx_now() > f->now + f->config.lane_timeout / 16; }

void arx_keep_warm(arx_fabric *f) {
  if (atomic_load_explicit(&f->warm_until, memory_order_relaxed) > f->now + ARX_WARM - ARX_TICK) return;
  atomic_store(&f->warm_until, f->now + ARX_WARM);
  if (atomic_load(&f->thread_state) == ARX_ASLEEP) eventfd_write(f->wake_fd, 1);
}

void arx_keep_hot(arx_fabric *f, uint64_t now) {
  if (atomic_load_explicit(&f->hot_until, memory_order_relaxed) > now + f->config.spin - f->config.spin / 8)
    return;
  atomic_store(&f->hot_until, now + f->config.spin);
  if (atomic_load(&f->thread_state) != ARX_SPINNING) eventfd_write(f->wake_fd, 1);
}

bool arx_watch(arx_fabric *f, int operation, int fd, uint32_t events, arx_source source, uint32_t index) {
  struct epoll_event event = {events, {.u64 = (uint64_t)source << 32 | index}};
  return !epoll_ctl(f->epoll_fd, operation, fd, &event);
}

bool arx_random(void *bytes, size_t count) {
  ssize_t got;
  do got = getrandom(bytes, count, 0);
  while (got < 0 && errno == EINTR);
  return got == (ssize_t)count;
}

uint64_t arx_hash(const void *bytes, size_t count) { /* FNV-1a */
  uint64_t hash = UINT64_C(0xcbf29ce484222325);
  for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
  return hash;
}
