/* Protection domains and memory regions. */
#ifndef ARX_TESTS_RIG_WIRE_REGIONS_H
#define ARX_TESTS_RIG_WIRE_REGIONS_H

#include "tests/rig/wire/shared.h"

typedef struct domain {
  struct ibv_pd ibv;
  uint64_t id;       /* unique on the wire */
  _Atomic int users; /* regions and queue pairs */
} domain;

static inline domain *domain_of(struct ibv_pd *pd) { return (domain *)pd; }

/* Whether `key` names a live region of that domain which holds the range and allows `access`. */
static inline bool region_covers(uint64_t pd, uint32_t key, uint64_t start, uint64_t bytes, int access) {
  const region *r = &shared->regions[key % REGIONS];
  return key && r->key == key && r->pd == pd && (r->access & access) == access && start >= r->start &&
         bytes <= r->bytes && start - r->start <= r->bytes - bytes;
}

#endif
