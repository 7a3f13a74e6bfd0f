#include "tests/rig/wire/regions.h"

#include <stdlib.h>

#include "tests/rig/wire/faults.h"
#include "tests/rig/wire/nic.h"
#include "tests/rig/wire/views.h"

#undef ibv_reg_mr

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  static _Atomic uint32_t made;
  domain *d = calloc(1, sizeof *d);
  if (!d) return NULL;
  d->ibv.context = context;
  d->id = (uint64_t)this_pid << 32 | ++made;
  tally.pds++;
  return &d->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
  if (domain_of(pd)->users) return misuse(EBUSY, "a protection domain was freed while in use");
  tally.pds--;
  free(pd);
  return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t bytes, int access) {
  if (!bytes || (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE)))
    return refuse(misuse(EINVAL, "a region is empty, or allows remote but not local writes"));
  struct ibv_mr *mr = faults_refuse_registration(bytes) ? NULL : malloc(sizeof *mr);
  int index = mr ? lease_take(shared->region_leases, 0, REGIONS) : -1;
  if (index < 0) {
    free(mr);
    return refuse(ENOMEM);
  }
  uint32_t key = 1U << REGION_BITS | (uint32_t)index; /* a freed key comes back unchanged, as on mlx5 */
  region *r = &shared->regions[index];
  r->key = 0; /* its last owner may have been killed */
  r->pd = domain_of(pd)->id;
  r->start = (uintptr_t)start;
  r->bytes = bytes;
  r->access = access;
  views_offer(r);
  r->key = key;
  *mr = (struct ibv_mr){pd->context, pd, start, bytes, index, key, key};
  domain_of(pd)->users++;
  tally.regions++;
  tally.registered_bytes += (long)bytes;
  return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t bytes, uint64_t iova,
                                unsigned access) {
  return iova == (uintptr_t)start ? ibv_reg_mr(pd, start, bytes, (int)access) : refuse(EOPNOTSUPP);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
  shared->regions[mr->handle].key = 0;
  nic_fence(mr->pd);
  views_withdraw(&shared->regions[mr->handle]);
  shared->region_leases[mr->handle].pid = 0;
  domain_of(mr->pd)->users--;
  tally.regions--;
  tally.registered_bytes -= (long)mr->length;
  free(mr);
  return 0;
}
