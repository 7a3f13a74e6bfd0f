#include "tests/rig/wire/visit.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/rig/wire/copy.h"

#define VISITOR_NAME "wire-nic"
#define RECALL_SIGNAL (SIGRTMAX - 3)

struct visitor {
  alignas(CACHE_LINE) _Atomic pid_t thread;
  uint32_t visits;
  _Atomic(endpoint *) copying; /* where to, while `escape` is good */
  sigjmp_buf escape;
};

static visitor visitors[ROOTS];

/* A signature is the thread's id in the upper half, and a count of its visits in the lower. */
static pid_t thread_of(uint64_t signature) { return (pid_t)(signature >> 32); }

static void on_recall(int signal) {
  (void)signal;
  for (visitor *v = visitors; v < visitors + ROOTS; v++) {
    const endpoint *host = v->thread == gettid() ? v->copying : NULL;
    if (host && !host->window[1]) siglongjmp(v->escape, 1);
  }
}

visitor *visitor_start(void) {
  static _Atomic int started;
  visitor *v = &visitors[started++];
  v->thread = gettid();
  pthread_setname_np(pthread_self(), VISITOR_NAME);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, RECALL_SIGNAL);
  sigaction(RECALL_SIGNAL, &(struct sigaction){.sa_handler = on_recall, .sa_flags = SA_NODEFER | SA_RESTART},
            NULL);
  pthread_sigmask(SIG_UNBLOCK, &one, NULL);
  return v;
}

bool visit_begin(visitor *v, endpoint *host) {
  uint64_t nobody = 0;
  return atomic_compare_exchange_strong(&host->visitor, &nobody, (uint64_t)v->thread << 32 | ++v->visits);
}

void visit_aim(endpoint *host, uint64_t address, uint64_t bytes) {
  atomic_store_explicit(&host->window[0], address, memory_order_relaxed);
  host->window[1] = bytes;
}

static ssize_t copy_mapped(visitor *v, endpoint *host, char *far, const struct iovec *near, int pieces,
                           bool read) {
  volatile ssize_t bytes = 0;
  if (!sigsetjmp(v->escape, 0)) {
    atomic_store_explicit(&v->copying, host, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    if (host->window[1]) bytes = (ssize_t)copy_pieces(far, near, pieces, read);
  }
  atomic_store_explicit(&v->copying, NULL, memory_order_release);
  return bytes;
}

ssize_t visit_copy(visitor *v, endpoint *host, char *mapped, const struct iovec *near, int pieces,
                   bool read) {
  /* Not the C library's wrapper, which a thread sanitizer would see; copy.h says why it must not. */
  ssize_t bytes = mapped ? copy_mapped(v, host, mapped, near, pieces, read)
                         : syscall(read ? SYS_process_vm_readv : SYS_process_vm_writev, host->pid, near,
                                   pieces, host->window, 1, 0);
  atomic_thread_fence(memory_order_seq_cst); /* for a receiver that polls the data itself */
  return bytes;
}

void visit_end(endpoint *host) { atomic_store_explicit(&host->visitor, 0, memory_order_release); }

static bool is_stopped_or_gone(pid_t thread) {
  char text[128];
  snprintf(text, sizeof text, "/proc/%d/stat", thread);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return process_is_gone(thread);
  ssize_t length = read(fd, text, sizeof text - 1);
  close(fd);
  text[length > 0 ? length : 0] = 0;
  const char *name_end = strrchr(text, ')');
  return name_end && strchr("TtZX", name_end[2]);
}

/* A visitor that was killed leaves its signature behind, and the id may be another program's by now. */
static void recall(pid_t thread) {
  char text[32];
  snprintf(text, sizeof text, "/proc/%d/comm", thread);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  static const char name[] = VISITOR_NAME "\n";
  bool is_nic = read(fd, text, sizeof text) == sizeof name - 1 && !memcmp(text, name, sizeof name - 1);
  close(fd);
  if (is_nic) syscall(SYS_tkill, thread, RECALL_SIGNAL);
}

void visit_fence(endpoint *own) {
  uint64_t signature = own->visitor;
  if (!signature) return;
  own->window[1] = 0;
  pid_t thread = thread_of(signature);
  while (own->visitor == signature && !is_stopped_or_gone(thread)) usleep(10);
  if (own->visitor != signature) return;
  recall(thread);
  /* It may have been continued before the signal was sent. */
  while (own->visitor == signature && !is_stopped_or_gone(thread)) usleep(10);
}

bool visit_forget(endpoint *own) {
  uint64_t signature = own->visitor;
  return !signature || (process_is_gone(thread_of(signature)) &&
                        atomic_compare_exchange_strong(&own->visitor, &signature, 0));
}
