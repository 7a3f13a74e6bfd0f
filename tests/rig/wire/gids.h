/* GID tables, which follow an interface's addresses as the kernel's do. */
#ifndef ARX_TESTS_RIG_WIRE_GIDS_H
#define ARX_TESTS_RIG_WIRE_GIDS_H

#include "tests/rig/wire/devices.h"

/* Returns 0, EINVAL past the table's end, or ENODATA for an empty slot. */
int gid_at(device *d, uint32_t index, struct ibv_gid_entry *entry);

/* Whether the address is in a subnet of the device's interface, or an IPv4 route leads there by it. */
bool gid_is_in_reach(const device *d, const union ibv_gid *gid);

/* Replaces the table with slots such as "link/v1,-,10.0.0.1/v2", or follows the addresses again if there are
 * none. It cuts `slots` up. */
bool gids_force(device *d, char *slots);

#endif
