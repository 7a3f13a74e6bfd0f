/* Puts a plan in force on all boxes or on none, and takes it back. `root` is "" for the box itself. Under any
 * other, only files change. */
#ifndef ARX_CLI_SETUP_APPLY_H
#define ARX_CLI_SETUP_APPLY_H

#include "cli/setup/meeting.h"

/* Finds what would make --apply fail on this box, before the boxes meet. */
arx_status setup_check_apply(const char *root, arx_error *error);

/* Leaves the meeting, and prints the outcome. After a failure it takes its changes back. */
bool setup_apply(setup_meeting *meeting, setup_box *box, const setup_plan *plan, const char *root);

/* Takes back the last setup_apply that changed a file. */
arx_status setup_undo(const char *root, arx_error *error);

/* ---- The checks of setup_apply: conflicts.c has those before the change, and verify.c those after it ----
 */

/* Fails if the text of arx's netplan or sysctl file has a setting that arx did not write. */
arx_status setup_find_edit(const char *path, const char *text, arx_error *error);

/* Finds what the plan would take from the user or from another machine, and what would override it, now or at
 * the next boot. Its file must be in /etc/netplan, and not yet in force. `replaced` is the text of the file
 * before it. `sysctls` names the ports that will be reloaded, as for setup_reload. */
arx_status setup_find_conflict(setup_box *box, const setup_plan *plan, const char *replaced,
                               const char *sysctls, arx_error *error);

/* The kernel has this box's addresses, MTUs and routes. */
arx_status setup_verify_ports(setup_box *box, const setup_plan *plan, arx_error *error);

/* Every address that this box should reach has answered a full-size ping, and TCP crosses every route. It
 * does not wait for the answers, so it must be repeated until it passes. */
arx_status setup_verify_peers(setup_box *box, const setup_plan *plan, arx_error *error);

#endif
