#include "fused_kernels/api/budget.h"

#include <inttypes.h>
#include <pthread.h>

#include "fused_kernels/schedule/geometry.h"

enum {
  BUDGET = 96 << 20,  /* bytes; the fabric pins up to 32 MiB more, which makes 128 MiB */
  RESERVE = 32 << 20, /* kept back for late communicators, which get only SMALLEST_SLOT */
  SMALLEST_SLOT = 4 << 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t left = BUDGET;

uint64_t arx_budget_reserve_share(void) {
  pthread_mutex_lock(&lock);
  uint64_t budget_share = left > RESERVE ? (left - RESERVE) / 3 : 0;
  left -= budget_share;
  pthread_mutex_unlock(&lock);
  return budget_share;
}

arx_status arx_budget_resize(uint64_t *held, uint64_t bytes, arx_error *error) {
  pthread_mutex_lock(&lock);
  uint64_t available = left + *held;
  if (bytes <= available) {
    left = available - bytes;
    *held = bytes;
  }
  pthread_mutex_unlock(&lock);
  if (bytes <= available) return ARX_OK;
  return arx_fail(error, ARX_ERROR_SYSTEM,
                  "too many communicators: this one needs %" PRIu64 " KiB of pinned memory, and %" PRIu64
                  " KiB of the process's %d MiB are left. Destroy one that is no longer needed",
                  bytes >> 10, available >> 10, BUDGET >> 20);
}

uint64_t arx_slot_capacity(uint64_t budget_share, int fifos) {
  uint64_t overhead = arx_pinned_bytes(0, fifos);
  uint64_t fits = budget_share > overhead ? (budget_share - overhead) / ((uint64_t)fifos * ARX_SLOTS) : 0;
  return arx_max(SMALLEST_SLOT, arx_min(ARX_MAX_CHUNK, fits / SMALLEST_SLOT * SMALLEST_SLOT));
}

uint64_t arx_pinned_bytes(uint64_t capacity, int fifos) {
  return sizeof(arx_signals) + (uint64_t)fifos * ARX_SLOTS * (capacity + ARX_LINE);
}
