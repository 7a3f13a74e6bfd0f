#include "tests/rig/wire/nic.h"

#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/rig/wire/delivery.h"
#include "tests/rig/wire/faults.h"
#include "tests/rig/wire/pacing.h"
#include "tests/rig/wire/parcels.h"
#include "tests/rig/wire/traffic.h"

/* The thread holds the lock, and lets go only to rest or when somebody is waiting. */
typedef struct nic {
  alignas(CACHE_LINE) pthread_mutex_t lock;
  _Atomic int waiting, asleep;
  bool started;
  int queue_count;
  queue *queues[QPS];
  courier courier;
} nic;

static nic nics[ROOTS];
static bool naps, thread_per_root;

static void configure(void) {
  const char *idle = getenv("WIRE_IDLE"), *threads = getenv("WIRE_THREADS");
  naps = idle && !strcmp(idle, "nap");
  thread_per_root = threads && strtol(threads, NULL, 10) == ROOTS;
  for (int i = 0; i < ROOTS; i++) pthread_mutex_init(&nics[i].lock, NULL);
  pacing_start();
  traffic_start();
}

static nic *nic_of(struct ibv_context *context) {
  return &nics[thread_per_root ? device_of(context)->root : 0];
}

static nic *enter(struct ibv_context *context) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, configure);
  nic *n = nic_of(context);
  n->waiting++;
  pthread_mutex_lock(&n->lock);
  n->waiting--;
  return n;
}

static void pause_for(nic *n, uint64_t nanoseconds) {
  pthread_mutex_unlock(&n->lock);
  if (nanoseconds) arx_sleep(nanoseconds);
  while (n->waiting) sched_yield();
  pthread_mutex_lock(&n->lock);
}

/* `asleep` and each queue's `posted` are sequentially consistent, so this or nic_wake sees the other. */
static void sleep_until_posted(nic *n) {
  struct timespec limit = arx_timespec(20 * ARX_MS);
  n->asleep = 1;
  bool idle = true;
  for (int i = 0; i < n->queue_count; i++) idle &= n->queues[i]->executed == n->queues[i]->posted;
  pthread_mutex_unlock(&n->lock);
  if (idle) syscall(SYS_futex, &n->asleep, FUTEX_WAIT_PRIVATE, 1, &limit);
  n->asleep = 0;
  pthread_mutex_lock(&n->lock);
}

void nic_wake(const queue *q) {
  if (!naps) return;
  nic *n = nic_of(q->ibv.context);
  if (n->asleep && atomic_exchange(&n->asleep, 0)) syscall(SYS_futex, &n->asleep, FUTEX_WAKE_PRIVATE, 1);
}

/* The links are checked so that peers learn of a lost carrier while this end sends nothing. */
static void keep_house(nic *n) {
  uint64_t now = arx_now();
  for (int i = 0; i < n->queue_count; i++) device_check(device_of(n->queues[i]->ibv.context), now);
  views_sweep(&n->courier.views, now);
}

static progress serve(nic *n, unsigned turn) {
  progress most = IDLE;
  for (int i = 0; i < n->queue_count; i++) {
    queue *q = n->queues[(i + turn) % n->queue_count];
    if (parcel_unpack(q->own)) most = MOVED;
    progress made = q->executed == q->posted ? IDLE : deliver(&n->courier, q);
    if (made > most) most = made;
  }
  return most;
}

static void *run(void *argument) {
  enum { SPINS_BEFORE_SLEEP = 2000000, TURNS_BETWEEN_YIELDS = 1024 };
  nic *n = argument;
  pthread_mutex_lock(&n->lock);
  n->courier.visitor = visitor_start();
  for (unsigned idle = 0, turn = 0;; turn++) {
    progress most = serve(n, turn);
    idle = most == IDLE ? idle + (idle <= SPINS_BEFORE_SLEEP) : 0;
    if (n->waiting) pause_for(n, 0);
    if (naps && most == IDLE)
      sleep_until_posted(n);
    else if ((naps && most == BLOCKED) || idle > SPINS_BEFORE_SLEEP)
      pause_for(n, 100 * ARX_US);
    else if (most == MOVED && shuffle_seed)
      pause_for(n, ARX_US); /* a reader gets to see the write half landed; a yield could cost a time slice */
    else if (turn % TURNS_BETWEEN_YIELDS == 0)
      sched_yield();
    else
      continue;
    keep_house(n);
  }
  return NULL;
}

static void start(nic *n) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  n->started = !pthread_create(&thread, NULL, run, n);
  if (n->started)
    pthread_detach(thread);
  else
    fputs("wire: cannot start the NIC's thread\n", stderr);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void nic_add(queue *q) {
  nic *n = enter(q->ibv.context);
  if (!n->started) start(n);
  q->own->spins = !naps;
  n->queues[n->queue_count++] = q;
  pthread_mutex_unlock(&n->lock);
  nic_wake(q);
}

void nic_remove(queue *q) {
  nic *n = enter(q->ibv.context);
  int i = 0;
  while (n->queues[i] != q) i++;
  n->queues[i] = n->queues[--n->queue_count];
  pthread_mutex_unlock(&n->lock);
}

void nic_fence(const struct ibv_pd *pd) {
  nic *n = enter(pd->context);
  for (int i = 0; i < n->queue_count; i++)
    if (n->queues[i]->ibv.pd == pd) visit_fence(n->queues[i]->own);
  pthread_mutex_unlock(&n->lock);
}
