/* The wire's speed. Benchmarks are measured against it: a change here makes old figures incomparable. */
#ifndef ARX_TESTS_RIG_WIRE_PACING_H
#define ARX_TESTS_RIG_WIRE_PACING_H

#include "tests/rig/wire/shared.h"

enum { BURST_BYTES = 64 << 10 };

void pacing_start(void);

/* Whether a burst may leave now. If so, it is booked on both boxes' PCIe roots, and on any slow port. */
bool pacing_admit(const endpoint *from, const endpoint *to, uint64_t bytes, uint64_t now);

#endif
