#include "tests/rig/wire/pacing.h"

#include <stdlib.h>

#include "tests/rig/wire/devices.h"

static double root_ns_per_byte;

void pacing_start(void) {
  const char *text = getenv("WIRE_GBPS");
  double gbps = text ? strtod(text, NULL) : 0;
  if (gbps > 0) root_ns_per_byte = 8 / gbps;
}

/* A little slack keeps the NIC thread's jitter from costing rate. */
static void book(_Atomic uint64_t *clock, double ns_per_byte, uint64_t bytes, uint64_t now) {
  uint64_t cost = (uint64_t)((double)bytes * ns_per_byte), slack = (uint64_t)(BURST_BYTES * ns_per_byte),
           at = *clock;
  while (!atomic_compare_exchange_weak(clock, &at, (at + slack < now ? now - slack : at) + cost)) continue;
}

static bool admit_to_ports(port *from, port *to, uint64_t bytes, uint64_t now) {
  throttle *throttles[] = {&from->out, &from->both, &to->in, &to->both};
  enum { COUNT = sizeof throttles / sizeof *throttles };
  for (int i = 0; i < COUNT; i++)
    if (now < throttles[i]->busy_until) return false;
  for (int i = 0; i < COUNT; i++) book(&throttles[i]->busy_until, throttles[i]->ns_per_byte, bytes, now);
  return true;
}

bool pacing_admit(const endpoint *from, const endpoint *to, uint64_t bytes, uint64_t now) {
  if (bytes <= INLINE_BYTES) return true;
  box *near = &shared->boxes[from->box], *far = &shared->boxes[to->box];
  _Atomic uint64_t *out = &near->sends_at[from->root], *in = &far->takes_at[to->root];
  port *leaving = &near->ports[from->port], *entering = &far->ports[to->port];
  if (root_ns_per_byte > 0 && (now < *out || now < *in)) return false;
  if ((leaving->slow || entering->slow) && !admit_to_ports(leaving, entering, bytes, now)) return false;
  if (root_ns_per_byte > 0) {
    book(out, root_ns_per_byte, bytes, now);
    book(in, root_ns_per_byte, bytes, now);
  }
  return true;
}
