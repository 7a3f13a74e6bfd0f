#include "fused_kernels/proxy/calibrate.h"

#include <sched.h>

#include "base/clock.h"
#include "base/median.h"
#include "fused_kernels/proxy/engine.h"
#include "fused_kernels/schedule/plan.h"

enum {
  SMALL_ROUNDS = 21,
  SMALL_BLOCK = 1 << 10,
  BURSTS = 2, /* of ARX_BLOCKS rounds each */
  LARGE_BLOCK = 64 << 10,
  /* What a kernel adds to an exchange and the host cannot time: a fence, a flag and a read of the slot. */
  KERNEL_TURN_NS = 4000,
  LEAST_LIMIT = 4 << 10,
  LEAST_AMPLE = 32 << 10,
  MOST_LIMIT = 1 << 20,
};

uint64_t arx_calibration_rounds(arx_exchange exchange, bool measure) {
  return 1 + (measure && exchange == ARX_GATHER ? SMALL_ROUNDS + BURSTS * ARX_BLOCKS : 0);
}

/* Returns how long the rounds took. The engine's own time limit ends the wait. */
static uint64_t run_rounds(arx_engine *engine, arx_exchange exchange, uint64_t *next, uint64_t rounds,
                           uint64_t length) {
  arx_signals *signals = engine->site.signals;
  uint64_t first = *next;
  if (arx_engine_status(engine)) return 0;
  *next += rounds;
  arx_fabric_wake();
  uint64_t start = arx_now();
  for (uint64_t round = first; round < *next; round++) {
    arx_doorbell *doorbell = &signals->doorbells[exchange][round % ARX_SLOTS];
    doorbell->label = (arx_label){first, ARX_CREATION_SIGNATURE};
    doorbell->first = first;
    doorbell->length = length;
    __atomic_store_n(&doorbell->ready, round + 1, __ATOMIC_RELEASE); /* to read_doorbells */
  }
  while (__atomic_load_n(&signals->arrived[exchange].word, __ATOMIC_ACQUIRE) < *next) {
    if (arx_now() - start > 2 * ARX_MS) {
      arx_sleep(50 * ARX_US);
    } else {
      sched_yield();
    }
  }
  uint64_t elapsed = arx_now() - start;
  for (uint64_t round = first; round < *next; round++) {
    __atomic_store_n(&signals->doorbells[exchange][round % ARX_SLOTS].consumed, round + 1, __ATOMIC_RELEASE);
  }
  return elapsed;
}

arx_status arx_calibrate(arx_engine *engine, const uint64_t *first, bool measure, arx_speed *speed) {
  uint64_t gather = first[ARX_GATHER];
  uint64_t scatter = first[ARX_SCATTER];
  run_rounds(engine, ARX_SCATTER, &scatter, 1, SMALL_BLOCK);
  run_rounds(engine, ARX_GATHER, &gather, 1, SMALL_BLOCK);
  if (!measure) return arx_engine_status(engine);

  uint64_t times[SMALL_ROUNDS];
  for (int i = 0; i < SMALL_ROUNDS; i++) times[i] = run_rounds(engine, ARX_GATHER, &gather, 1, SMALL_BLOCK);
  speed->round_ns = arx_median(times, SMALL_ROUNDS);

  uint64_t length = arx_least(LARGE_BLOCK, engine->site.stride - ARX_LINE);
  uint64_t fastest = UINT64_MAX;
  for (int i = 0; i < BURSTS; i++) {
    fastest = arx_least(fastest, run_rounds(engine, ARX_GATHER, &gather, ARX_BLOCKS, length));
  }
  speed->mib_ns = (fastest << 20) / (ARX_BLOCKS * length);
  return arx_engine_status(engine);
}

arx_speed arx_typical_speed(const arx_speed *speeds, int world) {
  uint64_t round_ns[ARX_MAX_RANKS];
  uint64_t mib_ns[ARX_MAX_RANKS];
  for (int rank = 0; rank < world; rank++) {
    round_ns[rank] = speeds[rank].round_ns;
    mib_ns[rank] = speeds[rank].mib_ns;
  }
  return (arx_speed){arx_median(round_ns, (size_t)world), arx_median(mib_ns, (size_t)world)};
}

/* For S bytes, one shot sends g S and two send (g + s) S / N, but wait for a second exchange. */
uint64_t arx_one_shot_limit(const arx_speed *speed, int world, const int *sends) {
  double saved_share = 1 - (double)(sends[ARX_GATHER] + sends[ARX_SCATTER]) / (world * sends[ARX_GATHER]);
  double saved_ns_per_byte = saved_share * (double)speed->mib_ns / (1 << 20);
  double exchange_ns = (double)(speed->round_ns + KERNEL_TURN_NS);
  if (exchange_ns >= saved_ns_per_byte * MOST_LIMIT) return MOST_LIMIT;
  return arx_most(LEAST_LIMIT, arx_round_up((uint64_t)(exchange_ns / saved_ns_per_byte), 1 << 10));
}

uint64_t arx_ample_chunk(const arx_speed *speed) {
  uint64_t chunk = LEAST_AMPLE;
  while (chunk < MOST_LIMIT && (chunk * speed->mib_ns >> 20) < speed->round_ns + KERNEL_TURN_NS) chunk *= 2;
  return chunk;
}
