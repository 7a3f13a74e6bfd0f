#include "fused_kernels/api/budget.h"

#include <inttypes.h>
#include <pthread.h>

uint64_t arx_xflagless = 16 << 10; /* XKNOB */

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

/* Flagless slots get up to a third of the room. A communicator with too little for one slice goes without. */
void arx_size_slots(uint64_t budget_share, int fifos, arx_tuning *tuning) {
  uint64_t room = (budget_share - arx_min(budget_share, sizeof(arx_signals))) / ((uint64_t)fifos * ARX_SLOTS);
  tuning->flagless_capacity = arx_min(arx_xflagless, room / 3 / ARX_SLICE * ARX_SLICE);
  room -= arx_min(room, arx_stride(tuning, ARX_FLAGLESS_GATHER) + ARX_LINE);
  tuning->capacity = arx_max(SMALLEST_SLOT, arx_min(ARX_MAX_CHUNK, room / SMALLEST_SLOT * SMALLEST_SLOT));
}

uint64_t arx_stride(const arx_tuning *tuning, arx_exchange exchange) {
  if (!arx_is_flagless(exchange)) return tuning->capacity + ARX_LINE;
  return tuning->flagless_capacity + tuning->flagless_capacity / arx_xslice * ARX_LINE;
}

uint64_t arx_pinned_bytes(const arx_tuning *tuning, int fifos) {
  uint64_t strides = arx_stride(tuning, ARX_GATHER) + arx_stride(tuning, ARX_FLAGLESS_GATHER);
  return sizeof(arx_signals) + (uint64_t)fifos * ARX_SLOTS * strides;
}
