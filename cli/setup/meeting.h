/* The boxes meet over their cables, and each ends up with the same records of all. */
#ifndef ARX_CLI_SETUP_MEETING_H
#define ARX_CLI_SETUP_MEETING_H

#include <signal.h>

#include "cli/setup/box.h"

/* Fills `records` with as many as this box's record expects, in the order of their ids. It says why
 * when it fails, as it does once `stop` is set. */
bool setup_meet(const setup_box *box, double wait_s, const volatile sig_atomic_t *stop,
                setup_record records[SETUP_MAX_BOXES]);

#endif
