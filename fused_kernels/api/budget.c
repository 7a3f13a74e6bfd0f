#include "fused_kernels/api/budget.h"

#include <inttypes.h>
#include <pthread.h>

#include "fused_kernels/schedule/geometry.h"

enum {
  BUDGET = 96 << 20,  /* with the fabric's 32 MiB, a process pins 128 */
  RESERVE = 32 << 20, /* left for communicators of the smallest size, so that dozens fit */
  SMALLEST_SLOT = 4 << 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t left = BUDGET;

uint64_t arx_budget_offer(void) {
  pthread_mutex_lock(&lock);
  uint64_t offer = left > RESERVE ? (left - RESERVE) / 3 : 0;
  left -= offer;
  pthread_mutex_unlock(&lock);
  return offer;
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

uint64_t arx_slot_capacity(uint64_t offer, int places) {
  uint64_t overhead = arx_pinned_bytes(0, places);
  uint64_t fits = offer > overhead ? (offer - overhead) / ((uint64_t)places * ARX_SLOTS) : 0;
  return arx_max(SMALLEST_SLOT, arx_min(ARX_LARGEST_BLOCK, fits / SMALLEST_SLOT * SMALLEST_SLOT));
}

uint64_t arx_pinned_bytes(uint64_t capacity, int places) {
  return sizeof(arx_signals) + (uint64_t)places * ARX_SLOTS * (capacity + ARX_LINE);
}
