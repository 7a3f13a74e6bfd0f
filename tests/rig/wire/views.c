#include "tests/rig/wire/views.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* Mapping a device's file a second time need not give the same memory. */
static bool is_plain_memory(const char *line) {
  return strstr(line, " /dev/zero") || strstr(line, " /memfd:") || strstr(line, " /dev/shm/");
}

/* Opens the file behind the shared mapping that holds the whole range, or returns -1. */
static int open_backing(uint64_t start, uint64_t bytes, uint64_t *offset) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return -1;
  char *line = NULL, *rest;
  size_t capacity = 0;
  int fd = -1;
  while (getline(&line, &capacity, maps) > 0) { /* FROM-TO MODE OFFSET DEVICE INODE NAME */
    unsigned long from = strtoul(line, &rest, 16), to = strtoul(rest + 1, &rest, 16);
    if (start >= to) continue;
    if (start >= from && bytes <= to - start && !strncmp(rest, " rw-s ", 6) && is_plain_memory(rest)) {
      char name[64];
      snprintf(name, sizeof name, "/proc/self/map_files/%lx-%lx", from, to);
      fd = open(name, O_RDWR | O_CLOEXEC);
      *offset = strtoul(rest + 6, NULL, 16) + (start - from);
    }
    break;
  }
  free(line);
  fclose(maps);
  return fd;
}

void views_offer(region *r) {
  uint64_t offset = 0;
  struct stat file;
  int fd = r->access & IBV_ACCESS_LOCAL_WRITE ? open_backing(r->start, r->bytes, &offset) : -1;
  r->fd = fd;
  r->offset = offset;
  r->inode = fd >= 0 && !fstat(fd, &file) ? file.st_ino : 0;
  r->serial++;
}

void views_withdraw(region *r) {
  if (r->fd >= 0) close(r->fd);
}

static void forget(view *v) {
  if (v->map) munmap(v->map, v->map_bytes);
  *v = (view){0};
}

static void map(view *v, const region *r) {
  char name[64];
  snprintf(name, sizeof name, "/proc/%d/fd/%d", v->owner, r->fd);
  int fd = open(name, O_RDWR | O_CLOEXEC);
  if (fd < 0) return;
  uint64_t offset = r->offset, skew = offset % getpagesize();
  v->map_start = r->start - skew;
  v->map_bytes = r->bytes + skew;
  struct stat file;
  if (!fstat(fd, &file) && file.st_ino == r->inode) { /* the owner may have reused the descriptor */
    void *start = mmap(NULL, v->map_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
                       (off_t)(offset - skew));
    if (start != MAP_FAILED) v->map = start;
  }
  close(fd);
}

char *views_find(views *all, pid_t owner, uint32_t key, uint64_t address) {
  int index = (int)(key % REGIONS);
  const region *r = &shared->regions[index];
  uint64_t serial = r->serial;
  if (r->fd < 0) return NULL;
  view *v = &all->of[index];
  if (v->serial != serial || v->owner != owner) {
    forget(v);
    *v = (view){.serial = serial, .owner = owner};
    map(v, r);
    if (index >= all->used) all->used = index + 1;
  }
  return v->map ? v->map + (address - v->map_start) : NULL;
}

void views_sweep(views *all, uint64_t now) {
  if (now < all->swept_at + ARX_SECOND) return;
  all->swept_at = now;
  pid_t alive = 0;
  for (int i = 0; i < all->used; i++) {
    view *v = &all->of[i];
    const region *r = &shared->regions[i];
    if (!v->serial) continue;
    if (r->key && r->serial == v->serial && (v->owner == alive || !process_is_gone(v->owner)))
      alive = v->owner;
    else
      forget(v);
  }
}
