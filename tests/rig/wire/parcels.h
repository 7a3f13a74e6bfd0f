/* A small write to memory that cannot be mapped goes through the receiving endpoint's inbox, and the
 * receiver's NIC thread puts it in place. That is faster than a system call while that thread runs. If it
 * does not, the sender takes the parcel back.
 *
 * A receiver that is stopped while it unpacks a parcel holds up that queue pair until it runs again. */
#ifndef ARX_TESTS_RIG_WIRE_PARCELS_H
#define ARX_TESTS_RIG_WIRE_PARCELS_H

#include <sys/uio.h>

#include "tests/rig/wire/shared.h"

typedef enum parcel_phase { PARCEL_RETURNED, PARCEL_HANDED, PARCEL_TAKEN, PARCEL_LANDED } parcel_phase;

/* For a visitor, on behalf of queue pair `sender`. False if the inbox is in use. */
bool parcel_hand(endpoint *host, uint32_t sender, uint32_t key, uint64_t address, int access,
                 const struct iovec *pieces, int count);

/* What has become of the sender's parcel. One that is `overdue` is taken back, if that is still possible. */
parcel_phase parcel_track(endpoint *host, uint32_t sender, bool overdue);

/* For the owner's NIC thread. Returns whether there was a parcel. */
bool parcel_unpack(endpoint *own);

/* For a new owner. A parcel that has landed stays, as its sender may not have looked yet. */
void parcel_clear(endpoint *own);

#endif
