/* How a process takes its memory back from the NIC of another.
 *
 * The sender's NIC thread does the copying, so it "visits" the receiver's endpoint: it signs in, puts the
 * range that it means to copy in the endpoint's window, and only then checks that the queue pair and the
 * region are alive. The owner first marks them dead, and then ends the visit under way. Both sides use
 * sequentially consistent atomics, so one of them sees the other.
 *
 * A visitor that is stopped, as by SIGSTOP, cannot be waited for. But the kernel reads the window when the
 * copy starts, so emptying the window disarms it. */
#ifndef ARX_TESTS_RIG_WIRE_VISIT_H
#define ARX_TESTS_RIG_WIRE_VISIT_H

#include <sys/uio.h>

#include "tests/rig/wire/shared.h"

/* For the NIC thread. False if another is there. */
bool visit_begin(endpoint *host);
void visit_aim(endpoint *host, uint64_t address, uint64_t bytes);

/* Returns the bytes copied between `near` and the window: 0 if it was emptied, and -1 on failure. */
ssize_t visit_copy(endpoint *host, const struct iovec *near, int pieces, bool read);
void visit_end(endpoint *host);

/* For the owner. Once it returns, no visit that began before the call touches the owner's memory. */
void visit_fence(endpoint *own);

/* For a new owner. False while a visitor from the endpoint's last use is alive. */
bool visit_forget(endpoint *own);

#endif
