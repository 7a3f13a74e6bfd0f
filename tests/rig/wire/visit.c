#include "tests/rig/wire/visit.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A visitor is its thread's id in the upper half, and a count of its visits in the lower. */
static pid_t thread_of(uint64_t visitor) { return (pid_t)(visitor >> 32); }

bool visit_begin(endpoint *host) {
  static uint64_t thread;
  static uint32_t visits;
  if (!thread) thread = (uint64_t)gettid() << 32;
  uint64_t nobody = 0;
  return atomic_compare_exchange_strong(&host->visitor, &nobody, thread | ++visits);
}

void visit_aim(endpoint *host, uint64_t address, uint64_t bytes) {
  atomic_store_explicit(&host->window[0], address, memory_order_relaxed);
  host->window[1] = bytes;
}

ssize_t visit_copy(endpoint *host, const struct iovec *near, int pieces, bool read) {
  ssize_t bytes = 0;
  if (host->pid != this_pid) {
    /* Not the C library's wrapper: a thread sanitizer would see this access, but not the peer's reply
     * that orders it. */
    bytes = syscall(read ? SYS_process_vm_readv : SYS_process_vm_writev, host->pid, near, pieces,
                    host->window, 1, 0);
  } else {
    for (int i = 0; i < pieces; bytes += (ssize_t)near[i++].iov_len) {
      char *far = (char *)host->window[0] + bytes;
      memcpy(read ? near[i].iov_base : far, read ? far : near[i].iov_base, near[i].iov_len);
    }
  }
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

void visit_fence(endpoint *own) {
  uint64_t visitor = own->visitor;
  if (!visitor) return;
  own->window[1] = 0;
  while (own->visitor == visitor && !is_stopped_or_gone(thread_of(visitor))) usleep(10);
}

bool visit_forget(endpoint *own) {
  uint64_t visitor = own->visitor;
  return !visitor ||
         (process_is_gone(thread_of(visitor)) && atomic_compare_exchange_strong(&own->visitor, &visitor, 0));
}
