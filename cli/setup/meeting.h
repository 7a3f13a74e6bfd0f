/* The boxes meet over their cables, and each ends up with the same accounts of all. */
#ifndef ARX_CLI_SETUP_MEETING_H
#define ARX_CLI_SETUP_MEETING_H

#include <signal.h>

#include "cli/setup/box.h"

/* Fills `accounts` with as many as this box's account expects, in the order of their ids. It says why
 * when it fails, as it does once `stop` is set. */
bool setup_meet(const setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                setup_account accounts[SETUP_MAX_BOXES]);

#endif
