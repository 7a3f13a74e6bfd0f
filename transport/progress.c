#include "transport/progress.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "transport/discovery.h"
#include "transport/lane.h"

enum { EVENTS = 64, SPINS_PER_YIELD = 64 };
#define LOOK_EVERY (200 * ARX_US) /* at the sockets, while spinning */
#define WARM_NAP (200 * ARX_US)

static pthread_t thread;
static atomic_bool stopping;

static pthread_mutex_t poller_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int poller_waiters;
static _Atomic(arx_poller *) pollers;

static void lock_pollers(void) {
  atomic_fetch_add(&poller_waiters, 1);
  pthread_mutex_lock(&poller_lock);
  atomic_fetch_sub(&poller_waiters, 1);
}

void arx_poller_add(arx_poller *poller) {
  lock_pollers();
  poller->next = pollers;
  pollers = poller;
  pthread_mutex_unlock(&poller_lock);
  arx_fabric_wake();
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

/* Waits for a socket, a wake-up or the next timer. state.c has the other half of the wake-up protocol. */
static void rest(arx_fabric *f, uint64_t now) {
  bool naps = pollers || now < atomic_load(&f->warm_until);
  atomic_store(&f->thread_state, naps ? ARX_NAPPING : ARX_ASLEEP);
  uint64_t until = atomic_load(&f->due), nap = pollers ? f->config.nap : WARM_NAP;
  if ((pollers || now < atomic_load(&f->warm_until)) && now + nap < until) until = now + nap;
  if (until > now && now >= atomic_load(&f->hot_until)) {
    struct timespec span = arx_timespec(until - now);
    ppoll(&(struct pollfd){.fd = f->epoll_fd, .events = POLLIN}, 1, &span, NULL);
  }
  atomic_store(&f->thread_state, ARX_SPINNING);
}

static void handle(arx_fabric *f, const struct epoll_event *event) {
  arx_source source = (arx_source)(event->data.u64 >> 32);
  uint32_t index = (uint32_t)event->data.u64;
  if (source == ARX_ON_WAKE) {
    eventfd_read(f->wake_fd, &(eventfd_t){0});
  } else if (source != ARX_ON_LANE) {
    arx_discovery_event(f, source, index);
  } else {
    arx_lane *lane = arx_lane_any(f, index);
    if (!lane || arx_lane_must_wait(lane)) return; /* epoll reports it again */
    arx_socket_flush(&lane->socket);
    arx_lane_read(lane);
  }
}

static void read_ports(arx_fabric *f, arx_link_choice link) {
  arx_ports ports;
  arx_error device_is_gone;
  arx_ports_scan_with(&f->config.ports, link, &ports, &device_is_gone);
  arx_lock(f);
  arx_discovery_update(f, &ports);
  arx_unlock(f);
}

static bool serve(arx_fabric *f, const struct epoll_event *events, int count) {
  arx_lock(f);
  for (int i = 0; i < count; i++) handle(f, &events[i]);
  bool ticks = f->now >= atomic_load(&f->due);
  if (ticks) arx_tick(f);
  bool any = arx_work(f), scans = ticks && arx_discovery_wants_scan(f);
  arx_link_choice link = arx_discovery_link(f);
  arx_unlock(f);
  if (scans) read_ports(f, link);
  return any;
}

static void *run(void *argument) {
  arx_fabric *f = argument;
  uint64_t look_at = 0;
  unsigned caller_polls = 0, idle_spins = 0;
  for (bool busy = false; !atomic_load_explicit(&stopping, memory_order_relaxed);) {
    uint64_t now = arx_now();
    bool hot = !f->config.nap || now < atomic_load_explicit(&f->hot_until, memory_order_relaxed);
    if (!busy && !hot) {
      rest(f, now);
      now = look_at = arx_now();
    }
    struct epoll_event events[EVENTS];
    int count = 0;
    if (now >= look_at) {
      count = epoll_wait(f->epoll_fd, events, EVENTS, 0);
      look_at = now + LOOK_EVERY;
    }
    unsigned polls = atomic_load_explicit(&f->caller_polls, memory_order_relaxed);
    bool caller_is_polling = polls != caller_polls;
    caller_polls = polls;
    if (count > 0 || now >= atomic_load_explicit(&f->due, memory_order_relaxed))
      busy = serve(f, events, count) && !caller_is_polling;
    else
      busy = !caller_is_polling && arx_try_work(f, now);
    if (run_pollers(now)) arx_keep_hot(f, now);
    idle_spins = busy ? 0 : idle_spins + 1;
    if (hot && (caller_is_polling || idle_spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)) sched_yield();
  }
  return NULL;
}

arx_status arx_thread_start(arx_fabric *f, arx_error *error) {
  sigset_t all, before; /* the host's signals are for the host's threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  errno = pthread_create(&thread, NULL, run, f);
  arx_status status =
      errno ? arx_fail(error, ARX_ERROR_SYSTEM, "cannot start the progress thread: %m") : ARX_OK;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!status) pthread_setname_np(thread, "arx-fabric");
  return status;
}

void arx_thread_stop(arx_fabric *f) {
  atomic_store(&stopping, true);
  eventfd_write(f->wake_fd, 1);
  pthread_join(thread, NULL);
}
