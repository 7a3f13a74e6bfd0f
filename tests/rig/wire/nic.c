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
#include "tests/rig/wire/pacing.h"
#include "tests/rig/wire/visit.h"

/* The thread holds the lock, and lets go only to rest or when somebody is waiting. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int waiting, asleep;
static queue *queues[QPS];
static int queue_count;
static bool naps;

static void enter(void) {
  waiting++;
  pthread_mutex_lock(&lock);
  waiting--;
}

static void pause_for(uint64_t nanoseconds) {
  pthread_mutex_unlock(&lock);
  if (nanoseconds) arx_sleep(nanoseconds);
  while (waiting) sched_yield();
  pthread_mutex_lock(&lock);
}

/* `asleep` and each queue's `posted` are sequentially consistent, so this or nic_wake sees the other. */
static void sleep_until_posted(void) {
  struct timespec limit = arx_timespec(20 * ARX_MS);
  asleep = 1;
  bool idle = true;
  for (int i = 0; i < queue_count; i++) idle &= queues[i]->executed == queues[i]->posted;
  pthread_mutex_unlock(&lock);
  if (idle) syscall(SYS_futex, &asleep, FUTEX_WAIT_PRIVATE, 1, &limit);
  asleep = 0;
  pthread_mutex_lock(&lock);
}

void nic_wake(void) {
  if (naps && asleep && atomic_exchange(&asleep, 0)) syscall(SYS_futex, &asleep, FUTEX_WAKE_PRIVATE, 1);
}

/* So that peers learn of a lost carrier while this end sends nothing. */
static void check_links(void) {
  uint64_t now = arx_now();
  for (int i = 0; i < queue_count; i++) device_check(device_of(queues[i]->ibv.context), now);
}

static void *run(void *unused) {
  enum { SPINS_BEFORE_SLEEP = 2000000, TURNS_BETWEEN_YIELDS = 1024 };
  pthread_setname_np(pthread_self(), "wire-nic");
  pthread_mutex_lock(&lock);
  for (unsigned idle = 0, turn = 0;; turn++) {
    progress most = IDLE;
    for (int i = 0; i < queue_count; i++) {
      progress made = deliver(queues[(i + turn) % queue_count]);
      if (made > most) most = made;
    }
    idle = most == IDLE ? idle + (idle <= SPINS_BEFORE_SLEEP) : 0;
    if (waiting) pause_for(0);
    if (naps && most == IDLE)
      sleep_until_posted();
    else if ((naps && most == BLOCKED) || idle > SPINS_BEFORE_SLEEP)
      pause_for(100 * ARX_US);
    else if (turn % TURNS_BETWEEN_YIELDS == 0)
      sched_yield();
    else
      continue;
    check_links();
  }
  return unused;
}

static void start(void) {
  const char *idle = getenv("WIRE_IDLE");
  naps = idle && !strcmp(idle, "nap");
  pacing_start();
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, run, NULL))
    fputs("wire: cannot start the NIC's thread\n", stderr);
  else
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void nic_add(queue *q) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  enter();
  queues[queue_count++] = q;
  pthread_mutex_unlock(&lock);
  nic_wake();
}

void nic_remove(queue *q) {
  enter();
  int i = 0;
  while (queues[i] != q) i++;
  queues[i] = queues[--queue_count];
  pthread_mutex_unlock(&lock);
}

void nic_fence(const struct ibv_pd *pd) {
  enter();
  for (int i = 0; i < queue_count; i++)
    if (queues[i]->ibv.pd == pd) visit_fence(queues[i]->own);
  pthread_mutex_unlock(&lock);
}
