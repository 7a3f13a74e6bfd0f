/* Counts of the bytes that this process has moved, and of how they went. */
#ifndef ARX_TESTS_RIG_WIRE_TRAFFIC_H
#define ARX_TESTS_RIG_WIRE_TRAFFIC_H

#include "tests/rig/wire/devices.h"

void traffic_start(void);

/* For the device's NIC thread. */
void traffic_count(device *d, wire_way way, uint64_t bytes);

#endif
