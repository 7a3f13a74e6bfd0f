/* Finds what a plan would take from the user or from another machine, and what would undo it, now or at the
 * next boot. */
#ifndef ARX_CLI_SETUP_CONFLICTS_H
#define ARX_CLI_SETUP_CONFLICTS_H

#include "cli/setup/box.h"
#include "cli/setup/plan.h"

/* The plan's file must be in /etc/netplan, and not yet in force. `replaced` is the text of the file that it
 * replaces, or NULL if the ports will not be configured anew. */
arx_status setup_find_conflict(const setup_box *box, const setup_plan *plan, const char *replaced,
                               arx_error *error);

#endif
