/* Puts a plan in force on all boxes or on none, and takes it back. Under a `root` other than NULL, only files
 * there change. */
#ifndef ARX_CLI_SETUP_APPLY_H
#define ARX_CLI_SETUP_APPLY_H

#include "cli/setup/meeting.h"
#include "cli/setup/plan.h"

/* These find what would make --apply or --undo fail, before the boxes meet. */
arx_status setup_check_rights(const char *root, const char *option, arx_error *error);
arx_status setup_check_apply(const char *root, arx_error *error);

/* Leaves the meeting, and prints how it went. After a failure the box is as it was, unless it says otherwise.
 */
bool setup_apply(setup_meeting *meeting, const setup_box *box, const setup_plan *plan, const char *root);

/* Takes back the last setup_apply that changed a file. */
arx_status setup_undo(const char *root, arx_error *error);

#endif
