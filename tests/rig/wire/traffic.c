#include "tests/rig/wire/traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool prints;

void traffic_start(void) { prints = getenv("WIRE_STATS") != NULL; }

static void print_now_and_then(uint64_t bytes) {
  enum { STEP = 256 << 20 };
  static _Atomic uint64_t total;
  uint64_t before = atomic_fetch_add(&total, bytes);
  if (before / STEP != (before + bytes) / STEP)
    fprintf(stderr,
            "wire: %" PRIu64 " KiB mapped, %" PRIu64 " KiB in parcels, %" PRIu64 " KiB by system call\n",
            wire_bytes_by(WIRE_MAPPED) >> 10, wire_bytes_by(WIRE_IN_PARCELS) >> 10,
            wire_bytes_by(WIRE_BY_SYSTEM_CALL) >> 10);
}

void traffic_count(device *d, wire_way way, uint64_t bytes) {
  atomic_store_explicit(&d->sent_bytes[way], d->sent_bytes[way] + bytes, memory_order_relaxed);
  if (prints) print_now_and_then(bytes);
}

uint64_t wire_sent_bytes(const char *name) {
  const device *d = device_named(name);
  uint64_t bytes = 0;
  for (int way = 0; d && way < WIRE_WAYS; way++) bytes += d->sent_bytes[way];
  return bytes;
}

uint64_t wire_bytes_by(wire_way way) {
  uint64_t bytes = 0;
  const device *d;
  for (int i = 0; (d = device_at(i)); i++) bytes += d->sent_bytes[way];
  return bytes;
}
