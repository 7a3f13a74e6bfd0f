/* Other processes' regions, mapped into this one, so that a copy needs no system call. That is possible for
 * shared mappings, as CUDA's pinned memory is, when the owner may open /proc/self/map_files. */
#ifndef ARX_TESTS_RIG_WIRE_VIEWS_H
#define ARX_TESTS_RIG_WIRE_VIEWS_H

#include "tests/rig/wire/shared.h"

typedef struct view {
  uint64_t serial; /* of the region; 0 if the entry is free */
  pid_t owner;
  char *map;                     /* NULL if mapping failed */
  uint64_t map_start, map_bytes; /* in the owner's addresses */
} view;

/* One NIC thread's. */
typedef struct views {
  int used;
  uint64_t swept_at;
  view of[REGIONS];
} views;

/* For the owner: lets others map the region if it can be. This keeps a descriptor until views_withdraw. */
void views_offer(region *r);
void views_withdraw(region *r);

/* Where `address`, in the region that `key` names, lies in this process; or NULL. */
char *views_find(views *all, pid_t owner, uint32_t key, uint64_t address);

/* Unmaps the regions that are gone, unless that was done in the last second. */
void views_sweep(views *all, uint64_t now);

#endif
