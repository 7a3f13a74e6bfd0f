#include "tests/rig/wire/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

shared_state *shared;
pid_t this_pid;

int shared_attach(void) {
  const char *name = getenv("WIRE_SHM");
  struct stat netns;
  if (!name || stat("/proc/thread-self/ns/net", &netns)) return -1;
  int fd = shm_open(name, O_CREAT | O_RDWR, 0600);
  if (fd < 0) return -1;
  void *map = MAP_FAILED;
  if (!ftruncate(fd, sizeof *shared))
    map = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (map == MAP_FAILED) return -1;
  madvise(map, sizeof *shared, MADV_DONTDUMP);
  shared = map;
  this_pid = getpid();
  for (int i = 0; i < BOXES; i++) {
    uint64_t owner = 0;
    if (atomic_compare_exchange_strong(&shared->boxes[i].netns, &owner, netns.st_ino) ||
        owner == netns.st_ino)
      return i;
  }
  return -1;
}

int shared_port(int box_index, unsigned ifindex) {
  for (int i = 0; i < PORTS; i++) {
    unsigned owner = 0;
    _Atomic unsigned *slot = &shared->boxes[box_index].ports[i].ifindex;
    if (atomic_compare_exchange_strong(slot, &owner, ifindex) || owner == ifindex) return i;
  }
  return -1;
}

/* Unlike kill(pid, 0), this counts a zombie as gone. Address 0 is never mapped, so nothing is read. */
bool process_is_gone(pid_t pid) {
  char byte;
  struct iovec near = {&byte, 1}, far = {NULL, 1};
  return syscall(SYS_process_vm_readv, pid, &near, 1, &far, 1, 0) < 0 && errno == ESRCH;
}

int lease_take(lease *table, int first, int count) {
  pid_t alive = this_pid;
  for (int i = first; i < count; i++) {
    pid_t owner = table[i].pid;
    if (owner == alive || owner == this_pid) continue;
    if (owner && !process_is_gone(owner))
      alive = owner;
    else if (atomic_compare_exchange_strong(&table[i].pid, &owner, this_pid))
      return i;
  }
  return -1;
}

uint32_t lease_name(lease *table, int index, int index_bits, int bits) {
  table[index].uses = table[index].uses % ((1U << (bits - index_bits)) - 1) + 1;
  return table[index].uses << index_bits | (uint32_t)index;
}
