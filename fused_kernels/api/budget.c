#include "fused_kernels/api/budget.h"

#include <inttypes.h>
#include <pthread.h>

enum {
  RESERVE = 32 << 20, /* kept back for late communicators, which get only SMALLEST_SLOT */
  SMALLEST_SLOT = 4 << 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t left = ARX_MAX_PINNED;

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
                  bytes >> 10, available >> 10, ARX_MAX_PINNED >> 20);
}

/* The flagless slots come only after the smallest ordinary ones. */
void arx_size_slots(uint64_t budget_share, int world, int fifos, arx_tuning *tuning) {
  tuning->capacity = SMALLEST_SLOT;
  tuning->has_flagless = true; /* to find what it would take */
  tuning->has_flagless = arx_pinned_bytes(tuning, world, fifos) <= budget_share;
  if (!tuning->has_flagless) return;
  uint64_t more = (budget_share - arx_pinned_bytes(tuning, world, fifos)) / ((uint64_t)fifos * ARX_SLOTS);
  tuning->capacity = arx_min(ARX_MAX_CHUNK, SMALLEST_SLOT + more / SMALLEST_SLOT * SMALLEST_SLOT);
}

uint64_t arx_stride(const arx_tuning *tuning, arx_exchange exchange) {
  if (exchange != ARX_FLAGLESS) return tuning->capacity + ARX_LINE;
  return tuning->has_flagless ? ARX_FLAGLESS_CHUNK + ARX_LINE : 0;
}

uint64_t arx_pinned_bytes(const arx_tuning *tuning, int world, int fifos) {
  return sizeof(arx_signals) + ARX_SLOTS * ((uint64_t)fifos * arx_stride(tuning, ARX_GATHER) +
                                            (uint64_t)world * arx_stride(tuning, ARX_FLAGLESS));
}
