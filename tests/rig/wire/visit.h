/* How a process takes its memory back from the NIC of another.
 *
 * The sender's NIC thread does the copying, so it "visits" the receiver's endpoint: it signs in, puts the
 * range that it means to copy in the endpoint's window, and only then checks that the queue pair and the
 * region are alive. The owner first marks them dead, and then ends the visit under way. Both sides use
 * sequentially consistent atomics, so one of them sees the other.
 *
 * A visitor that is stopped, as by SIGSTOP, cannot be waited for. But a copy reads the window when it starts,
 * so emptying the window disarms it. The kernel's copy is never stopped halfway. One into mapped memory can
 * be, so the owner also sends a signal, which makes the visitor drop the copy as soon as it runs again. */
#ifndef ARX_TESTS_RIG_WIRE_VISIT_H
#define ARX_TESTS_RIG_WIRE_VISIT_H

#include <sys/uio.h>

#include "tests/rig/wire/shared.h"

typedef struct visitor visitor;

/* For a NIC thread, once. */
visitor *visitor_start(void);

/* False if another is there. */
bool visit_begin(visitor *v, endpoint *host);
void visit_aim(endpoint *host, uint64_t address, uint64_t bytes);

/* Returns the bytes copied between `near` and the window: 0 if it was emptied, and -1 on failure. `mapped` is
 * where the window lies in this process, or NULL to have the kernel copy. */
ssize_t visit_copy(visitor *v, endpoint *host, char *mapped, const struct iovec *near, int pieces, bool read);
void visit_end(endpoint *host);

/* For the owner. Once it returns, no visit that began before the call touches the owner's memory. */
void visit_fence(endpoint *own);

/* For a new owner. False while a visitor from the endpoint's last use is alive. */
bool visit_forget(endpoint *own);

#endif
