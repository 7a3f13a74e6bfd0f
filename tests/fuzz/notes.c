#include <string.h>

#include "fused_kernels/api/builder.h"
#include "tests/fuzz/inside.h"

void fuzz_set_rank(void *data, size_t bytes, int rank, const uint8_t *hops) {
  rank_info *theirs = data;
  if (bytes != sizeof *theirs || theirs->world > ARX_MAX_RANKS) return;
  theirs->rank = rank;
  theirs->member.node = (uint64_t)rank + 1;
  theirs->budget_share = (uint64_t)theirs->world * 600 << 10; /* small slots are quick */
  memcpy(theirs->hops, hops, sizeof theirs->hops);
}
