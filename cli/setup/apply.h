/* Puts a plan in force, and takes it back. Under a `root` other than NULL, only files there change. */
#ifndef ARX_CLI_SETUP_APPLY_H
#define ARX_CLI_SETUP_APPLY_H

#include <signal.h>

#include "cli/setup/box.h"
#include "cli/setup/plan.h"

/* Finds what would stop the others, while nothing has changed on any box. */
arx_status setup_check_rights(const char *root, const char *option, arx_error *error);
arx_status setup_check_apply(const char *root, arx_error *error);

/* After a failure the box is as it was, unless the error says otherwise. */
arx_status setup_apply(const setup_box *box, const setup_plan *plan, const char *root, arx_error *error);

/* netplan returns before its back end has done the work. */
arx_status setup_await_plan(const setup_box *box, const setup_plan *plan, double wait_s,
                            const volatile sig_atomic_t *stop, arx_error *error);

/* Takes back the last setup_apply that changed a file. */
arx_status setup_undo(const char *root, arx_error *error);

#endif
