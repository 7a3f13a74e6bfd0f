/* Puts a plan in force on all boxes or on none, and undoes it. `root` is the folder given with --root: then
 * only the files under it change. Without that option `root` is "", and the ports are changed too. */
#ifndef ARX_CLI_SETUP_APPLY_H
#define ARX_CLI_SETUP_APPLY_H

#include "cli/setup/meeting.h"

/* Finds what would make --apply fail on this box, before the boxes meet. */
arx_status setup_check_apply(const char *root, arx_error *error);

/* Writes this box's files, reloads its ports and checks the result, in step with the other boxes. If any box
 * fails, restores the backup. In both cases it then leaves the meeting and prints the outcome. */
bool setup_apply(setup_meeting *meeting, setup_box *box, const setup_plan *plan, const char *root);

/* Takes back the last setup_apply that changed a file. */
arx_status setup_undo(const char *root, arx_error *error);

/* ---- The checks that setup_apply runs before the change (conflicts.c) and after it (verify.c) ---- */

/* Fails if the text of arx's netplan or sysctl file has a setting that arx did not write. */
arx_status setup_find_edit(const char *path, const char *text, arx_error *error);

/* Fails if the plan would drop an address or route of the user's, take another machine's address, or be
 * overridden by another netplan file. Call it when the new netplan file is written but not yet in force.
 * `replaced` is that file's previous text. `sysctls` is a sysctl file's text that names the ports about to be
 * reloaded. */
arx_status setup_find_conflict(setup_box *box, const setup_plan *plan, const char *replaced,
                               const char *sysctls, arx_error *error);

/* Checks that the kernel has the addresses, MTUs and routes that the plan gives this box. */
arx_status setup_verify_ports(setup_box *box, const setup_plan *plan, arx_error *error);

/* Checks that every address that this box should reach has answered a full-size ping, and that TCP crosses
 * every route. Never waits for the answers, so call it repeatedly until it passes. */
arx_status setup_verify_peers(setup_box *box, const setup_plan *plan, arx_error *error);

#endif
